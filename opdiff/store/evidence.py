"""What a kept answer rests on, in a form that is quick to confirm."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.store.keys import digest
from opdiff.store.store import DOWNLOADS, Store

Stamp = tuple[int, ...]


def stamp(path: Path | str) -> Stamp:
    """Changes when a file or folder is written, replaced or removed, even if that is undone."""
    try:
        status = Path(path).stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def stamps(paths: Iterable[Path | str]) -> dict[str, Stamp]:
    return {str(path): stamp(path) for path in paths}


def changed(store: Store, before: Mapping[str, Stamp]) -> list[str]:
    """The paths whose stamps are no longer these.

    The store's own copies are left out. Their content never changes, but each use dates them.
    """
    own = [store.root / folder for folder in ("objects", "tmp", DOWNLOADS)]
    found = (path for path, known in before.items() if stamp(path) != known)
    return [path for path in found if not any(map(Path(path).is_relative_to, own))]


def changed_error(path: object) -> OpdiffError:
    return OpdiffError(f"{path} changed during the run. Run it again.")


def contents(store: Store, records: Iterable[str]) -> str:
    """Changes when a record is damaged or redone, and marks all as used. Raises OSError."""
    found = []
    for name in records:
        found.append(store.path("records", name).read_bytes())
        store.touch("records", name)
    return digest(*found)
