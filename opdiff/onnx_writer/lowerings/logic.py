"""Comparisons, logical and bitwise ops, and choices by a mask."""

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import (
    any_along,
    exact_sum,
    flat,
    is_float,
    is_nan,
    part,
    scalar,
    where,
    widened,
)
from opdiff.onnx_writer.lowerings.registry import lowers

# Paddle takes floats that are this close for equal.
_NO_DIFFERENCE = 1e-15

_POWERS_OF_TWO = np.int64(1) << np.arange(64, dtype=np.int64)
_AND_OF_DIGITS = [first & second for first in range(16) for second in range(16)]


@lowers("equal")
def equal(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype not in ("float32", "float64"):
        return b.Equal(x, y)
    return b.Equal(x, y) | (b.Abs(x - y) < _NO_DIFFERENCE)


@lowers("not_equal")
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return ~equal(b, x, y)


@lowers("less_than")
def less_than(b: Builder, x: Value, y: Value) -> Value:
    return widened(x) < widened(y)


@lowers("less_equal")
def less_equal(b: Builder, x: Value, y: Value) -> Value:
    return widened(x) <= widened(y)


@lowers("greater_than")
def greater_than(b: Builder, x: Value, y: Value) -> Value:
    return widened(x) > widened(y)


@lowers("greater_equal")
def greater_equal(b: Builder, x: Value, y: Value) -> Value:
    return widened(x) >= widened(y)


@lowers("isclose")
def isclose(b: Builder, x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool) -> Value:
    dtype = "float64" if x.dtype == "float64" or not is_float(x) else "float32"
    x, y, gap = x.to(dtype), y.to(dtype), b.Abs(x.to(dtype) - y.to(dtype))
    allowed = scalar(b, atol, "float64") + scalar(b, rtol, "float64") * b.Abs(y).to("float64")
    close = b.Equal(x, y) | (gap <= allowed.to(dtype)) | (gap - allowed.to(dtype) <= _NO_DIFFERENCE)
    return close | (is_nan(b, x) & is_nan(b, y)) if equal_nan else close


@lowers("allclose")
def allclose(b: Builder, x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool) -> Value:
    return ~any_along(b, ~isclose(b, x, y, rtol, atol, equal_nan=equal_nan), [])


@lowers("equal_all")
def equal_all(b: Builder, x: Value, y: Value) -> Value:
    if x.rank != y.rank:
        return b.constant(False)
    common = b.Min(b.Size(x), b.Size(y))
    same = equal(b, part(b, flat(b, x), 0, common), part(b, flat(b, y), 0, common))
    return ~any_along(b, ~b.Concat(same, b.Equal(b.Shape(x), b.Shape(y)), axis=0), [])


@lowers("is_empty")
def is_empty(b: Builder, x: Value) -> Value:
    return b.Equal(b.Size(x), 0)


@lowers("isnan")
def isnan(b: Builder, x: Value) -> Value:
    return is_nan(b, widened(x))


@lowers("isinf")
def isinf(b: Builder, x: Value) -> Value:
    return b.IsInf(widened(x)) if is_float(x) else b.full(b.Shape(x), False, "bool")


@lowers("isfinite")
def isfinite(b: Builder, x: Value) -> Value:
    return ~(isnan(b, x) | isinf(b, x))


@lowers("logical_not")
def logical_not(b: Builder, x: Value) -> Value:
    return ~x.to("bool")


@lowers("logical_and")
def logical_and(b: Builder, x: Value, y: Value) -> Value:
    return x.to("bool") & y.to("bool")


@lowers("logical_or")
def logical_or(b: Builder, x: Value, y: Value) -> Value:
    return x.to("bool") | y.to("bool")


@lowers("logical_xor")
def logical_xor(b: Builder, x: Value, y: Value) -> Value:
    return b.Xor(x.to("bool"), y.to("bool"))


def _bits(x: Value) -> int:
    return 8 * np.dtype(x.dtype).itemsize


def _has_bitwise_ops(b: Builder) -> bool:
    return b.opset >= 18 and not b.lacks("BitwiseAnd")


@lowers("bitwise_and")
def bitwise_and(b: Builder, x: Value, y: Value) -> Value:
    """Without ONNX's own op, a table gives four bits at a time. The sign bit is kept apart."""
    if x.dtype == "bool":
        return x & y
    if _has_bitwise_ops(b):
        return b.BitwiseAnd(x, y)
    dtype, lowest, units = x.dtype, np.iinfo(x.dtype).min, _POWERS_OF_TWO[: _bits(x) : 4]
    x, y = widened(x), widened(y)
    signs = [(v < 0).to(x.dtype) for v in (x, y)]
    first, second = (
        b.Mod(b.Unsqueeze(v - sign * lowest, [-1]) / units, 16)
        for v, sign in zip((x, y), signs, strict=True)
    )
    digits = b.Gather(b.constant(_AND_OF_DIGITS, x.dtype), first * 16 + second)
    rest = exact_sum(b, digits * units, [max(x.rank, y.rank)])
    return (rest + signs[0] * signs[1] * lowest).to(dtype)


@lowers("bitwise_or")
def bitwise_or(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype == "bool":
        return x | y
    if _has_bitwise_ops(b):
        return b.BitwiseOr(x, y)
    return (widened(x) - widened(bitwise_and(b, x, y)) + widened(y)).to(x.dtype)


@lowers("bitwise_xor")
def bitwise_xor(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype == "bool":
        return b.Xor(x, y)
    if _has_bitwise_ops(b):
        return b.BitwiseXor(x, y)
    common = widened(bitwise_and(b, x, y))
    return ((widened(x) - common) + (widened(y) - common)).to(x.dtype)


@lowers("bitwise_not")
def bitwise_not(b: Builder, x: Value) -> Value:
    if x.dtype == "bool":
        return ~x
    return ((255 if x.dtype == "uint8" else -1) - widened(x)).to(x.dtype)


def _shifted(b: Builder, x: Value, distance: Value, direction: str) -> Value:
    """An int64's bits. A distance that is negative or the whole width of its type gives 0."""
    valid = (distance >= 0) & (distance < _bits(distance))
    steps = b.Where(valid, distance.to("int64"), 0)
    if not b.lacks("BitShift"):
        shifted = b.BitShift(x.to("uint64"), steps.to("uint64"), direction=direction).to("int64")
    elif direction == "LEFT":
        shifted = x * b.Gather(_POWERS_OF_TWO, steps)
    else:
        # The sign bit moves apart from the others.
        sign = (x < 0).to("int64")
        rest = (x - sign * _POWERS_OF_TWO[-1]) / b.Gather(_POWERS_OF_TWO, steps)
        shifted = rest + sign * b.Gather(_POWERS_OF_TWO, 63 - steps)
    return b.Where(valid, shifted, 0)


@lowers("bitwise_left_shift")
def left_shift(b: Builder, x: Value, y: Value) -> Value:
    return _shifted(b, x.to("int64"), y, "LEFT").to(x.dtype)


@lowers("bitwise_right_shift")
def right_shift(b: Builder, x: Value, y: Value, *, is_arithmetic: bool) -> Value:
    wide = x.to("int64")
    if not is_arithmetic:
        unsigned = wide if x.dtype == "int64" else b.Mod(wide, 2 ** _bits(x))
        return _shifted(b, unsigned, y, "RIGHT").to(x.dtype)
    # BitShift brings in zeros, so a negative number is shifted as its complement.
    shifted = _shifted(b, b.Where(wide < 0, -1 - wide, wide), y, "RIGHT")
    return b.Where(wide < 0, -1 - shifted, shifted).to(x.dtype)


@lowers("where")
def choose(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return where(b, condition, x, y)


@lowers("masked_fill")
def masked_fill(b: Builder, x: Value, mask: Value, value: Value) -> Value:
    single = all(size == 1 for size in value.shape)
    return where(b, mask.to("bool"), scalar(b, value, x.dtype) if single else value.to(x.dtype), x)
