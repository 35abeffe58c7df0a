"""Time, memory and disk: python benchmarks/scale.py [ops loops activations weights edit]."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from process import OPDIFF, Usage, measure, read
from synthetic import chain, loop


def gigabytes(folder: Path) -> float:
    """A file with two names counts once."""
    sizes = {(found := path.stat()).st_ino: found.st_size for path in folder.rglob("*")}
    return sum(sizes.values()) / 2**30


def sweep_twice(scratch: Path) -> None:
    """The store of a sweep holds its default remote too."""
    model, store = chain(scratch / "zoo/m", 30, width=4096), scratch / "store"
    (scratch / "zoo.yaml").write_text("models: [{path: zoo/m, opset: 17}]")
    command = OPDIFF, "sweep", scratch / "zoo.yaml", "--store", store, "--out", scratch / "out"
    os.environ["PREFECT_HOME"] = str(scratch / "prefect")
    peak, first = measure(*command, memory=True).gigabytes, gigabytes(store)
    print(f"a sweep of {gigabytes(model):.2f} GB: peak {peak:.2f} GB, store {first:.2f} GB")
    with (model / "inference.pdiparams").open("r+b") as weights:
        weights.seek(-32, os.SEEK_END)
        weights.write(bytes(32))
    measure(*command)
    print(f"32 bytes changed in a tensor of 0.06 GB add {gigabytes(store) - first:.2f} GB")


def check(model: Path, *flags: object, memory: bool = False) -> Usage:
    """A cold check, which must end in a match."""
    store, out = model / "store", model / "out"
    usage = measure(
        OPDIFF, "check", model, "--opset", 17, "--store", store, "--out", out, *flags, memory=memory
    )
    checked = read(out / "report.json")["counts"]["checked"]
    peak = f", peak {usage.gigabytes:.2f} GB" if memory else ""
    size = f", store {gigabytes(store):.2f} GB"
    print(f"{model.name}: {usage.seconds:.1f} s, {checked} ops checked{peak}{size}", flush=True)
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
    if "edit" in parts:
        sweep_twice(scratch)
    if "weights" in parts:
        check(chain(scratch / "15 weights of 64 MiB", 30, width=4096), memory=True)
        check(chain(scratch / "36 weights of 64 MiB", 72, width=4096), memory=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:] or ["ops", "loops", "activations", "weights", "edit"])
