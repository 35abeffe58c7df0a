"""Random ops. Without a fixed seed they draw from Paddle's distribution, but other numbers.

In Paddle a seed of 0 means that there is none.
"""

from statistics import NormalDist

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value, element_type
from opdiff.onnx_writer.lowerings.fixed_seeds import seeded_normal, seeded_uniform
from opdiff.onnx_writer.lowerings.idioms import Integers, integers, part, reshaped, scalar, widened
from opdiff.onnx_writer.lowerings.registry import lowers, lowers_complex
from opdiff.onnx_writer.lowerings.special_functions import erfinv
from opdiff.onnx_writer.lowerings.top_k import top_positions

# Added to a draw of exactly 0, this keeps its logarithm finite.
_TINY = 2.0**-30
_MOST_INTEGERS_IN_FLOAT32 = 2**16


def _drawn_in(b: Builder, dtype: str) -> str:
    return b.written_as(dtype) if dtype == "float64" else "float32"


def _drawn(b: Builder, op_type: str, shape: Value, dtype: str) -> Value:
    (made,) = b.node(op_type, b.full(shape, 0, "float32"), dtype=element_type(dtype))
    return Value(b, made.name, dtype)


def unit_uniform(b: Builder, shape: Value, dtype: str = "float32", seed: int = 0) -> Value:
    """Evenly spread from 0 up to, but not including, 1. In float32, unless float64 is asked for."""
    if seed:
        return seeded_uniform(b, shape, _drawn_in(b, dtype), seed)
    return _drawn(b, "RandomUniformLike", shape, _drawn_in(b, dtype))


def unit_normal(b: Builder, shape: Value, dtype: str = "float32", seed: int = 0) -> Value:
    if seed:
        return seeded_normal(b, shape, _drawn_in(b, dtype), seed)
    return _drawn(b, "RandomNormalLike", shape, _drawn_in(b, dtype))


def _unit_exponential(b: Builder, shape: Value) -> Value:
    """OpenVINO may take a Neg or a Sub of a draw for a constant, but not a Mul."""
    return b.Log(unit_uniform(b, shape) + _TINY) * -1 + _TINY


def _gumbel(b: Builder, shape: Value) -> Value:
    """Added to the logarithms of weights, this makes each the largest in proportion to itself."""
    return b.Log(_unit_exponential(b, shape)) * -1


@lowers("uniform")
def uniform(
    b: Builder, shape: Integers, low: Value, high: Value, *, dtype: str, seed: int
) -> Value:
    unit = unit_uniform(b, integers(b, shape), dtype, seed)
    low, high = scalar(b, low, unit.dtype), scalar(b, high, unit.dtype)
    return (low + unit * (high - low)).to(dtype)


@lowers("uniform_inplace")
def uniform_inplace(b: Builder, x: Value, *, min: float, max: float, seed: int) -> Value:
    """Paddle's CPU kernel ignores the attributes that ask for a diagonal."""
    return (unit_uniform(b, b.Shape(x), x.dtype, seed) * (max - min) + min).to(x.dtype)


@lowers("uniform_random_batch_size_like")
def uniform_random_batch_size_like(
    b: Builder, x: Value, *, shape: list[int], input_dim_idx: int, output_dim_idx: int, min: float,
    max: float, seed: int, diag_num: int, diag_step: int, diag_val: float, dtype: str,
) -> Value:  # fmt: skip
    sizes: list[int | Value] = [*shape]
    sizes[output_dim_idx] = b.size(x, input_dim_idx)
    drawn = unit_uniform(b, b.sizes(*sizes), dtype, seed) * (max - min) + min
    if diag_num:
        places = [k * (diag_step + 1) for k in range(diag_num)]
        filled = b.ScatterElements(b.Reshape(drawn, [-1]), places, [diag_val] * diag_num)
        drawn = reshaped(b, filled, b.Shape(drawn))
    return drawn.to(dtype)


@lowers("gaussian")
def gaussian(
    b: Builder, shape: Integers, *, mean: float, std: float, seed: int, dtype: str
) -> Value:
    return (unit_normal(b, integers(b, shape), dtype, seed) * std + mean).to(dtype)


@lowers("gaussian_inplace")
def gaussian_inplace(b: Builder, x: Value, *, mean: float, std: float, seed: int) -> Value:
    return (unit_normal(b, b.Shape(x), x.dtype, seed) * std + mean).to(x.dtype)


