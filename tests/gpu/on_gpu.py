"""Try opdiff on this machine's GPUs: the GPU tests, the table of op cases, and a sweep.

The sweep mends each model on Dask workers that are pinned to a GPU each. Each file is then timed on
the first GPU, and profiled for nodes that run on the CPU and for copies between the two.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import find_target, load
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.options import Options
from opdiff.program.generate import generate
from opdiff.report.documents import read_report
from opdiff.report.sweep import MODEL_FILE
from opdiff.runtimes.runners.onnx_runtime import CPU, open_session, session_options
from opdiff.store.store import Store

TESTS = Path(__file__).parents[1]
WITH_GPU_TESTS = [TESTS / "runtimes" / "test_runners.py", TESTS / "flows" / "test_cluster.py"]
TABLE = TESTS / "onnx_writer" / "lowerings" / "table.py"
STEPS = ("tests", "table", "sweep")
COPIES = {"MemcpyFromHost": "to the GPU", "MemcpyToHost": "to the CPU"}
WARM_UP_RUNS, TIMED_RUNS = 3, 20


def python(*words):
    """Whether the command succeeds."""
    return subprocess.run([sys.executable, *map(str, words)], check=False).returncode == 0


def placement(events):
    """From a profile: the number of nodes, those on the CPU by type, and the copies."""
    kernels = (event for event in events if "provider" in event.get("args", {}))
    nodes = {event["name"]: event["args"] for event in kernels}.values()
    copies = Counter(COPIES[node["op_name"]] for node in nodes if node["op_name"] in COPIES)
    on_cpu = Counter(node["op_name"] for node in nodes if node["provider"] == CPU)
    return len(nodes) - copies.total(), on_cpu, copies


def milliseconds(session, feeds):
    start = time.perf_counter()
    session.run(None, feeds)
    return 1000 * (time.perf_counter() - start)


def describe(file, feeds, target, scratch):
    """Profiling slows a run down, so the latency comes from another session."""
    session = open_session(str(file), session_options(target), target)
    times = [milliseconds(session, feeds) for _ in range(WARM_UP_RUNS + TIMED_RUNS)]
    options = session_options(target)
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    session = open_session(str(file), options, target)
    session.run(None, feeds)
    nodes, on_cpu, copies = placement(json.loads(Path(session.end_profiling()).read_text()))

    def listed(counts):
        return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "none"

    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items())
    return (
        f"  latency: {statistics.median(times[WARM_UP_RUNS:]):.2f} ms for {shapes}\n"
        f"  nodes on the CPU, of {nodes}: {listed(on_cpu)}\n"
        f"  copies between devices: {listed(copies)}"
    )


def sweep(engine, target, models, out, scratch):
    if not models:
        if not python("-m", "opdiff", "demo", "--models-only", "--out", scratch):
            return False
        models = sorted((scratch / "models").iterdir())
    entries = [{"path": str(path), "name": f"{k}-{path.name}"} for k, path in enumerate(models, 1)]
    (config := scratch / "gpu.yaml").write_text(json.dumps({"fix": True, "models": entries}))
    flags = "--provider", "cuda", "--dask", "local", "--store", scratch / "store", "--out", out
    passed = python("-m", "opdiff", "sweep", config, *flags)
    for entry in entries:
        print(f"\n{entry['name']}")
        if not (file := out / entry["name"] / MODEL_FILE).exists():
            print("  no file was proved")
            continue
        shapes = {k: array.shape for k, array in read_report(file.parent).inputs[0].arrays.items()}
        options = Options(shapes=shapes)
        graph = load(engine, Request(Path(entry["path"]), options)).model.graph
        print(describe(file, next(generate(graph, options)).arrays, target, scratch))
    return passed


def main():
    parser = argparse.ArgumentParser("./run gpu", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="folders; the default is the demo's")
    parser.add_argument("--out", type=Path, default=Path("opdiff-out/gpu"), help="for the reports")
    parser.add_argument("--one-in", type=int, default=1, help="try only this share of the op cases")
    parser.add_argument("--skip", action="append", choices=STEPS, default=[])
    options = parser.parse_args()
    models = [path.absolute() for path in options.models]
    with (
        tempfile.TemporaryDirectory() as folder,
        Host(1) as host,
        Engine(Store.open(Path(folder, "store")), host) as engine,
    ):
        target, passed = find_target(engine, Options(provider="cuda")), {}
        steps = {
            "tests": lambda: python("-m", "pytest", "-q", "-k", "cuda", *WITH_GPU_TESTS),
            "table": lambda: python(TABLE, "--on=cuda", f"--one-in={options.one_in}"),
            "sweep": lambda: sweep(engine, target, models, options.out, Path(folder)),
        }
        for name in (name for name in STEPS if name not in options.skip):
            print(f"\n=== {name} on {target.device}", flush=True)
            passed[name] = steps[name]()
    print("\n" + ", ".join(f"{k}: {'passed' if ok else 'FAILED'}" for k, ok in passed.items()))
    return not all(passed.values())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OpdiffError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
