"""How time and memory grow: python benchmarks/scale.py [ops] [loops] [activations] [weights]."""

import shutil
import sys
import tempfile
from pathlib import Path

from process import OPDIFF, Usage, measure, read
from synthetic import chain, loop


def check(model: Path, *flags: object, memory: bool = False) -> Usage:
    """A cold check, which must end in a match."""
    store, out = model / "store", model / "out"
    usage = measure(
        OPDIFF, "check", model, "--opset", 17, "--store", store, "--out", out, *flags, memory=memory
    )
    checked = read(out / "report.json")["counts"]["checked"]
    peak = f", peak {usage.gigabytes:.2f} GB" if memory else ""
    print(f"{model.name}: {usage.seconds:.1f} s, {checked} ops checked{peak}", flush=True)
    shutil.rmtree(model)
    return usage


def main(scratch: Path, parts: list[str]) -> None:
    if "ops" in parts:
        small, large, _ = (check(chain(scratch / f"{n} ops", n)) for n in (500, 5000, 20_000))
        print(f"10 times the ops: {large.seconds / small.seconds:.1f} times the time")
    if "loops" in parts:
        small, large = (check(loop(scratch / f"{n} trips", n)) for n in (1000, 10_000))
        print(f"10 times the trips: {large.seconds / small.seconds:.1f} times the time")
    if "activations" in parts:
        model = chain(scratch / "128 activations of 64 MiB", 128, rows=2**20)
        check(model, "--memory-budget", "3GB", memory=True)
    if "weights" in parts:
        check(chain(scratch / "36 weights of 64 MiB", 72, width=4096), memory=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:] or ["ops", "loops", "activations", "weights"])
