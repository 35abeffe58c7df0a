"""Ops that make, take apart, compute with and rearrange complex tensors."""

import numpy as np

from opdiff.onnx_writer.lowerings.arithmetic import copysign
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import Integers, cosine, integers, matrix_product
from opdiff.onnx_writer.lowerings.products import einsum as real_einsum
from opdiff.onnx_writer.lowerings.registry import Complex, lowers_complex
from opdiff.onnx_writer.lowerings.spatial import padded
from opdiff.program.model import Type

_PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


def _parts(b: Builder, x: Value) -> tuple[Value, Value]:
    if isinstance(x, Complex):
        return b.Gather(x, 0, axis=-1), b.Gather(x, 1, axis=-1)
    return x, b.full(b.Shape(x), 0, x.dtype)


def join(b: Builder, real: Value, imag: Value) -> Value:
    return b.Concat(b.Unsqueeze(real, [-1]), b.Unsqueeze(imag, [-1]), axis=-1)


def _pairs(b: Builder, x: Value) -> Value:
    return x if isinstance(x, Complex) else join(b, *_parts(b, x))


@lowers_complex("complex")
def complex_(b: Builder, real: Value, imag: Value) -> Value:
    return join(b, b.Expand(real, b.Shape(imag)), b.Expand(imag, b.Shape(real)))


@lowers_complex("as_real", "as_complex", "assign")
def reinterpret(b: Builder, x: Value) -> Value:
    return b.Identity(x)


@lowers_complex("real")
def real(b: Builder, x: Value) -> Value:
    return b.Gather(x, 0, axis=-1)


@lowers_complex("imag")
def imag(b: Builder, x: Value) -> Value:
    return b.Gather(x, 1, axis=-1)


@lowers_complex("conj")
def conj(b: Builder, x: Value) -> Value:
    return x * [1, -1]


@lowers_complex("cast")
def cast(b: Builder, x: Value, *, dtype: str) -> Value:
    if dtype in _PART_DTYPES:
        return b.Identity(_pairs(b, x).to(_PART_DTYPES[dtype]))
    re, im = _parts(b, x)
    return re.to("bool") | im.to("bool") if dtype == "bool" else re.to(dtype)


@lowers_complex("abs")
def magnitude(b: Builder, x: Value) -> Value:
    """Dividing by the larger part keeps the squares from overflowing or vanishing."""
    re, im = (b.Abs(part) for part in _parts(b, x))
    large, small = b.Max(re, im), b.Min(re, im)
    ratio = b.Where(large > small, small / large, 1)
    return large * b.Sqrt(1 + ratio * ratio)


@lowers_complex("angle")
def angle(b: Builder, x: Value) -> Value:
    """The sign of a zero part counts, and its inverse shows that sign."""
    re, im = _parts(b, x)
    left, below = ((part < 0) | (1 / part < 0) for part in (re, im))
    diagonal = b.Sign(re) * b.Sign(im)
    slope = b.Where(b.Equal(b.Abs(re), b.Abs(im)), diagonal, im / re)
    turn = b.Atan(slope.to("float32")).to(x.dtype)
    if x.dtype == "float64":
        # ONNX Runtime's Atan is float32 only. One step of Newton's method supplies the rest.
        cos, sin, slope = cosine(b, turn), b.Sin(turn), b.Clip(slope, -1e300, 1e300)
        turn = turn + (slope * cos - sin) / (cos + slope * sin)
    return b.Where(left, b.Where(below, turn - np.pi, turn + np.pi), turn)


@lowers_complex("exp")
def exp(b: Builder, x: Value) -> Value:
    re, im = _parts(b, x)
    return b.Unsqueeze(b.Exp(re), [-1]) * join(b, cosine(b, im), b.Sin(im))


def _logarithm(b: Builder, x: Value) -> tuple[Value, Value]:
    return b.Log(magnitude(b, x)), angle(b, x)


@lowers_complex("log")
def log(b: Builder, x: Value) -> Value:
    return join(b, *_logarithm(b, x))


@lowers_complex("square")
def square(b: Builder, x: Value) -> Value:
    return multiply(b, x, x)


@lowers_complex("sqrt")
def sqrt(b: Builder, x: Value) -> Value:
    """The larger part comes first, since it has no cancellation."""
    re, im = _parts(b, x)
    large = b.Sqrt(magnitude(b, x) / 2 + b.Abs(re) / 2)
    small = b.Where(b.Equal(large, 0), 0, b.Abs(im) / (2 * large))
    rise = copysign(b, b.Where(re < 0, large, small), im)
    return join(b, b.Where(re < 0, small, large), rise)


