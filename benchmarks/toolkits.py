"""Import Paddle's toolkits without their dependencies, and save their layers as models."""

import importlib
import importlib.machinery
import importlib.util
import sys
from unittest.mock import MagicMock

import numpy as np
import paddle
from paddle.static import InputSpec

# The toolkits import these only to train, plot or download.
ABSENT = {
    "aistudio_sdk", "chardet", "colorlog", "cv2", "datasets", "huggingface_hub", "jieba", "librosa",
    "loguru", "matplotlib", "modelscope", "multiprocess", "numba", "omegaconf", "pandas",
    "prettytable", "sentencepiece", "seqeval", "sklearn", "soundfile", "timer", "visualdl", "yacs",
}  # fmt: skip
rng = np.random.default_rng(0)


class MockImporter:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ABSENT:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec, __version__="0")

    def exec_module(self, module):
        pass


def bare(package, module=""):
    """Import a module, but run no ``__init__.py`` down to ``package``: those import everything."""
    parts = package.split(".")
    for name in (".".join(parts[: k + 1]) for k in range(len(parts))):
        if name not in sys.modules:
            sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
            sys.modules[name].__version__ = "0"
    return importlib.import_module(f"{package}.{module}".rstrip("."))


def floats(*shape):
    return rng.standard_normal(shape, "float32")


def ids(*shape):
    return rng.integers(3, 60, shape)


class Network(paddle.nn.Layer):
    """``run(net, *inputs)`` as a model. Each input is an example and its dynamic axes."""

    def __init__(self, net, run, **inputs):
        super().__init__()
        self.net, self.run, self.inputs = net, run, inputs

    def forward(self, inputs):
        return self.run(self.net, *inputs)

    def save(self, folder):
        # A weight that starts as all zeros or ones would hide a fault of its op.
        for weight in self.parameters():
            if weight.dtype == paddle.float32 and weight.max() == weight.min():
                weight.set_value(weight.numpy() + 0.05 * floats(*weight.shape))
        specs = [
            InputSpec([-1 if k in axes else n for k, n in enumerate(x.shape)], x.dtype.name, name)
            for name, (x, axes) in self.inputs.items()
        ]
        self.eval()
        static = paddle.jit.to_static(self, input_spec=[specs], full_graph=True)
        paddle.jit.save(static, str(folder / "inference"))
        np.savez(folder / "inputs.npz", **{name: x for name, (x, _) in self.inputs.items()})


def take_conditions_as_true():
    """For a toolkit's checks of dynamic sizes, which Paddle 3 cannot save."""
    paddle.pir.Value.__bool__ = lambda _: True
