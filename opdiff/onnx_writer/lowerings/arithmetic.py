"""Elementwise arithmetic. Integers stay integers wherever they do in Paddle."""

import functools
import math
import operator

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import is_float, is_nan, repeated, scalar, where, widened
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.program.model import Type


@lowers("scale")
def scale(b: Builder, x: Value, factor: Value, *, bias: float, bias_after_scale: bool) -> Value:
    """Paddle converts both numbers to the type of x first."""
    y, shift = widened(x), widened(b.constant(bias, x.dtype))

    def shifted(y: Value) -> Value:
        if bias:
            return y + shift
        # Adding 0.0 makes 0.0 of -0.0, but runtimes remove such an addition.
        clears_signs = b.signed_zeros and is_float(x) and math.copysign(1, bias) > 0
        return b.node("Where", b.Equal(y, 0), 0, y)[0] if clears_signs else y

    y = y if bias_after_scale else shifted(y)
    if factor.constant is None or factor.constant.item() != 1:
        y = y * widened(scalar(b, factor, x.dtype))
    return (shifted(y) if bias_after_scale else y).to(x.dtype)


@lowers("cast")
def cast(b: Builder, x: Value, *, dtype: str) -> Value:
    return x.to(dtype)


@lowers("add")
def add(b: Builder, x: Value, y: Value) -> Value:
    return (widened(x) + widened(y)).to(x.dtype)


@lowers("subtract")
def subtract(b: Builder, x: Value, y: Value) -> Value:
    return (widened(x) - widened(y)).to(x.dtype)


@lowers("multiply")
def multiply(b: Builder, x: Value, y: Value) -> Value:
    return (widened(x) * widened(y)).to(x.dtype)


@lowers("increment")
def increment(b: Builder, x: Value, *, value: float) -> Value:
    return x + value


@lowers("add_n")
def add_n(b: Builder, terms: list[Value]) -> Value:
    return functools.reduce(operator.add, terms)


@lowers("lerp")
def lerp(b: Builder, x: Value, y: Value, weight: Value) -> Value:
    return x + weight * (y - x)


def compares_rightly(b: Builder, x: Value) -> bool:
    """Whether the targets' own Max, Min, Clip and Sign can be used for this dtype."""
    if x.dtype == "int64":
        return not b.has_quirk("int64_compared_by_low_bits")
    return is_float(x) or x.dtype == "int32"


@lowers("maximum")
def maximum(b: Builder, x: Value, y: Value) -> Value:
    """ONNX does not say what Max and Min give for NaN."""
    if is_float(x):
        return where(b, (x > y) | b.IsNaN(x), x, y)
    return b.Max(x, y) if compares_rightly(b, x) else where(b, widened(x) > widened(y), x, y)


@lowers("minimum")
def minimum(b: Builder, x: Value, y: Value) -> Value:
    if is_float(x):
        return where(b, (x < y) | b.IsNaN(x), x, y)
    return b.Min(x, y) if compares_rightly(b, x) else where(b, widened(x) < widened(y), x, y)


@lowers("clip")
def clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    low, high = scalar(b, low, x.dtype), scalar(b, high, x.dtype)
    if compares_rightly(b, x):
        return b.Clip(x, low, high)
    return minimum(b, maximum(b, x, low), high)


@lowers("sign")
def sign(b: Builder, x: Value) -> Value:
    if compares_rightly(b, x):
        return b.Sign(x)
    return ((x > 0).to("int32") - (x < 0).to("int32")).to(x.dtype)


def _as_float(b: Builder, x: Value) -> Value:
    """Paddle's fmax and fmin round integers to the float of their width."""
    wide = "float64" if b.has_doubles else "int64"
    return x.to({"int32": "float32", "int64": wide}.get(x.dtype, x.dtype))


@lowers("fmax")
def fmax(b: Builder, x: Value, y: Value) -> Value:
    first, second = _as_float(b, x), _as_float(b, y)
    return b.Where((first > second) | is_nan(b, second), first, second).to(x.dtype)


