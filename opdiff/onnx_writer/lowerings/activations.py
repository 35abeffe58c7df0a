"""Activations. Where an op has two lowerings, the first is ONNX's own op.

The second is for what the first gets wrong: float64, which few runtimes have for these ops, or
what its docstring says.
"""

import math

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.elementary import erf
from opdiff.onnx_writer.lowerings.idioms import scalar
from opdiff.onnx_writer.lowerings.random_numbers import unit_uniform
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.spatial import along, is_channels_last
from opdiff.onnx_writer.lowerings.special_functions import computed_in

# Paddle's softmax raises scores to this far below the largest.
_SOFTMAX_FLOOR = -64


@lowers("gelu")
def gelu(b: Builder, x: Value, *, approximate: bool) -> Value:
    if approximate:
        # With Pow, ONNX Runtime knows the pattern and fuses it into one kernel.
        cube = b.Pow(x, b.constant(3, x.dtype))
        gate = b.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * cube))
        return 0.5 * x * (1 + gate)
    # ONNX Runtime's fusion would remove a leading 0.5 * x, even where another op shares that node.
    return x * (1 + erf(b, x / math.sqrt(2))) * 0.5


@lowers("leaky_relu")
def leaky_relu(b: Builder, x: Value, *, negative_slope: float) -> Value:
    if x.dtype == "float64":
        return b.Where(x < 0, x * negative_slope, x)
    return b.LeakyRelu(x, alpha=float(negative_slope))


@lowers("rrelu")
def rrelu(b: Builder, x: Value, *, lower: float, upper: float, is_test: bool) -> Value:
    if not is_test:
        slopes = unit_uniform(b, b.Shape(x), x.dtype) * (upper - lower) + lower
        return b.Where(x < 0, x * slopes.to(x.dtype), x)
    return leaky_relu(b, x, negative_slope=(lower + upper) / 2)


@lowers("prelu")
def prelu(b: Builder, x: Value, slopes: Value, *, data_format: str, mode: str) -> Value:
    if mode == "channel":
        axis = x.rank - 1 if is_channels_last(data_format) else 1
        slopes = along(b, b.Reshape(slopes, [-1]), axis, x.rank)
    elif mode == "element":
        slopes = b.Reshape(slopes, b.Slice(b.Shape(x), [1], [x.rank]))
    else:
        slopes = b.Reshape(slopes, [])
    return b.Where(x > 0, x, x * slopes) if x.dtype == "float64" else b.PRelu(x, slopes)


@lowers("softplus")
def softplus(b: Builder, x: Value, *, beta: float, threshold: float) -> Value:
    scaled = x * beta
    return b.Where(scaled > threshold, x, b.Log(1 + b.Exp(scaled)) / beta)


@lowers("mish")
def plain_mish(b: Builder, x: Value) -> Value:
    return x * b.Tanh(b.Softplus(x))


@lowers("mish")
def mish(b: Builder, x: Value, *, attributes: dict[str, float]) -> Value:
    """Paddle's softplus gives x itself above a threshold, which old programs can set."""
    return x * b.Tanh(softplus(b, x, beta=1, threshold=attributes["lambda"]))


@lowers("sigmoid")
def plain_sigmoid(b: Builder, x: Value) -> Value:
    return b.Sigmoid(x)


@lowers("sigmoid")
@computed_in("float32")
def sigmoid(b: Builder, x: Value) -> Value:
    """ONNX Runtime's Sigmoid is an approximation whose error, near 0, is as large as its value."""
    return 1 / (1 + b.Exp(-x))


@lowers("silu", "swish")
def plain_silu(b: Builder, x: Value) -> Value:
    return x * b.Sigmoid(x)


@lowers("silu", "swish")
@computed_in("float32")
def silu(b: Builder, x: Value) -> Value:
    return x / (1 + b.Exp(-x))


@lowers("tanh_shrink")
def tanh_shrink(b: Builder, x: Value) -> Value:
    return x - b.Tanh(x)


@lowers("relu")
def plain_relu(b: Builder, x: Value) -> Value:
    return b.Relu(x)


@lowers("relu")
def relu(b: Builder, x: Value) -> Value:
    """In Paddle, NaN gives 0."""
    return b.Where(x > 0, x, 0)