@lowers_complex("elementwise_pow")
def power(b: Builder, x: Value, y: Value) -> Value:
    (p, q), (r, s) = _logarithm(b, x), _parts(b, y)
    turn = p * s + q * r
    z = b.Unsqueeze(b.Exp(p * r - q * s), [-1]) * join(b, cosine(b, turn), b.Sin(turn))
    of_zero = b.Unsqueeze(b.Equal(p, -np.inf) & (r > 0), [-1])
    return b.Where(of_zero, 0, z)


@lowers_complex("pow")
def pow_number(b: Builder, x: Value, *, y: float) -> Value:
    return power(b, x, b.constant(y, x.dtype))


@lowers_complex("reciprocal")
def reciprocal(b: Builder, x: Value) -> Value:
    return divide(b, b.constant(1, x.dtype), x)


@lowers_complex("tanh")
def tanh(b: Builder, x: Value) -> Value:
    """By the rule for a sum, whose terms stay finite however large the real part is."""
    re, im = _parts(b, x)
    t, tangent, small = b.Tanh(re), b.Sin(im) / cosine(b, im), b.Exp(-2 * b.Abs(re))
    rest = 4 * small / ((1 + small) * (1 + small))  # 1 - t * t, without the cancellation.
    divisor = 1 + t * t * tangent * tangent
    return join(b, t * (1 + tangent * tangent) / divisor, tangent * rest / divisor)


def _filled(b: Builder, value: Value, sizes: Value, dtype: str) -> Value:
    re, im = (b.Expand(b.Reshape(part, []), sizes) for part in _parts(b, value))
    return join(b, re, im).to(_PART_DTYPES[dtype]) if dtype in _PART_DTYPES else re.to(dtype)


@lowers_complex("full_with_tensor")
def full_with_tensor(b: Builder, value: Value, shape: Integers, *, dtype: str) -> Value:
    return _filled(b, value, integers(b, shape), dtype)


@lowers_complex("full_like", "fill")
def full_like(b: Builder, x: Value, value: Value, *, results: list[Type]) -> Value:
    return _filled(b, value, b.Shape(_parts(b, x)[0]), results[0].dtype)


@lowers_complex("empty")
def empty(b: Builder, shape: Integers, *, dtype: str) -> Value:
    return full_with_tensor(b, b.constant(0.0), shape, dtype=dtype)


@lowers_complex("scale")
def scale(b: Builder, x: Value, factor: Value, *, bias: float, bias_after_scale: bool) -> Value:
    if isinstance(factor, Complex):
        raise DeclinedError("Its factor is complex.")
    factor = b.Reshape(factor.to(x.dtype), [])
    shift = b.constant([bias, 0], x.dtype)
    return x * factor + shift if bias_after_scale else (x + shift) * factor


@lowers_complex("add")
def add(b: Builder, x: Value, y: Value) -> Value:
    return _pairs(b, x) + _pairs(b, y)


@lowers_complex("subtract")
def subtract(b: Builder, x: Value, y: Value) -> Value:
    return _pairs(b, x) - _pairs(b, y)


@lowers_complex("multiply")
def multiply(b: Builder, x: Value, y: Value) -> Value:
    (p, q), (r, s) = _parts(b, x), _parts(b, y)
    return join(b, p * r - q * s, p * s + q * r)


@lowers_complex("divide")
def divide(b: Builder, x: Value, y: Value) -> Value:
    """The divisor is scaled by its larger part, so that nothing is squared at full size."""
    (p, q), (r, s) = _parts(b, x), _parts(b, y)
    large = b.Max(b.Abs(r), b.Abs(s))
    u, v = r / large, s / large
    divisor = r * u + s * v
    return join(b, (p * u + q * v) / divisor, (q * u - p * v) / divisor)


@lowers_complex("matmul")
def matmul(b: Builder, x: Value, y: Value, *, transpose_x: bool, transpose_y: bool) -> Value:
    def factors(operand: Value, transposed: bool) -> list[Value]:
        rank = operand.rank - isinstance(operand, Complex)
        order = [*range(rank - 2), rank - 1, rank - 2]
        swap = transposed and rank > 1
        return [b.Transpose(part, perm=order) if swap else part for part in _parts(b, operand)]

    (p, q), (r, s) = factors(x, transpose_x), factors(y, transpose_y)
    return join(
        b,
        matrix_product(b, p, r) - matrix_product(b, q, s),
        matrix_product(b, p, s) + matrix_product(b, q, r),
    )


