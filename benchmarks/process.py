"""Time a command as a whole process, with the peak memory of everything that it starts."""

import contextlib
import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from opdiff import telemetry

telemetry.turn_off()
OPDIFF = Path(sys.executable).with_name("opdiff")


class Usage(NamedTuple):
    seconds: float
    gigabytes: float


def _resident(root: psutil.Process) -> int:
    """Proportional set sizes, so that pages shared after a fork count once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(*command: object, memory: bool = False, codes: Container[int] = (0,)) -> Usage:
    """Watching memory takes time, so a run gives one figure or the other with any accuracy."""
    peak, done, start = 0, threading.Event(), time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )

    def watch(root: psutil.Process) -> None:
        nonlocal peak
        while memory and not done.wait(0.02):
            peak = max(peak, _resident(root))

    watcher = threading.Thread(target=watch, args=[psutil.Process(process.pid)])
    watcher.start()
    output = process.communicate()[0]
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    if process.returncode not in codes:
        sys.exit(f"{command} ended with {process.returncode}:\n{output.decode()[-2000:]}")
    return Usage(seconds, peak / 2**30)


def median_seconds(run: Callable[[], Usage], times: int) -> float:
    return statistics.median(run().seconds for _ in range(times))


def read(path: Path) -> Any:
    return json.loads(path.read_text())