@lowers("fmin")
def fmin(b: Builder, x: Value, y: Value) -> Value:
    first, second = _as_float(b, x), _as_float(b, y)
    return b.Where((first < second) | is_nan(b, second), first, second).to(x.dtype)


@lowers("heaviside")
def heaviside(b: Builder, x: Value, y: Value) -> Value:
    return b.Where(b.Equal(x, 0), y, (x > 0).to(x.dtype))


def has_minus(x: Value) -> Value:
    """True of -0 too. ONNX cannot read the sign of a NaN."""
    return (x < 0) | (1 / x < 0) if is_float(x) else x < 0


@lowers("copysign")
def copysign(b: Builder, x: Value, y: Value) -> Value:
    size = b.Abs(widened(x))
    return (size * (1 - 2 * has_minus(widened(y)).to(size.dtype))).to(x.dtype)


@lowers("pow")
def pow_number(b: Builder, x: Value, *, y: float) -> Value:
    if is_float(x):
        return b.Pow(x, b.constant(y, x.dtype))
    if int(y) < 0:
        raise DeclinedError("It raises integers to a negative power.")
    return repeated(x, int(y), operator.mul) if int(y) else b.full(b.Shape(x), 1, x.dtype)


@lowers("elementwise_pow")
def elementwise_pow(b: Builder, x: Value, y: Value) -> Value:
    if is_float(x):
        return b.Pow(x, y)
    if not b.has_doubles:
        raise DeclinedError("It raises integers to a power, which needs float64.")
    # ONNX does not promise that Pow is exact.
    power = b.Round(b.Pow(x.to("float64"), y.to("float64")))
    return b.Where(b.Equal(x, 0) & (y < 0), 0, power).to(x.dtype)


@lowers("trunc")
def trunc(b: Builder, x: Value) -> Value:
    # In this order, since ONNX Runtime's Where turns -0 into 0 on its first side.
    return b.Where(x > 0, b.Floor(x), b.Ceil(x)) if is_float(x) else x


@lowers("round")
def round_to(b: Builder, x: Value, *, decimals: int = 0) -> Value:
    if not is_float(x):
        return x
    unit = 10.0 ** abs(decimals)
    if decimals > 0:
        return b.Round(x * unit) / unit
    return b.Round(x / unit) * unit if decimals else b.Round(x)


@lowers("trunc_divide")
def trunc_divide(b: Builder, x: Value, y: Value) -> Value:
    return trunc(b, widened(x) / widened(y)).to(x.dtype)


@lowers("floor_divide")
def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    dtype, x, y = x.dtype, widened(x), widened(y)
    quotient = x / y
    rest = b.Mod(x, y, fmod=1) if is_float(x) else x - quotient * y
    borrow = (~b.Equal(rest, 0) & b.Xor(rest < 0, y < 0)).to(x.dtype)
    if not is_float(x):
        return (quotient - borrow).to(dtype)
    # Flooring the rounded quotient would make 1 // 0.1 ten, where it is nine.
    nearly_whole = (x - rest) / y - borrow
    whole = b.Floor(nearly_whole)
    return b.Where(b.Equal(y, 0), quotient, whole + (nearly_whole - whole > 0.5).to(x.dtype)).to(
        dtype
    )


@lowers("remainder")
def remainder(b: Builder, x: Value, y: Value) -> Value:
    """It has the sign of the divisor."""
    dtype, x, y = x.dtype, widened(x), widened(y)
    if not is_float(x):
        return b.Mod(x, y).to(dtype)
    rest = b.Mod(x, y, fmod=1)
    return b.Where(~b.Equal(rest, 0) & b.Xor(rest < 0, y < 0), rest + y, rest).to(dtype)


@lowers("divide")
def divide(b: Builder, x: Value, y: Value, *, results: list[Type]) -> Value:
    dtype = results[0].dtype
    return (widened(x.to(dtype)) / widened(y.to(dtype))).to(dtype)
