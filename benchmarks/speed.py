"""opdiff beside its baselines: python benchmarks/speed.py MODEL_DIR ...

Each folder holds inference.json, inference.pdiparams and inputs.npz.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from process import OPDIFF, Usage, measure, median_seconds

TIMES = 5
BASELINES = [sys.executable, Path(__file__).with_name("baselines.py")]


def compare(model: Path, scratch: Path) -> None:
    def floor(memory: bool = False) -> Usage:
        return measure(*BASELINES, "floor", model, scratch, memory=memory)

    def unchanged(memory: bool = False) -> Usage:
        out = tempfile.mkdtemp(dir=scratch)
        flags = ["--inputs", model / "inputs.npz", "--opset", 17, "--out", out]
        return measure(OPDIFF, "check", model, *flags, "--store", scratch / "store", memory=memory)

    def cold(memory: bool = False) -> Usage:
        shutil.rmtree(scratch / "store", ignore_errors=True)
        return unchanged(memory)

    runs = {"floor": floor, "opdiff, cold": cold, "opdiff, unchanged": unchanged}
    rounds = [[run().seconds for run in runs.values()] for _ in range(TIMES)]
    rows = {
        name: Usage(statistics.median(seconds), run(True).gigabytes)
        for (name, run), seconds in zip(runs.items(), zip(*rounds, strict=True), strict=True)
    }
    polygraphy = [OPDIFF.with_name("polygraphy"), "run", scratch / "model.onnx", "--onnxrt"]
    polygraphy += ["--onnx-outputs", "mark", "all", "--load-inputs", scratch / "inputs.json"]
    polygraphy += ["--load-outputs", scratch / "paddle.json"]
    steps = [[*BASELINES, "dump", model, scratch], polygraphy]
    rows["Polygraphy"] = Usage(
        sum(measure(*step, codes=(0, 1)).seconds for step in steps),
        max(measure(*step, codes=(0, 1), memory=True).gigabytes for step in steps),
    )
    peak = measure(*BASELINES, "exports", model, scratch, memory=True).gigabytes
    measure(*BASELINES, "exports", model, scratch)
    rows["an export per op"] = Usage(float((scratch / "seconds").read_text()), peak)
    for name, (seconds, gigabytes) in rows.items():
        ratio = seconds / rows["floor"].seconds
        print(
            f"{model.name:<14}{name:<19}{seconds:8.2f} s{ratio:8.2f} x floor{gigabytes:7.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    print(f"opdiff --help {median_seconds(lambda: measure(OPDIFF, '--help'), TIMES):.2f} s")
    for folder in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            compare(Path(folder), Path(temporary))
