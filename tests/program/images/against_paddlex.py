"""Compare opdiff's photographs with those of PaddleX's own predictors: `./run paddlex`.

`--record` also writes the figures that test_paddlex.py holds opdiff to.
"""

import copy
import importlib
import importlib.util
import json
import logging
import os
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import numpy as np
from paddlex_cases import CASES, RECORDED, SIZES, photograph, prepared, summary

# One grey level is about 0.02 once normalised. OpenCV warps in steps of 1/32 pixel, which moves a
# sharp edge by some levels.
WORST, MEAN = 0.15, 0.01
# What PaddleX needs to download, draw and decode. None of it touches the pixels.
UNUSED = (
    "aistudio_sdk", "aistudio_sdk.errors", "aistudio_sdk.snapshot_download", "bidi",
    "bidi.algorithm", "chardet", "colorlog", "cpuinfo", "huggingface_hub", "modelscope", "pandas",
    "prettytable", "pyclipper", "pypdfium2", "requests", "tokenizers", "ujson",
    "paddlex.inference.models.common.tokenizer", "paddlex.inference.models.common.ts",
    "paddlex.inference.utils.official_models",
)  # fmt: skip


class FedError(Exception):
    """Ends a prediction, with the inputs that the model would get."""


def load_predictors():
    """Import the predictors without their packages' own code, which loads all of PaddleX."""
    root = Path(importlib.util.find_spec("paddlex").origin).parent
    sys.modules.update({name: mock.MagicMock() for name in UNUSED})
    tasks = [*root.glob("modules/*/"), *(f.parent for f in root.glob("inference/*/*/predictor.py"))]
    for place in (root, root / "inference", root / "inference/models", root / "modules", *tasks):
        package = types.ModuleType(".".join(place.relative_to(root.parent).parts))
        package.__path__ = [str(place)]
        sys.modules[package.__name__] = package
    deps = importlib.import_module("paddlex.utils.deps")
    deps.is_dep_available = lambda name, **_: name.startswith("opencv")
    deps.require_deps = mock.Mock()
    found = {}
    for predictor, _ in CASES.values():
        package, name = predictor.split(".")
        module = importlib.import_module(f"paddlex.inference.models.{package}.predictor")
        found[predictor] = getattr(module, name)
        setattr(sys.modules[module.__package__], name, found[predictor])
        found[predictor].build_postprocess = mock.Mock()
    return found


def fed_by(predictor, config, path):
    def runner(x):
        raise FedError(x)

    name = config["Global"]["model_name"]
    try:
        list(
            predictor(runner=runner, model_config=copy.deepcopy(config), model_name=name)(str(path))
        )
    except FedError as fed:
        return fed.args[0]
    raise AssertionError("The model was not run.")


def difference(ours, theirs):
    if (shapes := [a.shape for a in ours]) != (wanted := [a.shape for a in theirs]):
        return f"shapes {shapes}, and PaddleX has {wanted}"
    for errors in (np.abs(a - b) for a, b in zip(ours, theirs, strict=True)):
        if errors.max() > (WORST if errors.ndim == 4 else 1e-4) or errors.mean() > MEAN:
            return f"values differ by up to {errors.max():.3f}, and {errors.mean():.4f} on average"
    return None


def main(folder):
    os.environ["PADDLE_PDX_CACHE_HOME"] = str(folder)
    logging.disable(logging.WARNING)
    predictors, recorded, wrong = load_predictors(), {}, 0
    for name, (predictor, config) in CASES.items():
        for size in SIZES:
            theirs = fed_by(predictors[predictor], config, photograph(folder, size))
            if problem := difference(prepared(folder, name, size), theirs):
                wrong += 1
                print(f"{name} at {size}: {problem}")
            if size in SIZES[:2]:
                recorded.setdefault(name, []).append(list(map(summary, theirs)))
    print(f"{wrong} of {len(CASES) * len(SIZES)} photographs differ from PaddleX's.")
    if "--record" in sys.argv:
        lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in recorded.items())
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return wrong > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