@lowers_complex("einsum")
def einsum(b: Builder, factors: list[Value], *, equation: str) -> Value:
    if len(factors) > 2:
        raise DeclinedError("It has more than two complex factors.")
    shapes = [x.shape[: x.rank - isinstance(x, Complex)] for x in factors]

    def term(*parts: Value) -> Value:
        pairs = zip(parts, shapes, strict=True)
        return real_einsum(b, [Value(b, x.name, x.dtype, s) for x, s in pairs], equation=equation)

    (p, q), *others = (_parts(b, factor) for factor in factors)
    if not others:
        return join(b, term(p), term(q))
    ((r, s),) = others
    return join(b, term(p, r) - term(q, s), term(p, s) + term(q, r))


def _vector(b: Builder, given: Value | list[Value]) -> Value:
    return b.sizes(*given) if isinstance(given, list) else b.sizes(given)


def _axes(given: Value | list[Value]) -> list[int]:
    known = [item.known("axis") for item in (given if isinstance(given, list) else [given])]
    return [int(axis) for axis in np.hstack(known)]


@lowers_complex("shape", "shape64")
def shape(b: Builder, x: Value, *, results: list[Type]) -> Value:
    return b.Slice(b.Shape(x), [0], [-1]).to(results[0].dtype)


@lowers_complex("numel")
def numel(b: Builder, x: Value) -> Value:
    return b.Size(x) / 2


@lowers_complex("transpose")
def transpose(b: Builder, x: Value, *, perm: list[int]) -> Value:
    return b.Transpose(x, perm=[*(axis % len(perm) for axis in perm), len(perm)])


@lowers_complex("reshape")
def reshape(b: Builder, x: Value, sizes: Value | list[Value]) -> Value:
    return b.Reshape(x, b.sizes(_vector(b, sizes), 2))


@lowers_complex("unsqueeze")
def unsqueeze(b: Builder, x: Value, axes: Value | list[Value]) -> Value:
    """Paddle inserts the axes one after the other."""
    for axis in _axes(axes):
        x = b.Unsqueeze(x, [axis - (axis < 0)])
    return x


@lowers_complex("squeeze")
def squeeze(b: Builder, x: Value, axes: Value | list[Value]) -> Value:
    rank = x.rank - 1
    chosen = {axis % rank for axis in _axes(axes) or range(rank)} if rank else set()
    if any(x.shape[axis] < 0 for axis in chosen):
        raise DeclinedError("It squeezes a dynamic axis, so its rank depends on the input.")
    ones = sorted(axis for axis in chosen if x.shape[axis] == 1)
    return b.Squeeze(x, ones) if ones else b.Identity(x)


@lowers_complex("slice")
def slice_(
    b: Builder,
    x: Value,
    starts: Value | list[Value],
    ends: Value | list[Value],
    *,
    axes: list[int],
    decrease_axis: list[int],
) -> Value:
    if min(axes) < 0:
        raise DeclinedError("It has a negative axis, which Paddle does not slice.")
    first, stop = _vector(b, starts), _vector(b, ends)
    if decrease_axis:
        # An index of -1 comes with an end of 0.
        single = [axis in decrease_axis for axis in axes]
        stop = b.Where(b.Equal(first, -1) & single, 2**62, stop)
    part = b.Slice(x, first, stop, axes)
    return b.Squeeze(part, decrease_axis) if decrease_axis else part


@lowers_complex("concat")
def concat(b: Builder, parts: list[Value], axis: Value) -> Value:
    return b.Concat(*parts, axis=_axes(axis)[0] % (parts[0].rank - 1))


@lowers_complex("stack")
def stack(b: Builder, parts: list[Value], *, axis: int) -> Value:
    axis %= parts[0].rank
    return b.Concat(*(b.Unsqueeze(part, [axis]) for part in parts), axis=axis)


@lowers_complex("pad")
def pad(b: Builder, x: Value, value: Value, *, paddings: list[int]) -> Value:
    pairs = list(zip(paddings[::2], paddings[1::2], strict=True))
    parts = zip(_parts(b, x), _parts(b, value), strict=True)
    return join(b, *(padded(b, p, pairs, b.Reshape(fill.to(x.dtype), [])) for p, fill in parts))