@lowers("relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.Clip(x, 0, 6)


@lowers("dropout")
def dropout(
    b: Builder,
    x: Value,
    _seed: Value | None,
    rate: Value | None,
    *,
    is_test: bool,
    mode: str,
    p: float = 0,
    seed: int = 0,
    fix_seed: bool = False,
) -> Value:
    """Older programs have the rate as the attribute p."""
    upscales = mode == "upscale_in_train"
    if is_test and upscales:
        return x
    share = 1 - (scalar(b, rate, "float32") if rate else b.constant(float(p)))
    if is_test:
        return x * share.to(x.dtype)
    kept = unit_uniform(b, b.Shape(x), seed=seed * fix_seed) < share
    return b.Where(kept, x / share.to(x.dtype) if upscales else x, 0)


@lowers("logsigmoid")
def logsigmoid(b: Builder, x: Value) -> Value:
    least = b.Min(x, 0)
    return least - b.Log(b.Exp(least) + b.Exp(least - x))


@lowers("elu")
def plain_elu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.Elu(x, alpha=float(alpha))


@lowers("elu")
def elu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.Where(x < 0, alpha * (b.Exp(x) - 1), x)


@lowers("celu")
def plain_celu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.Celu(x, alpha=float(alpha))


@lowers("celu")
def celu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.Where(x < 0, alpha * (b.Exp(x / alpha) - 1), x)


@lowers("selu")
def plain_selu(b: Builder, x: Value, *, scale: float, alpha: float) -> Value:
    return b.Selu(x, alpha=float(alpha), gamma=float(scale))


@lowers("selu")
def selu(b: Builder, x: Value, *, scale: float, alpha: float) -> Value:
    return scale * elu(b, x, alpha=alpha)


@lowers("stanh")
def stanh(b: Builder, x: Value, *, scale_a: float, scale_b: float) -> Value:
    return scale_b * b.Tanh(scale_a * x)


@lowers("softsign")
def plain_softsign(b: Builder, x: Value) -> Value:
    return b.Softsign(x)


@lowers("softsign")
def softsign(b: Builder, x: Value) -> Value:
    return x / (1 + b.Abs(x))


@lowers("hardtanh")
def hardtanh(b: Builder, x: Value, *, t_min: float, t_max: float) -> Value:
    return b.Clip(x, t_min, t_max)


@lowers("hardsigmoid")
def plain_hardsigmoid(b: Builder, x: Value, *, slope: float, offset: float) -> Value:
    return b.HardSigmoid(x, alpha=float(slope), beta=float(offset))


@lowers("hardsigmoid")
def hardsigmoid(b: Builder, x: Value, *, slope: float, offset: float) -> Value:
    return b.Clip(x * slope + offset, 0, 1)


@lowers("hardswish")
def hardswish(b: Builder, x: Value) -> Value:
    return b.Clip(x + 3, 0, 6) * x / 6


# These three multiply by masks as Paddle does, so that NaN and infinity come out as they do there.


@lowers("hardshrink")
def hardshrink(b: Builder, x: Value, *, threshold: float) -> Value:
    return x * (b.Abs(x) >= threshold).to(x.dtype)


@lowers("softshrink")
def softshrink(b: Builder, x: Value, *, threshold: float) -> Value:
    above, below = (x > threshold).to(x.dtype), (x < -threshold).to(x.dtype)
    return above * (x - threshold) + below * (x + threshold)


@lowers("thresholded_relu")
def thresholded_relu(b: Builder, x: Value, *, threshold: float, value: float = 0) -> Value:
    return (x > threshold).to(x.dtype) * x + (x <= threshold).to(x.dtype) * value


@lowers("maxout")
def maxout(b: Builder, x: Value, *, groups: int, axis: int) -> Value:
    end = b.sizes(b.size(x, axis))
    return b.Max(*(b.Slice(x, [k], end, [axis], [groups]) for k in range(groups)))


@lowers("swiglu")
def swiglu(b: Builder, x: Value, y: Value | None) -> Value:
    if y is None:
        half = b.sizes(b.size(x, -1) / 2)
        x, y = b.Slice(x, [0], half, [-1]), b.Slice(x, half, half * 2, [-1])
    return silu(b, x) * y


def _below_largest(b: Builder, x: Value, axis: int) -> Value:
    largest = b.reduce("Max", x, [axis % x.rank], keepdims=True)
    return b.Clip(x - largest, _SOFTMAX_FLOOR)


@lowers("softmax")
def plain_softmax(b: Builder, x: Value, *, axis: int) -> Value:
    return b.Softmax(x, axis=axis) if x.rank else b.constant(1, x.dtype)


@lowers("softmax")
def softmax(b: Builder, x: Value, *, axis: int) -> Value:
    """In Paddle, no result is less than about 1e-28."""
    return b.Softmax(_below_largest(b, x, axis), axis=axis) if x.rank else b.constant(1, x.dtype)


@lowers("log_softmax")
def log_softmax(b: Builder, x: Value, *, axis: int) -> Value:
    return b.LogSoftmax(_below_largest(b, x, axis), axis=axis) if x.rank else b.constant(0, x.dtype)


@lowers("fused_softmax_mask")
def masked_softmax(b: Builder, x: Value, mask: Value) -> Value:
    return softmax(b, Value(b, (x + mask).name, x.dtype, x.shape), axis=-1)
