"""One photograph against two hundred: python benchmarks/images.py MODEL_DIR ...

The photographs are painted, and have 640 by 480 pixels.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from process import OPDIFF, measure

from opdiff.program.images.pixels import paint

COUNT = 200


def compare(model: Path, album: Path) -> None:
    for label, inputs in (("one", album / "0.jpg"), (COUNT, album)):
        for command in ("check", "fix"):
            with tempfile.TemporaryDirectory() as scratch:
                flags = ["--inputs", inputs, "--opset", 17, "--store", scratch, "--out", scratch]
                flags += ["--output", Path(scratch, "model.onnx")] if command == "fix" else []
                seconds = measure(OPDIFF, command, model, *flags, codes=(0, 1)).seconds
            print(f"{model.name}: {command} of {label}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for seed in range(COUNT):
            levels = paint(np.random.default_rng(seed), 480, 640).clip(0, 255)
            Image.fromarray(levels.astype("uint8")).save(Path(temporary, f"{seed}.jpg"))
        for folder in sys.argv[1:]:
            compare(Path(folder), Path(temporary))
