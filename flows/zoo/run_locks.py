"""Tell whether a served run is alive, by a file that its processes keep locked.

The system drops the lock when they end, so neither a reused process id nor a container's new host
name can mislead. The file is empty until the server has given the run to its holder.
"""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import IO, Literal
from uuid import UUID

from filelock import lock_descriptor

from opdiff.flows.settings import own_folder


def _path(run: UUID) -> Path:
    return own_folder() / "running" / str(run)


def take(run: UUID) -> IO[bytes] | None:
    """The locked file, or None if another `serve` has it."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        own_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        _path(run).parent.mkdir(exist_ok=True)
        file = stack.enter_context(_path(run).open("ab", buffering=0))
        locked = lock_descriptor(file.fileno(), blocking=False)
        if not locked or not os.fstat(file.fileno()).st_nlink:
            return None
        file.truncate(0)
        stack.pop_all()
        return file
    # Where Prefect's home is read-only or has no locks, the run is known by its heartbeats.
    return tempfile.TemporaryFile(buffering=0)


def confirm(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):
        file.write(f"{os.getpid()}\n".encode())


def remove(run: UUID) -> None:
    with contextlib.suppress(OSError):
        _path(run).unlink()


def status(run: UUID) -> Literal["alive", "dead", "unknown"]:
    """Unknown if the run was started under another home, as on another machine."""
    with contextlib.suppress(OSError), _path(run).open("r+b") as file:
        if not lock_descriptor(file.fileno(), blocking=False):
            return "alive"
        if file.read(1) and os.fstat(file.fileno()).st_nlink:
            return "dead"
    return "unknown"
