"""Sweeps: python benchmarks/sweeps.py nights|workers|dask|thousand|kills [MODEL_DIR ...].

Each folder holds a model and its inputs.npz. Every sweep starts its own Prefect server.
"""

import contextlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from process import OPDIFF, measure, read
from synthetic import chain

from opdiff.flows.server import prefect_api


def configure(scratch: Path, models: list[Path]) -> list[object]:
    entries = [
        {"name": m.name, "path": str(m), "inputs": [str(p) for p in m.glob("inputs.npz")]}
        for m in models
    ]
    (scratch / "zoo.yaml").write_text(json.dumps({"defaults": {"opset": 17}, "models": entries}))
    return [
        OPDIFF,
        "sweep",
        scratch / "zoo.yaml",
        "--store",
        scratch / "store",
        "--out",
        scratch / "out",
    ]


def sweep(
    label: str, scratch: Path, models: list[Path], *flags: object, cold: bool = False
) -> float:
    for name in ("store", "out") if cold else ():
        shutil.rmtree(scratch / name, ignore_errors=True)
    seconds = measure(*configure(scratch, models), *flags, codes=(0, 1, 2, 3)).seconds
    counts = read(scratch / "out" / "sweep.json")["counts"]
    work = {name: number for name, number in counts.items() if name.endswith(("_run", "_cached"))}
    print(f"{label}: {len(models)} models, {seconds:.1f} s, {work}", flush=True)
    return seconds


def nights(scratch: Path, models: list[Path]) -> None:
    """The edit turns the last relu of the last model into a tanh."""
    models[-1] = Path(shutil.copytree(models[-1], scratch / models[-1].name))
    sweep("cold", scratch, models, cold=True)
    unchanged = sweep("unchanged", scratch, models)
    one = sweep("unchanged, the first model alone", scratch, models[:1])
    print(f"each further unchanged model: {(unchanged - one) / (len(models) - 1):.2f} s")
    program = models[-1] / "inference.json"
    program.write_text('"1.tanh"'.join(program.read_text().rsplit('"1.relu"', 1)))
    sweep("one op edited", scratch, models)


def workers(scratch: Path, models: list[Path]) -> None:
    one, two = (sweep(f"--workers {n}", scratch, models, "--workers", n, cold=True) for n in (1, 2))
    print(f"two workers are {one / two:.2f} times as fast as one")


def _cpu_seconds(process: psutil.Process) -> float:
    """Its own, and those of all that it has started."""
    total = 0.0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(each.cpu_times()[:4])
    return total


def dask(scratch: Path, models: list[Path]) -> None:
    """A server, a scheduler and two workers with stores of their own, each a process apart."""
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    meeting = ["--scheduler-file", str(scratch / "scheduler.json")]
    with contextlib.ExitStack() as stack:

        def spawn(name: str, *words: str) -> psutil.Process:
            env = {**os.environ, "OPDIFF_STORE": str(scratch / name)}
            command = [OPDIFF.with_name("dask"), *words, *meeting, *loopback]
            process = stack.enter_context(psutil.Popen(command, env=env, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        stack.enter_context(prefect_api(local=True))
        (server,) = psutil.Process().children()
        parts = {"server": server, "scheduler": spawn("scheduler", "scheduler", "--port", "0")}
        parts |= {k: spawn(k, "worker", "--no-nanny", "--nthreads", "1") for k in ("a", "b")}
        time.sleep(8)
        before = {name: _cpu_seconds(process) for name, process in parts.items()}
        ended = sum(os.times()[2:4])
        address = read(scratch / "scheduler.json")["address"]
        sweep("on Dask", scratch, models, "--dask", address, cold=True)
        used = {name: _cpu_seconds(process) - before[name] for name, process in parts.items()}
        own = sum(os.times()[2:4]) - ended
    print(f"CPU seconds: coordinator {own:.1f},", {name: round(s, 1) for name, s in used.items()})
    print(f"the coordinator did {own / (own + used['a'] + used['b']):.0%} of its and the workers'")


def thousand(scratch: Path, _: list[Path]) -> None:
    models = [chain(scratch / f"m{k}", 4, seed=k) for k in range(1000)]
    database = Path(os.environ["PREFECT_HOME"], "opdiff/history.db")
    sweep("cold", scratch, models, cold=True)
    before = sum(path.stat().st_size for path in database.parent.glob("history.db*"))
    sweep("unchanged", scratch, models)
    grown = sum(path.stat().st_size for path in database.parent.glob("history.db*")) - before
    print(f"Prefect's database grew by {grown / len(models) / 1000:.0f} KB a model")


def _findings(out: Path) -> list[object]:
    reports = [read(path) for path in sorted(out.glob("*/report.json"))]
    return [{**r, "counts": r["counts"]["checked"], "reruns": None, "run": None} for r in reports]


def kills(scratch: Path, models: list[Path]) -> None:
    """Kill a cold sweep at 20 seeded moments. Each rerun must give the undisturbed reports."""
    duration, moments = sweep("undisturbed", scratch, models, cold=True), random.Random(0)
    expected, command = _findings(scratch / "out"), configure(scratch, models)
    for _ in range(20):
        for name in ("store", "out"):
            shutil.rmtree(scratch / name)
        marked = {**os.environ, "OPDIFF_KILLED": str(scratch)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(list(map(str, command)), env=marked, **quiet) as process:
            time.sleep(moment := moments.random() * duration)
            process.kill()
        measure(*command, codes=(0, 1))
        environments = (p.info["environ"] or {} for p in psutil.process_iter(["environ"]))
        left = sum(env.get("OPDIFF_KILLED") == str(scratch) for env in environments)
        warnings = read(scratch / "out" / "sweep.json")["warnings"]
        same = _findings(scratch / "out") == expected
        print(
            f"killed at {moment:4.1f} s: same reports {same}, {left} left running, {warnings}",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (nights, workers, dask, thousand, kills)}
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["PREFECT_HOME"] = str(Path(temporary, "prefect"))
        sweep("creating Prefect's database", Path(temporary), [chain(Path(temporary, "tiny"), 2)])
        parts[sys.argv[1]](Path(temporary), [Path(folder).absolute() for folder in sys.argv[2:]])
