"""Powers, roots and trigonometry, also of integers and in float64.

ONNX Runtime has several of these in float32 only, so their float64 forms are built from others.
"""

import math
from collections.abc import Callable

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import cosine, is_float, where, widened
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.special_functions import atan2, computed_in, expm1

# Beyond this a double's erf is 1. Its series needs so many terms to get there.
_ERF_REACH, _ERF_TERMS = 6, 110


def _direct(
    op_type: str, in_float64: Callable[[Builder, Value], Value] | None = None
) -> Callable[[Builder, Value], Value]:
    @computed_in("float32")
    def lowering(b: Builder, x: Value) -> Value:
        return in_float64(b, x) if in_float64 and x.dtype == "float64" else b.node(op_type, x)[0]

    return lowering


def _cosh(b: Builder, x: Value) -> Value:
    """From the root of the exponential, which itself would overflow before the result does."""
    root = b.Exp(b.Abs(x) / 2)
    return root / 2 * root + 0.5 / root / root


def _sinh(b: Builder, x: Value) -> Value:
    return b.Where(b.Abs(x) < 1, (expm1(b, x) - expm1(b, -x)) / 2, _cosh(b, x) * b.Tanh(x))


def _erf(b: Builder, x: Value) -> Value:
    """A series of positive terms, summed from the smallest."""
    z = b.Clip(x, -_ERF_REACH, _ERF_REACH)
    square = z * z

    def add_term(trip: Value, total: Value) -> list[Value]:
        return [1 + total * square / (_ERF_TERMS + 0.5 - trip.to(x.dtype))]

    (total,) = b.loop(_ERF_TERMS, [square], add_term)
    return b.Clip(2 / math.sqrt(math.pi) * z * b.Exp(-square) * total, -1, 1)


def _other_leg(b: Builder, x: Value) -> Value:
    return b.Sqrt((1 - x) * (1 + x))


for _name in ("exp", "log", "sqrt", "reciprocal", "sin", "tanh"):
    lowers(_name)(_direct(_name.title()))
lowers("cos")(_direct("Cos", cosine))
lowers("tan")(_direct("Tan", lambda b, x: b.Sin(x) / cosine(b, x)))
lowers("asin")(_direct("Asin", lambda b, x: atan2(b, x, _other_leg(b, x))))
lowers("acos")(_direct("Acos", lambda b, x: atan2(b, _other_leg(b, x), x)))
lowers("atan")(_direct("Atan", lambda b, x: atan2(b, x, b.constant(1, x.dtype))))
sinh = lowers("sinh")(_direct("Sinh", _sinh))
cosh = lowers("cosh")(_direct("Cosh", _cosh))
erf = _direct("Erf", _erf)


@lowers("erf")
def erf_keeping_nan(b: Builder, x: Value) -> Value:
    """ONNX Runtime 1.22 gives a number for NaN."""
    return where(b, b.IsNaN(x), x, erf(b, x)) if is_float(x) else erf(b, x)


@lowers("rsqrt")
@computed_in("float32")
def rsqrt(b: Builder, x: Value) -> Value:
    return b.Reciprocal(b.Sqrt(x))


@lowers("square")
def square(b: Builder, x: Value) -> Value:
    return x * x


@lowers("abs")
def absolute(b: Builder, x: Value) -> Value:
    return b.Abs(widened(x)).to(x.dtype)


@lowers("floor")
def floor(b: Builder, x: Value) -> Value:
    return b.Floor(x) if is_float(x) else x


@lowers("ceil")
def ceil(b: Builder, x: Value) -> Value:
    return b.Ceil(x) if is_float(x) else x


@lowers("rint")
def rint(b: Builder, x: Value) -> Value:
    return b.Round(x) if is_float(x) else x


@lowers("conj")
def conj(b: Builder, x: Value) -> Value:
    return x


@lowers("angle")
def angle(b: Builder, x: Value) -> Value:
    return b.Where(b.IsNaN(x), x, (x < 0).to(x.dtype) * math.pi)


@lowers("nextafter")
def nextafter(b: Builder, x: Value, target: Value) -> Value:
    """A step of just over half the spacing rounds to the neighbour."""
    limits = np.finfo(x.dtype)
    # Small numbers are scaled up, so that their step does not underflow.
    scale = b.Where(b.Abs(x) < 1, b.constant(2.0**60, x.dtype), 1)
    scaled, half = x * scale, float(limits.eps) / 2
    step = b.Max(b.Abs(scaled) * (half + 2 * half * half), scale * float(limits.smallest_subnormal))
    y = b.Where(x < target, scaled + step, scaled - step) / scale
    y = where(b, b.Abs(x) < math.inf, y, b.Sign(x) * float(limits.max))
    return b.Where((x < target) | (x > target), y, b.Where(b.IsNaN(x), x, target))
