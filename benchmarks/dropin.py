"""`opdiff paddle2onnx` beside the paddle2onnx command: python benchmarks/dropin.py MODEL_DIR ...

Both have their defaults, and take turns. Each run of opdiff has a new store.
A row has the medians of paddle2onnx and of opdiff, and their ratio.
"""

import compileall
import os
import statistics
import sys
import tempfile
from pathlib import Path

from process import OPDIFF, measure

import opdiff
from opdiff.program.locate import locate

TIMES = int(os.environ.get("TIMES", "3"))
# paddle2onnx's optimiser runs pip if it misses a package, and that may replace ONNX Runtime.
os.environ["PIP_NO_INDEX"] = "1"


def seconds(model: Path, *command: object) -> float | None:
    """None if no file is written, which paddle2onnx's exit code does not always show."""
    files = locate(model)
    flags = ["--model_dir", model, "--model_filename", files.program.name]
    flags += ["--params_filename", files.weights.name] if files.weights else []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OPDIFF_STORE"], file = f"{scratch}/store", Path(scratch, "model.onnx")
        usage = measure(*command, *flags, "--save_file", file, codes=range(-64, 256))
        return usage.seconds if file.exists() and file.stat().st_size else None


def compare(model: Path) -> str:
    rounds = []
    for _ in range(TIMES):
        if (theirs := seconds(model, OPDIFF.with_name("paddle2onnx"))) is None:
            return f"| {model.name} | no file | | |"
        if (ours := seconds(model, OPDIFF, "paddle2onnx")) is None:
            return f"| {model.name} | {theirs:.1f} s | no file | |"
        rounds.append((theirs, ours))
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    return f"| {model.name} | {theirs:.1f} s | {ours:.1f} s | {ours / theirs:.2f}x |"


if __name__ == "__main__":
    # pip has compiled paddle2onnx, and does not compile a checkout.
    compileall.compile_dir(Path(opdiff.__file__).parent, quiet=1)
    for folder in sys.argv[1:]:
        print(compare(Path(folder)), flush=True)