@lowers_complex("gaussian")
def complex_gaussian(
    b: Builder, shape: Integers, *, mean: float, std: float, seed: int, dtype: str
) -> Value:
    parts = "float64" if dtype == "complex128" else "float32"
    return unit_normal(b, b.sizes(integers(b, shape), 2), parts, seed) * (std / 2**0.5) + mean


@lowers("truncated_gaussian_random")
def truncated_gaussian_random(
    builder: Builder, *, shape: list[int], mean: float, std: float, seed: int, dtype: str,
    a: float = -2, b: float = 2,
) -> Value:  # fmt: skip
    """``a`` and ``b`` are the bounds of the result."""
    low, high = map(NormalDist(mean, std).cdf, (a, b))
    unit = unit_uniform(builder, builder.sizes(*shape), dtype, seed)
    normal = erfinv(builder, 2 * (low + (high - low) * unit) - 1) * (2**0.5 * std) + mean
    return builder.Min(builder.Max(normal, a), b).to(dtype)


@lowers("exponential")
def exponential(b: Builder, x: Value, *, lam: float) -> Value:
    return (_unit_exponential(b, b.Shape(x)) / lam).to(x.dtype)


def _whole_numbers(b: Builder, shape: Value, low: int, high: int, dtype: str = "float64") -> Value:
    """Float32 has too few values to give each of many integers the same chance."""
    if b.written_as(dtype) == "float32" and high - low > _MOST_INTEGERS_IN_FLOAT32:
        raise DeclinedError("It draws from so many integers that it needs float64.")
    unit = unit_uniform(b, shape, dtype)
    return b.Min(unit * (high - low), high - low - 1).to("int64") + low


@lowers("randint")
def randint(b: Builder, shape: Integers, *, low: int, high: int, dtype: str) -> Value:
    return _whole_numbers(b, integers(b, shape), low, high).to(dtype)


@lowers("randint")
def randint_from_float32(b: Builder, shape: Integers, *, low: int, high: int, dtype: str) -> Value:
    """OpenVINO draws no float64."""
    return _whole_numbers(b, integers(b, shape), low, high, "float32").to(dtype)


@lowers("random")
def random(b: Builder, x: Value, *, attributes: dict[str, int]) -> Value:
    return _whole_numbers(b, b.Shape(x), attributes["from"], attributes["to"]).to(x.dtype)


@lowers("randperm")
def randperm(b: Builder, *, n: int, dtype: str) -> Value:
    keys = unit_uniform(b, b.sizes(n), "float64")
    return top_positions(b, keys, b.constant([n])).to(dtype)


@lowers("bernoulli")
def bernoulli(b: Builder, x: Value) -> Value:
    return (unit_uniform(b, b.Shape(x), x.dtype) < widened(x)).to(x.dtype)


@lowers("multinomial")
def multinomial(b: Builder, x: Value, count: Value, *, replacement: bool) -> Value:
    """ONNX's Multinomial takes logarithms, always draws with replacement, and has a fixed count."""
    if not replacement or count.constant is None:
        return multinomial_by_noise(b, x, count, replacement=replacement)
    logarithms = b.Log(widened(x)).to("float32")
    rows = logarithms if x.rank == 2 else b.Unsqueeze(logarithms, [0])
    made = b.Multinomial(rows, dtype=element_type("int64"), sample_size=count.constant.item())
    picked = Value(b, made.name, "int64")
    return picked if x.rank == 2 else b.Squeeze(picked, [0])


@lowers("multinomial")
def multinomial_by_noise(b: Builder, x: Value, count: Value, *, replacement: bool) -> Value:
    """With replacement, this needs a random number for each weight and each draw."""
    logarithms, count = b.Log(widened(x)).to("float32"), integers(b, count)
    if not replacement:
        return top_positions(b, logarithms + _gumbel(b, b.Shape(x)), count)
    shape = b.sizes(part(b, b.Shape(x), 0, -1), count, b.size(x, -1))
    return b.ArgMax(b.Unsqueeze(logarithms, [-2]) + _gumbel(b, shape), axis=-1, keepdims=0)


@lowers("gumbel_softmax")
def gumbel_softmax(b: Builder, x: Value, *, temperature: float, hard: bool, axis: int) -> Value:
    if not x.rank:
        return b.constant(1, x.dtype)
    keys = widened(x) + _gumbel(b, b.Shape(x)).to(widened(x).dtype)
    if hard:
        return b.Hardmax(keys.to("float32"), axis=axis).to(x.dtype)
    return b.Softmax(keys / temperature, axis=axis).to(x.dtype)
