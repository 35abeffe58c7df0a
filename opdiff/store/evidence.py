"""What a kept answer rests on, in a form that is quick to confirm."""

from collections.abc import Iterable
from pathlib import Path

from opdiff.store.keys import digest
from opdiff.store.store import Store


def stamps(paths: Iterable[str]) -> str:
    """Changes when one of these files or folders is written, replaced, removed or created."""
    found = []
    for path in paths:
        try:
            status = Path(path).stat()
            found.append((status.st_size, status.st_mtime_ns, status.st_ino))
        except OSError:
            found.append((-1, -1, -1))
    return digest(repr(found).encode())


def contents(store: Store, records: Iterable[str]) -> str:
    """Changes when a record is damaged or redone, and marks all as used. Raises OSError."""
    found = []
    for name in records:
        found.append(store.path("records", name).read_bytes())
        store.touch("records", name)
    return digest(*found)
