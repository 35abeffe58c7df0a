"""Logarithms, inverse and higher functions, accurate for tiny and for huge operands."""

import functools
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from opdiff.onnx_writer.lowerings.arithmetic import copysign, has_minus
from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import cosine, is_float
from opdiff.onnx_writer.lowerings.registry import lowers

Function = Callable[[Builder, Value], Value]

# B2, B4 and so on: enough for a double's precision in Stirling's series from _SHIFT up.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 10
_BESSEL_SERIES_LIMIT = 20
# The terms of an incomplete gamma function grow with the root of its shape. Beyond, it gives NaN.
_MOST_GAMMA_SPREAD = 10**5
# The square root of -log(1 - x * x) stays below this for every double between -1 and 1.
_ERFINV_REACH = 6.1


def computed_in(least: str) -> Callable[[Function], Function]:
    """Widen the operand to this type at least. Integers give float32, as in Paddle."""

    def wrap(function: Function) -> Function:
        @functools.wraps(function)
        def widening(b: Builder, x: Value) -> Value:
            y = function(b, x if x.dtype == "float64" else x.to(least))
            return y.to(x.dtype if is_float(x) else "float32")

        return widening

    return wrap


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@lowers("log1p")
@computed_in("float32")
def log1p(b: Builder, x: Value) -> Value:
    """Kahan's way: the quotient undoes the rounding of 1 + x."""
    rounded = 1 + x
    unchanged = b.Equal(rounded, 1) | b.Equal(x, math.inf)
    return b.Where(unchanged, x, b.Log(rounded) * (x / (rounded - 1)))


@lowers("expm1")
@computed_in("float32")
def expm1(b: Builder, x: Value) -> Value:
    power = b.Exp(x)
    small = b.Where(b.Equal(power, 1), x, (power - 1) * (x / b.Log(power)))
    return b.Where(b.Abs(x) < 1, small, power - 1)


@lowers("log2")
@computed_in("float64")
def log2(b: Builder, x: Value) -> Value:
    """In float64, so that a power of two gives a whole number for a floor to follow."""
    return b.Log(x) / math.log(2)


@lowers("log10")
@computed_in("float64")
def log10(b: Builder, x: Value) -> Value:
    return b.Log(x) / math.log(10)


@lowers("logit")
def logit(b: Builder, x: Value, *, eps: float) -> Value:
    if eps:
        x = b.Clip(x, eps, 1 - eps)
    return b.Log(x / (1 - x))


# ONNX Runtime has the inverse functions for float32 only.
@lowers("asinh")
def asinh(b: Builder, x: Value) -> Value:
    if x.dtype != "float64":
        return b.Asinh(x)
    size = b.Abs(x)
    moderate = log1p(b, size + x * x / (1 + b.Sqrt(1 + x * x)))
    return b.Sign(x) * b.Where(size > 1e9, b.Log(size) + math.log(2), moderate)


@lowers("acosh")
def acosh(b: Builder, x: Value) -> Value:
    if x.dtype != "float64":
        return b.Acosh(x)
    moderate = log1p(b, x - 1 + b.Sqrt(x - 1) * b.Sqrt(x + 1))
    return b.Where(x > 1e9, b.Log(x) + math.log(2), moderate)


@lowers("atanh")
def atanh(b: Builder, x: Value) -> Value:
    return (log1p(b, x) - log1p(b, -x)) / 2 if x.dtype == "float64" else b.Atanh(x)


@lowers("atan2")
def atan2(b: Builder, y: Value, x: Value) -> Value:
    dtype = y.dtype if is_float(y) else "float64"
    if y.dtype != "float64":
        y, x = y.to("float32"), x.to("float32")
    rise, run = b.Abs(y), b.Abs(x)
    steep = rise > run
    # Two zeros or two infinities have an angle, but no quotient.
    slope = b.Where(b.Equal(rise, run), b.Sign(run), b.Where(steep, run / rise, rise / run))
    angle = b.Atan(slope.to("float32")).to(slope.dtype)
    if slope.dtype == "float64":
        sin, cos = b.Sin(angle), cosine(b, angle)
        angle = angle + (slope * cos - sin) / (cos + slope * sin)
    angle = b.Where(steep, math.pi / 2 - angle, angle)
    return copysign(b, b.Where(has_minus(x), math.pi - angle, angle), y).to(dtype)


@lowers("lgamma", "gammaln")
@computed_in("float64")
def lgamma(b: Builder, x: Value) -> Value:
    z = b.Where(x < 0, 1 - x, x)
    small = z < _SHIFT
    rising = functools.reduce(b.Mul, [z + k for k in range(_SHIFT)])
    z = b.Where(small, z + _SHIFT, z)
    terms = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
    y = (z - 0.5) * b.Log(z) - z + math.log(2 * math.pi) / 2 + _polynomial(1 / (z * z), terms) / z
    y = b.Where(small, y - b.Log(rising), y)
    sine = b.Abs(b.Sin(math.pi * (x - b.Round(x))))
    y = b.Where(x < 0, math.log(math.pi) - b.Log(sine) - y, y)
    return b.Where(b.IsInf(x), math.inf, b.Where(b.Equal(x, 1) | b.Equal(x, 2), 0, y))


