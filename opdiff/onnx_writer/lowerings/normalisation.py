"""Normalisation layers. Only layer_norm gives its statistics too, for its gradient op."""

from collections.abc import Sequence

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import matrix_product
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.spatial import along, is_channels_last, padded


def _with_statistics(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """The mean goes before anything is squared, and float16 squares would overflow."""
    wide = x if x.dtype == "float64" else x.to("float32")
    mean = b.reduce("Mean", wide, axes, keepdims=True)
    centred = wide - mean
    variance = b.reduce("Mean", centred * centred, axes, keepdims=True)
    return (centred / b.Sqrt(variance + epsilon)).to(x.dtype), mean, variance


def _standardise(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return _with_statistics(b, x, axes, epsilon)[0] if axes else x - x


def _affine(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, axis: int, rank: int
) -> Value:
    if scale:
        x = x * along(b, scale.to(x.dtype), axis, rank)
    return x + along(b, bias.to(x.dtype), axis, rank) if bias else x


def _channel_axis(x: Value, data_format: str) -> int:
    return x.rank - 1 if is_channels_last(data_format) or x.rank == 1 else 1


@lowers("batch_norm", "sync_batch_norm")
def batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    is_test: bool,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Value:
    axis = _channel_axis(x, data_format)
    if not use_global_stats and (trainable_statistics or not is_test):
        others = [k for k in range(x.rank) if k != axis]
        return _affine(b, _standardise(b, x, others, epsilon), scale, bias, axis, x.rank)
    if axis == 1 and scale and bias and x.dtype == mean.dtype == "float32":
        return b.BatchNormalization(x, scale, bias, mean, variance, epsilon=float(epsilon))
    factor = (scale or 1) / b.Sqrt(variance + epsilon)
    return _affine(b, x, factor, (bias or 0) - mean * factor, axis, x.rank)


@lowers("affine_channel")
def affine_channel(b: Builder, x: Value, scale: Value, bias: Value, *, data_layout: str) -> Value:
    return _affine(b, x, scale, bias, 1 if data_layout == "NCHW" else x.rank - 1, x.rank)


@lowers("instance_norm")
def instance_norm(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float
) -> Value:
    return _affine(b, _standardise(b, x, range(2, x.rank), epsilon), scale, bias, 1, x.rank)


@lowers("group_norm")
def group_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    groups: int,
    data_format: str,
) -> Value:
    axis, sizes = _channel_axis(x, data_format), [b.size(x, k) for k in range(x.rank)]
    split = b.Reshape(x, b.sizes(*sizes[:axis], groups, sizes[axis] / groups, *sizes[axis + 1 :]))
    split = _standardise(b, split, [k for k in range(1, x.rank + 1) if k != axis], epsilon)
    return _affine(b, b.Reshape(split, b.Shape(x)), scale, bias, axis, x.rank)


@lowers("layer_norm")
def layer_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> tuple[Value, ...]:
    first = begin_norm_axis % x.rank
    if first < x.rank - 1:
        shape = b.Slice(b.Shape(x), [first], [x.rank])
        scale, bias = (part and b.Reshape(part, shape) for part in (scale, bias))
    axes = list(range(first, x.rank))
    y, *statistics = _with_statistics(b, x, axes, epsilon)
    return _affine(b, y, scale, bias, 0, 1), *(b.Squeeze(each, axes) for each in statistics)


@lowers("rms_norm", "fused_rms_norm_ext")
def rms_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    *,
    epsilon: float,
    normalized_shape: Sequence[int] = (-1,),
) -> Value:
    wide = x if x.dtype == "float64" else x.to("float32")
    axes = range(x.rank - len(normalized_shape), x.rank)
    y = wide / b.Sqrt(b.reduce("Mean", wide * wide, axes, keepdims=True) + epsilon)
    return (y * scale.to(y.dtype) if scale else y).to(x.dtype)


@lowers("norm")
def norm(b: Builder, x: Value, *, axis: int, epsilon: float) -> tuple[Value, Value]:
    length = b.Sqrt(b.reduce("Sum", x * x, [axis % x.rank], keepdims=True) + epsilon)
    return x / length, length


@lowers("lrn")
def lrn(
    b: Builder, x: Value, *, n: int, k: float, alpha: float, beta: float, data_format: str
) -> Value:
    """Unlike ONNX's LRN, it does not divide alpha by the size of the window."""
    axis = _channel_axis(x, data_format)
    pairs = [((n - 1) // 2, n // 2) if other == axis else (0, 0) for other in range(x.rank)]
    index = b.Unsqueeze(b.arange(n), [1]) + b.arange(b.size(x, axis))
    total = b.reduce("Sum", b.Gather(padded(b, x * x, pairs), index, axis=axis), [axis])
    return x * b.Pow(k + alpha * total, b.constant(-beta, x.dtype))


@lowers("spectral_norm")
def spectral_norm(
    b: Builder, weight: Value, u: Value, v: Value, *, dim: int, power_iters: int, eps: float
) -> Value:
    def unit(vector: Value) -> Value:
        return vector / (b.Sqrt(b.reduce("Sum", vector * vector)) + eps)

    order = [dim, *(axis for axis in range(weight.rank) if axis != dim)]
    matrix = b.Flatten(b.Transpose(weight, perm=order), axis=1)
    u, v = b.Reshape(u, [1, -1]), b.Reshape(v, [-1, 1])
    for _ in range(power_iters):
        v = b.Reshape(unit(matrix_product(b, u, matrix)), [-1, 1])
        u = b.Reshape(unit(matrix_product(b, matrix, v)), [1, -1])
    return weight / matrix_product(b, u, matrix_product(b, matrix, v))
