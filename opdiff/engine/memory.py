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
        self._overruns: list[tuple[float, int]] = []

    def follow(self, zygote: "subprocess.Popen[bytes]") -> None:
        """Watch this process, the zygote and its children, for as long as the zygote lives."""
        if self.budget is not None:
            threading.Thread(target=self._watch, args=[zygote, self.budget], daemon=True).start()

    def overrun(self, since: float) -> list[str]:
        """A note, if the budget was exceeded after that moment of the monotonic clock."""
        peak = max((used for when, used in self._overruns if when >= since), default=0)
        if not peak or self.budget is None:
            return []
        return [
            f"The memory budget of {self.budget / 2**30:.2f} GB could not be kept: the run took "
            f"{peak / 2**30:.2f} GB. It needs 0.5 GB and about twice the weights, and one op's "
            "operands must fit."
        ]

    def _watch(self, zygote: "subprocess.Popen[bytes]", budget: int) -> None:
        import psutil

        while zygote.returncode is None:
            used = 0
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(zygote.pid)
                for process in (psutil.Process(), root, *root.children()):
                    with contextlib.suppress(psutil.Error):
                        # Proportional sizes count the pages that children share only once.
                        sizes = process.memory_full_info()
                        used += getattr(sizes, "pss", sizes.uss)
            if used > budget:
                self._overruns.append((time.monotonic(), used))
            time.sleep(_EVERY_S)
