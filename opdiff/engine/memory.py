"""Measure whether a run keeps its memory budget."""

import contextlib
import subprocess
import threading
import time

_EVERY_S = 0.2


class MemoryWatch:
    """Without a budget it does nothing."""

    def __init__(self, budget: int | None) -> None:
        self.budget = budget
        self._zygotes: list[subprocess.Popen[bytes]] = []
        self._overruns: list[tuple[float, int]] = []

    def follow(self, zygote: "subprocess.Popen[bytes]") -> None:
        """Watch this process, the zygote and its children, for as long as the zygote lives."""
        if self.budget is not None:
            self._zygotes = [z for z in (*self._zygotes, zygote) if z.returncode is None]
            threading.Thread(target=self._watch, args=[zygote], daemon=True).start()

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

    def _watch(self, zygote: "subprocess.Popen[bytes]") -> None:
        while zygote.returncode is None:
            self._measure()
            time.sleep(_EVERY_S)

    def _measure(self) -> None:
        import psutil

        processes, used = [psutil.Process()], 0
        for zygote in (z for z in self._zygotes if z.returncode is None):
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(zygote.pid)
                processes += [root, *root.children()]
        for process in processes:
            with contextlib.suppress(psutil.Error):
                # Proportional sizes count the pages that children share only once.
                sizes = process.memory_full_info()
                used += getattr(sizes, "pss", sizes.uss)
        if self.budget is not None and used > self.budget:
            self._overruns.append((time.monotonic(), used))
