"""Gradient ops of convolutions, norms and further products. Weights get no gradient here."""

from typing import Any

from opdiff.onnx_writer.lowerings.arithmetic_gradients import Pair
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.convolutions import conv_transpose
from opdiff.onnx_writer.lowerings.gradient_terms import unbroadcast
from opdiff.onnx_writer.lowerings.idioms import (
    END,
    matrix_product,
    part,
    reshaped,
    scalar,
    swapped,
    unsqueezed,
)
from opdiff.onnx_writer.lowerings.older_einsum import einsum, einsum_labels
from opdiff.onnx_writer.lowerings.products import cross
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.spatial import channels_first, extents, margins

_OF_CONVOLUTIONS = "strides", "paddings", "padding_algorithm", "dilations", "groups", "data_format"


@lowers("conv2d_grad", "depthwise_conv2d_grad", "conv3d_grad")
def conv_grad(
    b: Builder, x: Value, weight: Value, grad: Value, *, attributes: dict[str, Any]
) -> Value:
    own = {name: attributes[name] for name in _OF_CONVOLUTIONS}
    sizes = extents(b, channels_first(b, x, own["data_format"])[0])
    algorithm = own["padding_algorithm"]
    pairs = margins(b, sizes, extents(b, weight), own["strides"], own["paddings"], algorithm)
    own |= {"paddings": [n for pair in pairs for n in pair], "padding_algorithm": "EXPLICIT"}
    own |= {"dilations": [1] * len(sizes)} if algorithm == "SAME" else {}
    return conv_transpose(b, grad, weight, None, output_padding=[], output_size=sizes, **own)


@lowers("layer_norm_grad")
def layer_norm_grad(
    b: Builder,
    x: Value,
    scale: Value | None,
    _bias: Value | None,
    mean: Value,
    variance: Value,
    grad: Value,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> Value:
    first = begin_norm_axis % x.rank
    axes, rows = range(first, x.rank), part(b, b.Shape(x), 0, first)
    mean, variance = (unsqueezed(b, reshaped(b, v, rows), axes) for v in (mean, variance))
    if scale:
        grad = grad * b.Reshape(scale, part(b, b.Shape(x), first, END))
    deviation = b.Sqrt(variance + epsilon)
    y = (x - mean) / deviation
    shift, stretch = (b.reduce("Mean", v, axes, keepdims=True) for v in (grad, grad * y))
    return (grad - shift - y * stretch) / deviation


@lowers("dropout_grad")
def dropout_grad(
    b: Builder, mask: Value, grad: Value, rate: Value, *, is_test: bool, mode: str
) -> Value:
    if not is_test:
        raise DeclinedError("It is in training mode.")
    return grad if mode == "upscale_in_train" else grad * (1 - scalar(b, rate, grad.dtype))


@lowers("einsum_grad")
def einsum_grad(
    b: Builder, factors: list[Value], caches: list[Value], grad: Value, *, equation: str
) -> list[Value]:
    """program/gradients.py has put the factors in place of their shapes and of the caches."""
    labels, result = einsum_labels(factors, equation.replace(" ", ""))
    if caches:
        raise DeclinedError("It reads the caches of its einsum, and not the factors.")
    if any(len(set(own)) < len(own) for own in labels):
        raise DeclinedError("It takes a diagonal.")

    def of_factor(k: int) -> Value:
        terms = ",".join([*labels[:k], result, *labels[k + 1 :]])
        found = einsum(b, [*factors[:k], grad, *factors[k + 1 :]], f"{terms}->{labels[k]}")
        x = factors[k]
        return unbroadcast(b, b.Expand(found, b.Shape(x)), x, [-1] * x.rank)

    return list(map(of_factor, range(len(factors))))


@lowers("bmm_grad")
def bmm_grad(b: Builder, x: Value, y: Value, grad: Value) -> Pair:
    return matrix_product(b, grad, swapped(b, y, 3)), matrix_product(b, swapped(b, x, 3), grad)


@lowers("dot_grad")
def dot_grad(b: Builder, x: Value, y: Value, grad: Value) -> Pair:
    grad = unsqueezed(b, grad, range(grad.rank, x.rank))
    return grad * y, grad * x


@lowers("cross_grad")
def cross_grad(b: Builder, x: Value, y: Value, grad: Value, *, axis: int) -> Pair:
    return cross(b, y, grad, axis=axis), cross(b, grad, x, axis=axis)
