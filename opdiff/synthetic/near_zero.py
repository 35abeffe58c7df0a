"""The ops whose results must be right near zero too, since a later op tells those values apart.

Elsewhere, 0 is as good as 1e-28 or -0.0. These tables only make some comparisons stricter.
"""

from typing import Literal

import numpy as np

from opdiff.program.graph import Graph, reach
from opdiff.program.weights import Array
from opdiff.synthetic.ranges import KEEPING, short_name

# What must be right: the size of tiny values, or the sign of zeros.
NearZero = Literal["size", "sign"]
_READING_SIGNS = {"angle", "atan2", "copysign"}
_READING_SIZES = {
    "argmin", "digamma", "gammaln", "lgamma", "log", "log10", "log2", "logit", "mode",
    "reciprocal", "rsqrt", "sign", "unique",
}  # fmt: skip
# The tiny results of these are exact. Those of a sum are only rounding.
_PROBABILITIES = {"sigmoid", "softmax"}
# A tiny value may be off by this share, and by this multiple of its type's least normal number.
_SHARE, _LEAST = 0.01, 10


def near_zero(graph: Graph) -> dict[int, NearZero]:
    """For each such op, what must be right. Its results may be moved about on their way."""
    names = {op.id: short_name(op) for op in graph.ops}

    def read_by(readers: set[str]) -> set[int]:
        direct = (k for op in names if names[op] in readers for k in graph.producers[op])
        return reach(direct, lambda op: graph.producers[op] if names[op] in KEEPING else ())

    found: dict[int, NearZero] = dict.fromkeys(read_by(_READING_SIGNS), "sign")
    return found | {op: "size" for op in read_by(_READING_SIZES) if names[op] in _PROBABILITIES}


def difference_near_zero(what: NearZero, expected: Array, got: Array) -> str | None:
    """In words, for results that agree in all else."""
    if expected.dtype.kind != "f" or expected.shape != got.shape:
        return None
    if what == "sign":
        wrong = (expected == 0) & (got == 0) & (np.signbit(expected) != np.signbit(got))
    else:
        wrong = ~np.isclose(got, expected, _SHARE, _LEAST * float(np.finfo(expected.dtype).tiny))
    if not wrong.any():
        return None
    values = f"Paddle gives {expected[wrong][0]:.2} and ONNX {got[wrong][0]:.2}"
    return f"{values}, which a later op tells apart."
