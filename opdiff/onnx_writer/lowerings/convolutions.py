"""Convolutions. Under SAME padding, Paddle resets their dilation to 1."""

from collections.abc import Sequence

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.spatial import (
    Margins,
    Size,
    channels_first,
    elements,
    extents,
    flat,
    margins,
    numbers,
    padded,
)


def _require_kernel(x: Value) -> None:
    if x.dtype == "float64":
        raise DeclinedError("It is in float64, for which ONNX Runtime has no convolution.")


def _as_attribute(pairs: list[Margins]) -> list[int] | None:
    pads = numbers(flat(pairs))
    return pads if pads and min(pads) >= 0 else None


@lowers("conv2d", "depthwise_conv2d", "conv3d")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Value:
    _require_kernel(x)
    x, restore = channels_first(b, x, data_format)
    pairs = margins(b, extents(b, x), extents(b, weight), strides, paddings, padding_algorithm)
    if not (pads := _as_attribute(pairs)):
        x = padded(b, x, [(0, 0), (0, 0), *pairs])
    spread = None if padding_algorithm == "SAME" else dilations
    return restore(b.Conv(x, weight, strides=strides, pads=pads, dilations=spread, group=groups))


@lowers("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    size_operand: Value | None,
    *,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    output_size: Sequence[Size] = (),
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Value:
    """Its padding crops the result. A given size, or else output padding, moves the far ends."""
    _require_kernel(x)
    x, restore = channels_first(b, x, data_format)
    sizes, kernel = extents(b, x), extents(b, weight)
    crops = margins(b, sizes, kernel, strides, paddings, padding_algorithm)
    dilations = [1] * len(sizes) if padding_algorithm == "SAME" else dilations
    wanted = output_size
    if size_operand and size_operand.shape != (0,):
        wanted = elements(b, size_operand, len(sizes))
    for k, (before, after) in enumerate(crops):
        if wanted:
            whole = (sizes[k] - 1) * strides[k] + (kernel[k] - 1) * dilations[k] + 1
            crops[k] = before, whole - before - wanted[k]
        elif output_padding:
            crops[k] = before, after - output_padding[k]
    pads = _as_attribute(crops)
    y = b.ConvTranspose(x, weight, strides=strides, pads=pads, dilations=dilations, group=groups)
    if not pads:
        y = padded(b, y, [(0, 0), (0, 0), *((-before, -after) for before, after in crops)])
    return restore(y)
