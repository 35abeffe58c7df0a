"""Measure whether a run keeps its memory budget."""

import contextlib
import sys
import threading
import time
from collections.abc import Collection

from opdiff.engine.pool import Pool

_EVERY_S = 0.2


class MemoryWatch:
    """Watches this process and those of the pools. Without a budget it does nothing."""

    def __init__(self, budget: int | None, pools: Collection[Pool]) -> None:
        self.budget, self._pools = budget, pools
        self._started, self._stopped = threading.Lock(), threading.Event()
        self._overruns: list[tuple[float, int]] = []

    def start(self) -> None:
        """A second call does nothing."""
        if self.budget is not None and self._started.acquire(blocking=False):
            threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def overrun(self, since: float) -> list[str]:
        """A note, if the budget was exceeded after that moment of the monotonic clock."""
        if self.budget is None:
            return []
        self._measure()
        if not (peak := max((used for when, used in self._overruns if when >= since), default=0)):
            return []
        return [
            f"The memory budget of {self.budget / 2**30:.2f} GB could not be kept: the run took "
            f"{peak / 2**30:.2f} GB. It needs 0.5 GB and about twice the weights, and one op's "
            "operands must fit."
        ]

    def _watch(self) -> None:
        while not self._stopped.wait(_EVERY_S):
            self._measure()

    def _measure(self) -> None:
        import psutil

        processes, used = [psutil.Process()], 0
        launchers = filter(None, [pool.launcher for pool in self._pools])
        for spawned in (p for one in launchers for p in one.processes if p.returncode is None):
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(spawned.pid)
                processes += [root, *root.children(recursive=True)]
        for process in processes:
            with contextlib.suppress(psutil.Error):
                # Proportional sizes count the pages that children share only once.
                forks = sys.platform == "linux"
                used += process.memory_full_info().pss if forks else process.memory_info().rss
        if self.budget is not None and used > self.budget:
            self._overruns.append((time.monotonic(), used))
