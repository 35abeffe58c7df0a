"""Time a run within a small budget."""

import time
from collections.abc import Callable

from opdiff.jobs.summary import Timed
from opdiff.limits import LONG_RUN_S, TIMED_RUNS, TIMING_S


def fastest(
    run: Callable[[], object], prepare: Callable[[], object] = lambda: None, most: int = TIMED_RUNS
) -> Timed:
    """A first run is slow, so it is repeated unless it is long. ``prepare`` is not timed."""

    def once() -> float:
        prepare()
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    times = [once()]
    deadline = time.perf_counter() + TIMING_S
    while len(times) < most and times[0] < LONG_RUN_S:
        times.append(once())
        if time.perf_counter() > deadline:
            break
    return Timed(min(times), len(times))
