"""The tables of op cases, one file a family. Each has a list CASES. They import Paddle."""

import functools
import importlib
from operator import attrgetter
from pathlib import Path

import numpy as np
import paddle
from cases._refusals import refusal


class Tensor:
    """An input. A size given as a pair is a dynamic axis, and is tried at both.

    ``values(rng, shape)`` draws it; by default floats are standard normal, and others 0 or 1.
    """

    def __init__(self, *sizes, dtype="float32", values=None):
        self.sizes, self.dtype, self.values = sizes, dtype, values
        self.declared = [-1 if isinstance(size, tuple) else size for size in sizes]

    def draw(self, rng, which):
        shape = tuple(size[which] if isinstance(size, tuple) else size for size in self.sizes)
        if self.values:
            drawn = self.values(rng, shape)
        elif np.dtype(self.dtype).kind == "f":
            drawn = rng.standard_normal(shape)
        else:
            drawn = rng.integers(0, 2, shape)
        return np.array(drawn, self.dtype, order="C")


class Case:
    """A Paddle call that makes an op of this type.

    ``opset`` is the lowest that its lowering can do, and ``declined`` part of its reason to refuse.
    ``refused`` says why `fix` writes no file, where that has another reason.
    """

    def __init__(self, op, what, call, *inputs, opset=11, tolerance=2e-5, declined=None):
        self.op, self.name, self.call, self.inputs = op, f"{op}: {what}", call, inputs
        self.opset, self.tolerance, self.declined = opset, tolerance, declined
        self.refused = refusal(self.name)


def newer(path):
    """A function of Paddle that older releases lack, so it is looked up only when called."""
    return lambda *operands: attrgetter(path)(paddle)(*operands)


@functools.cache
def all_cases():
    """Each name ends with the family, which makes it unique."""
    found = []
    for family in sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py")):
        for case in importlib.import_module(f"cases.{family}").CASES:
            case.name += f" [{family}]"
            found.append(case)
    return found
