"""Keep a store within its cap while a run adds to it."""

import contextlib
import math
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.options import parse_size
from opdiff.store import leases
from opdiff.store.keys import key
from opdiff.store.prune import prune_store
from opdiff.store.store import Store, reserve

DEFAULT_BYTES = 5 * 2**30
_LOOK_EVERY_S = 1
# A large store is looked at less often: the pause is this many times as long as the look.
_PAUSE_FACTOR = 20
# Tensors are dropped for room well before a write would be refused.
_RESERVES_WANTED = 4
_SLOT = key("cap of the store")
_next_look: dict[Path, float] = {}


def cap_of(store: Store) -> int:
    """The store remembers a cap over the default, so that one check does not shrink a zoo's."""
    given, remembered = store.max_bytes, (store.get("latest", _SLOT) or {}).get("bytes", 0)
    if given is None and (text := os.environ.get("OPDIFF_MAX_STORE")):
        try:
            given = parse_size(text)
        except ValueError as error:
            raise OpdiffError(f"OPDIFF_MAX_STORE: {error}.") from None
    if given is None:
        return int(max(DEFAULT_BYTES, remembered))
    if given != remembered:
        store.put("latest", _SLOT, {"bytes": given})
    return given


def trim(store: Store, cap: int) -> None:
    """Trouble here fails no run. A store that cannot be written does so by itself."""
    began = time.monotonic()
    _next_look[store.root] = math.inf
    with contextlib.suppress(OpdiffError, OSError):
        prune_store(store.root, cap, None, _room_wanted(store))
    _next_look[store.root] = began + _PAUSE_FACTOR * (time.monotonic() - began)


def _room_wanted(store: Store) -> int:
    disk = shutil.disk_usage(store.root)
    return _RESERVES_WANTED * reserve(disk.total) - disk.free


@contextlib.contextmanager
def capped(store: Store, *, tensors: bool = True) -> Iterator[None]:
    """Hold a lease, and prune now and then. The last run to end leaves the store within its cap."""
    cap, done = cap_of(store), threading.Event()

    def is_due() -> bool:
        return time.monotonic() >= _next_look.get(store.root, 0)

    def watch() -> None:
        while not done.wait(_LOOK_EVERY_S):
            if is_due():
                trim(store, cap)

    if _room_wanted(store) > 0:
        trim(store, cap)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        with leases.holding(store, tensors=tensors):
            yield
    finally:
        done.set()
        watcher.join()
        if is_due() or leases.oldest(store, tensors=False) == math.inf:
            trim(store, cap)
