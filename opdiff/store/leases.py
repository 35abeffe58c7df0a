"""Which runs are using a store, in any process. Pruning spares what they have used."""

import contextlib
import math
import time
import uuid
from collections.abc import Iterator

from filelock import FileLock, Timeout

from opdiff.store.store import Store

# The times of files may be rounded down.
_ROUNDING_S = 1


@contextlib.contextmanager
def holding(store: Store, *, tensors: bool = True) -> Iterator[None]:
    """A lease is a locked file, so it ends with its process. It may leave ``tensors`` out."""
    kind = "tensors" if tensors else "files"
    path = store.scratch / f"{time.time() - _ROUNDING_S}-{uuid.uuid4().hex}-{kind}.lease"
    store.write(path)
    try:
        with FileLock(path, thread_local=False):
            yield
    finally:
        # On Windows, a process that tries the lease keeps it from being deleted.
        with contextlib.suppress(OSError):
            path.unlink()


def oldest(store: Store, *, tensors: bool) -> float:
    """When the oldest lease began, of those that cover tensors or of all. Infinite if none."""
    began = math.inf
    for path in store.scratch.glob("*-tensors.lease" if tensors else "*.lease"):
        try:
            # Another user's lease cannot be tried. Their run makes again what it loses.
            with contextlib.suppress(PermissionError), FileLock(path, timeout=0):
                pass
        except Timeout:
            began = min(began, float(path.name.partition("-")[0]))
    return began
