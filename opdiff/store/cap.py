"""Keep a store within its cap while a run adds to it."""

import contextlib
import math
import os
import shutil
import threading
import time
from collections.abc import Iterator

from opdiff.errors import OpdiffError
from opdiff.options import parse_size
from opdiff.store import leases
from opdiff.store.keys import key
from opdiff.store.prune import prune_store
from opdiff.store.store import Store, reserve

DEFAULT_BYTES = 5 * 2**30
# Pruning leaves room for what is written until the next look.
_SHARE_KEPT = 0.9
_LOOK_EVERY_S = 1
# A store that takes the processor longer than this to list is looked at only when the disk's free
# space suggests that it is full, or when the last look is old.
_QUICK_S, _OLD_S = 0.02, 600
# Such a store is then left alone for this many times as long as the look took.
_PAUSE_FACTOR = 20
# Tensors are dropped for room well before a write would be refused.
_RESERVES_WANTED = 4
_SLOT, _LAST_LOOK = key("cap of the store"), key("last look at the store's size")
_looking = threading.Lock()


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


def trim(store: Store, cap: int, *, may_pause: bool = False) -> None:
    """Trouble here fails no run. A store that cannot be written does so by itself."""
    with _looking, contextlib.suppress(OpdiffError, OSError):
        began, processor, disk = time.time(), time.thread_time(), shutil.disk_usage(store.root)
        wanted = _RESERVES_WANTED * reserve(disk.total) - disk.free
        last = store.get("latest", _LAST_LOOK)
        if last and last["slow"] and last["cap"] == cap and 0 <= began - last["began"] < _OLD_S:
            has_room = wanted <= 0 and last["size"] + max(last["free"] - disk.free, 0) <= cap
            if has_room or (may_pause and began < last["pause_until"]):
                return
        freed, left = prune_store(store.root, int(_SHARE_KEPT * cap), None, wanted)
        look = {
            "cap": cap, "began": began, "size": left, "free": disk.free + freed,
            "slow": time.thread_time() - processor > _QUICK_S,
            "pause_until": began + _PAUSE_FACTOR * (time.time() - began),
        }  # fmt: skip
        store.put("latest", _LAST_LOOK, look)


@contextlib.contextmanager
def capped(store: Store, *, tensors: bool = True) -> Iterator[None]:
    """Hold a lease, and prune now and then. The last run to end leaves the store within its cap."""
    cap, done = cap_of(store), threading.Event()

    def watch() -> None:
        while not done.wait(_LOOK_EVERY_S):
            trim(store, cap, may_pause=True)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        with leases.holding(store, tensors=tensors):
            trim(store, cap, may_pause=True)
            yield
    finally:
        done.set()
        watcher.join()
        with contextlib.suppress(OSError):
            trim(store, cap, may_pause=leases.oldest(store, tensors=False) < math.inf)
