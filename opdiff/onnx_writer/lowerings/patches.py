"""Layers that move elements between the positions and the channels of images."""

from collections.abc import Sequence

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import reshaped
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.spatial import Size, channels_first, padded, quotient


def _sizes(b: Builder, x: Value) -> list[Value]:
    return [b.size(x, axis) for axis in range(x.rank)]


def _regroup(
    b: Builder, x: Value, split: Sequence[Size], order: list[int], joined: Sequence[Size]
) -> Value:
    moved = b.Transpose(reshaped(b, x, b.sizes(*split)), perm=order)
    return reshaped(b, moved, b.sizes(*joined))


@lowers("pixel_shuffle")
def pixel_shuffle(b: Builder, x: Value, *, upscale_factor: int, data_format: str) -> Value:
    x, restore = channels_first(b, x, data_format)
    (n, c, h, w), r = _sizes(b, x), upscale_factor
    c = c / (r * r)
    return restore(_regroup(b, x, [n, c, r, r, h, w], [0, 1, 4, 2, 5, 3], [n, c, h * r, w * r]))


@lowers("pixel_unshuffle")
def pixel_unshuffle(b: Builder, x: Value, *, downscale_factor: int, data_format: str) -> Value:
    x, restore = channels_first(b, x, data_format)
    (n, c, h, w), r = _sizes(b, x), downscale_factor
    h, w = h / r, w / r
    return restore(_regroup(b, x, [n, c, h, r, w, r], [0, 1, 3, 5, 2, 4], [n, c * (r * r), h, w]))


@lowers("channel_shuffle")
def channel_shuffle(b: Builder, x: Value, *, groups: int, data_format: str) -> Value:
    axis = 3 if data_format == "NHWC" else 1
    order = b.Transpose(b.Reshape(b.arange(b.size(x, axis)), [groups, -1]))
    return b.Gather(x, b.Reshape(order, [-1]), axis=axis)


@lowers("shuffle_channel")
def shuffle_channel(b: Builder, x: Value, *, group: int) -> Value:
    return channel_shuffle(b, x, groups=group, data_format="NCHW")


@lowers("temporal_shift")
def temporal_shift(
    b: Builder, x: Value, *, seg_num: int, shift_ratio: float, data_format: str
) -> Value:
    """Some channels come from the frame before, as many from the one after, and the rest stay."""
    x, restore = channels_first(b, x, data_format)
    n, c, h, w = _sizes(b, x)
    clips = reshaped(b, x, b.sizes(n / seg_num, seg_num, c, h, w))
    clips = padded(b, clips, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    one, two = ((c.to("float32") * k * shift_ratio).to("int64") for k in (1, 2))
    parts = [
        b.Slice(clips, b.sizes(frame, start), b.sizes(frame + seg_num, stop), [1, 2])
        for frame, start, stop in [(0, b.constant(0), one), (2, one, two), (1, two, c)]
    ]
    return restore(reshaped(b, b.Concat(*parts, axis=2), b.Shape(x)))


def _count(size: Size, padding: int, width: int, stride: int, dilation: int) -> Size:
    return quotient(size + (padding - dilation * (width - 1) - 1), stride) + 1


@lowers("unfold")
def unfold(
    b: Builder,
    x: Value,
    *,
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    """An image that is smaller than a patch by less than a stride gives one, filled with zeros."""
    n, c, *sizes = _sizes(b, x)
    margins = [(paddings[k], paddings[k + 2] + strides[k] - 1) for k in (0, 1)]
    x = padded(b, x, [(0, 0), (0, 0), *margins])
    counts = []
    for k in (1, 0):
        width, stride, dilation = kernel_sizes[k], strides[k], dilations[k]
        counts.append(_count(sizes[k], paddings[k] + paddings[k + 2], width, stride, dilation))
        index = b.arange(counts[-1]) * stride + [[tap * dilation] for tap in range(width)]
        x = b.Gather(x, index, axis=2 + k)
    shape = b.sizes(n, c * (kernel_sizes[0] * kernel_sizes[1]), counts[0] * counts[1])
    return reshaped(b, b.Transpose(x, perm=[0, 1, 2, 4, 3, 5]), shape)


@lowers("fold")
def fold(
    b: Builder,
    x: Value,
    *,
    output_sizes: list[int],
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    """Each position gathers what the patches put there. A zero stands in for those that miss."""
    totals = [paddings[k] + paddings[k + 2] for k in (0, 1)]
    counts = list(map(_count, output_sizes, totals, kernel_sizes, strides, dilations))
    n, c = b.size(x, 0), b.size(x, 1) / (kernel_sizes[0] * kernel_sizes[1])
    lengths = [width * count for width, count in zip(kernel_sizes, counts, strict=True)]
    x = _regroup(b, x, [n, c, *kernel_sizes, *counts], [0, 1, 2, 4, 3, 5], [n, c, *lengths])
    x = padded(b, x, [(0, 0), (0, 0), (0, 1), (0, 1)])
    for k in (0, 1):
        taps = b.Unsqueeze(b.arange(kernel_sizes[k]), [1])
        offset = b.arange(output_sizes[k]) + paddings[k] - taps * dilations[k]
        patch = offset / strides[k]
        hit = (offset >= 0) & b.Equal(patch * strides[k], offset) & (patch < counts[k])
        index = b.Where(hit, taps * counts[k] + patch, lengths[k])
        x = b.reduce("Sum", b.Gather(x, index, axis=2 + k), [2 + k])
    return x