@lowers("digamma")
@computed_in("float64")
def digamma(b: Builder, x: Value) -> Value:
    z = b.Where(x < 0, 1 - x, x)
    steps = functools.reduce(b.Add, [1 / (z + k) for k in range(1, _SHIFT)], 1 / z)
    z = z + _SHIFT
    terms = [0, *(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))]
    y = b.Log(z) - 0.5 / z - _polynomial(1 / (z * z), terms) - steps
    turn = math.pi * (x - b.Round(x))
    reflected = b.Where(b.Equal(turn, 0), math.nan, y - math.pi * cosine(b, turn) / b.Sin(turn))
    return b.Where(x < 0, reflected, y)


@lowers("polygamma")
def polygamma(b: Builder, x: Value, *, n: int) -> Value:
    """By Hurwitz's zeta function, which is a sum of three for a negative x."""
    power, shift, z = n + 1, _SHIFT + 2 * n, x.to("float64")

    def zeta(start: Value) -> Value:
        exponent = b.constant(-power, "float64")
        head = b.reduce(
            "Sum", b.Pow(b.Unsqueeze(start, [-1]) + list(range(shift)), exponent), [x.rank]
        )
        far = start + shift
        terms = [
            number * math.comb(n + 2 * k - 1, n) / (2 * k) for k, number in enumerate(_BERNOULLI, 1)
        ]
        tail = _polynomial(1 / (far * far), [1 / n, *terms]) + 0.5 / far
        return head + tail * b.Pow(far, exponent + 1)

    fraction, sign = z - b.Floor(z), -1 if power % 2 else 1
    direct = zeta(b.Where(z < 0, 1 - z, z))
    reflected = zeta(fraction) + sign * (zeta(b.Floor(z) + 1 - z) - direct)
    return (sign * float(math.factorial(n)) * b.Where(z < 0, reflected, direct)).to(x.dtype)


@lowers("gammaincc")
def gammaincc(b: Builder, shape: Value, x: Value) -> Value:
    """A series below the mode and a continued fraction above it, both summed from their ends."""
    a, z = shape.to("float64"), x.to("float64")
    largest = b.reduce("Max", b.sizes(0, b.Where(a < math.inf, b.Sqrt(b.Abs(a)), 0)))
    trips = 100 + 9 * b.Min(largest, _MOST_GAMMA_SPREAD)

    def add_term(trip: Value, series: Value, fraction: Value) -> list[Value]:
        k = (trips - trip).to("float64")
        return [1 + series * z / (a + k), k * (a - k) / (z + 2 * k + 1 - a + fraction)]

    zeros = b.full(b.Shape(a + z), 0, "float64")
    series, fraction = b.loop(trips, [zeros, zeros], add_term)
    density = b.Exp(a * b.Log(z) - z - lgamma(b, a))
    y = b.Where(z < a + 1, 1 - density * series / a, density / (z + 1 - a + fraction))
    y = b.Where((a > 0) & (z >= 0) & (a <= _MOST_GAMMA_SPREAD**2), y, math.nan)
    return b.Where(b.Equal(z, math.inf) & (a > 0), 0, y).to(x.dtype)


def _bessel(order: int, scaled: bool) -> Function:
    """The power series near 0 and the asymptotic one beyond, scaled to fit float32."""
    limit = _BESSEL_SERIES_LIMIT
    near = [
        (limit / 2) ** (2 * k) / math.factorial(k) / math.factorial(k + order) for k in range(36)
    ]
    far = [
        math.prod(((2 * j + 1) ** 2 - 4 * order) / (8 * limit * (j + 1)) for j in range(k))
        for k in range(20)
    ]

    @computed_in("float32")
    def lowering(b: Builder, x: Value) -> Value:
        size = b.Abs(x)
        ratio = size / limit
        small = _polynomial(ratio * ratio, near)
        large = _polynomial(1 / ratio, far) / (math.sqrt(2 * math.pi) * b.Sqrt(size))
        if order:
            small, large = small * (x / 2), large * b.Sign(x)
        if scaled:
            return b.Where(ratio < 1, small * b.Exp(-size), large)
        return b.Where(ratio < 1, small, large * b.Exp(size))

    return lowering


lowers("i0")(_bessel(0, scaled=False))
lowers("i0e")(_bessel(0, scaled=True))
lowers("i1")(_bessel(1, scaled=False))
lowers("i1e")(_bessel(1, scaled=True))


def _erfinv_over_x(position: float) -> float:
    """At a position from -1 to 1 along the reach."""
    exponent = ((position + 1) / 2 * _ERFINV_REACH) ** 2
    x = math.sqrt(-math.expm1(-exponent))
    return -NormalDist().inv_cdf(math.exp(-exponent) / (1 + x) / 2) / math.sqrt(2) / x


@lowers("erfinv")
def erfinv(b: Builder, x: Value) -> Value:
    """A Chebyshev series in the square root of -log(1 - x * x), summed by Clenshaw's rule."""
    degree = 56 if x.dtype == "float64" else 26
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(_erfinv_over_x), degree).coef
    # Paddle goes by way of a probability, which it rounds to the type of x.
    z = 2 * (x * 0.5 + 0.5).to("float64") - 1
    exponent = -b.Where(b.Abs(z) < 0.5, log1p(b, -z * z), b.Log((1 - z) * (1 + z)))
    position = b.Sqrt(exponent) * (2 / _ERFINV_REACH) - 1
    twice, last, previous = (
        2 * position,
        b.constant(series[-1], "float64"),
        b.constant(0, "float64"),
    )
    for coefficient in series[-2:0:-1]:
        last, previous = twice * last - previous + coefficient, last
    y = z * (position * last - previous + series[0])
    return b.Where(b.Abs(z) >= 1, z * math.inf, y).to(x.dtype)
