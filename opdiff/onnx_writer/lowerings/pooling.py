"""Pooling and unpooling.

Paddle's maximum starts from the lowest float32, so that is what an empty window gives. With
``ceil_mode`` it keeps a last window that lies wholly in the padding, where ONNX drops it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.indexing import overwritten
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.spatial import (
    Margins,
    Size,
    along,
    at_least,
    channels_first,
    elements,
    extents,
    flat,
    margins,
    numbers,
    padded,
    quotient,
)

_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class _Windows:
    """The windows along one axis. Without a stride they are adaptive: they share the axis out."""

    size: Size
    count: Size
    width: Size
    stride: int | None = None
    before: Size = 0
    given_bounds: tuple[Value, Value] | None = None

    def bounds(self, b: Builder) -> tuple[Value, Value]:
        """Where each starts and stops, which may be in the padding."""
        if self.given_bounds:
            return self.given_bounds
        k = b.arange(self.count)
        if self.stride is None:
            return k * self.size / self.count, ((k + 1) * self.size + self.count - 1) / self.count
        starts = k * self.stride - self.before
        return starts, starts + self.width

    def margins(self, b: Builder) -> Margins:
        """The padding with which all of them fit."""
        assert self.stride is not None
        end = (self.count - 1) * self.stride + self.width - self.before
        return self.before, at_least(b, end - self.size, 0)

    def lengths(self, b: Builder, exclusive: bool) -> Value:
        """What a mean divides by. Paddle takes the padding after to be as wide as that before."""
        starts, stops = self.bounds(b)
        if exclusive:
            return b.Min(stops, self.size) - b.Max(starts, 0)
        return b.Min(stops, self.size + self.before) - starts

    def gather(self, b: Builder, x: Value, axis: int, rank: int, fill: float) -> Value:
        """Turn an axis into two, of windows and their elements, filled up to one width."""
        starts, stops = (b.Unsqueeze(bound, [1]) for bound in self.bounds(b))
        index = starts + b.arange(self.width)
        inside = (index >= 0) & (index < b.Min(stops, self.size))
        x = padded(b, x, [(0, int(k == axis)) for k in range(rank)], fill)
        return b.Gather(x, b.Where(inside, index, self.size), axis=axis)


def _adaptive(size: Size, count: Size) -> _Windows:
    if isinstance(size, int) and isinstance(count, int) and size and size % count == 0:
        return _Windows(size, count, size // count, size // count)
    return _Windows(size, count, quotient(size + count - 1, count) + 1)


def _fractional(b: Builder, size: Size, count: int, width: int, phase: float) -> _Windows:
    """Their starts are a fraction apart, in float32. Without a width, each ends at the next."""
    length = b.sizes(size)
    spacing = (length - width).to("float32") / max(count - bool(width), 1)
    shift = b.constant(float(phase))
    if not width:
        least = length / count
        first = (least + 2).to("float32") / spacing - 1
        last = (length + 1 - least).to("float32") / spacing - (count - 1)
        shift = shift * b.Min(first, last)
    edges = ((b.arange(count + 1, "float32") + shift) * spacing).to("int64")
    edges = edges - (shift * spacing).to("int64")
    starts = b.Slice(edges, [0], [count])
    stops = starts + width if width else b.Slice(edges, [1], [count + 1])
    return _Windows(size, count, width or quotient(size, count) + 2, given_bounds=(starts, stops))


def _windows(
    b: Builder,
    x: Value,
    kernel: Sequence[Size],
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
) -> list[_Windows]:
    sizes = extents(b, x)
    if adaptive:
        return list(map(_adaptive, sizes, sizes if global_pooling else kernel))
    if global_pooling:
        return [_Windows(size, 1, size, 1) for size in sizes]
    found, pairs = [], margins(b, sizes, kernel, strides, paddings, algorithm)
    for size, width, stride, (before, after) in zip(sizes, kernel, strides, pairs, strict=True):
        room = size + (before + after - width + (stride - 1) * ceil_mode)
        found.append(_Windows(size, quotient(room, stride) + 1, width, stride, before))
    return found


def _sliding(x: Value, windows: Sequence[_Windows]) -> dict[str, Any] | None:
    """The attributes of an ONNX pool, if one can do. ONNX Runtime has no mean of float64."""
    widths = numbers([each.width for each in windows])
    strides = [each.stride for each in windows]
    if not widths or None in strides or x.dtype == "float64":
        return None
    return {"kernel_shape": widths, "strides": strides}


def _maximum(b: Builder, x: Value, windows: Sequence[_Windows]) -> Value:
    if attributes := _sliding(x, windows):
        pairs = [each.margins(b) for each in windows]
        pads = numbers(flat(pairs))
        if pads and all(np.less(pads, attributes["kernel_shape"] * 2)):
            return b.MaxPool(x, pads=pads, **attributes)
        return b.MaxPool(padded(b, x, [(0, 0), (0, 0), *pairs], _LOWEST), **attributes)
    for axis, each in enumerate(windows, 2):
        x = b.reduce("Max", each.gather(b, x, axis, len(windows) + 2, _LOWEST), [axis + 1])
    return b.Max(x, _LOWEST)


def _total(b: Builder, x: Value, windows: Sequence[_Windows]) -> tuple[Value, int]:
    """The sum of each window, and a number by which it has been divided."""
    if attributes := _sliding(x, windows):
        pairs = [each.margins(b) for each in windows]
        x, pads = padded(b, x, [(0, 0), (0, 0), *pairs]), numbers(flat(pairs))
        if pads and not all(np.less(pads, attributes["kernel_shape"] * 2)):
            # ONNX Runtime 1.22 would fuse the Pad into the pool, and then refuse so wide a padding.
            x = b.Sum(x)
        return b.AveragePool(x, **attributes), math.prod(attributes["kernel_shape"])
    for axis, each in enumerate(windows, 2):
        x = b.reduce("Sum", each.gather(b, x, axis, len(windows) + 2, 0), [axis + 1])
    return x, 1


def _mean(b: Builder, x: Value, windows: Sequence[_Windows], exclusive: bool) -> Value:
    total, divisor = _total(b, x, windows)
    if divisor > 1 and (pads := numbers(flat([w.margins(b) for w in windows]))) and not any(pads):
        return total
    counts = b.constant(1)
    for axis, each in enumerate(windows):
        counts = counts * along(b, each.lengths(b, exclusive), axis, len(windows))
    return total / (counts.to(x.dtype) / divisor)


@lowers("pool2d", "pool3d", "lp_pool2d")
def pool(
    b: Builder,
    x: Value,
    kernel_operand: Value | None,
    *,
    kernel_size: Sequence[int] = (),
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
    norm_type: float = 0,
) -> Value:
    x, restore = channels_first(b, x, data_format)
    kernel = elements(b, kernel_operand, x.rank - 2) if kernel_operand else kernel_size
    whole = global_pooling != adaptive and (global_pooling or set(kernel) == {1})
    if whole and pooling_type == "avg":
        return restore(b.reduce("Mean", x, range(2, x.rank), keepdims=True))
    options = strides, paddings, padding_algorithm, ceil_mode, global_pooling, adaptive
    windows = _windows(b, x, kernel, *options)
    if pooling_type == "max" or norm_type == math.inf:
        if adaptive:
            raise DeclinedError("It is an adaptive maximum, whose windows Paddle gets wrong.")
        return restore(_maximum(b, x, windows))
    if pooling_type == "avg":
        return restore(_mean(b, x, windows, exclusive or adaptive))
    # Paddle takes no absolute value, so an odd power keeps its sign.
    total, divisor = _total(b, b.Pow(x, b.constant(norm_type, x.dtype)), windows)
    return restore(b.Pow(total * divisor, b.constant(1 / norm_type, x.dtype)))


@lowers("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    b: Builder,
    x: Value,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    options = strides, paddings, "EXPLICIT", ceil_mode, global_pooling, adaptive
    return _maximum_and_index(b, x, _windows(b, x, kernel_size, *options))


@lowers("fractional_max_pool2d", "fractional_max_pool3d")
def fractional_max_pool(
    b: Builder, x: Value, *, output_size: list[int], kernel_size: list[int], random_u: float
) -> tuple[Value, Value]:
    if not random_u:
        raise DeclinedError("Without random_u its windows are random.")
    axes = zip(extents(b, x), output_size, kernel_size, strict=True)
    return _maximum_and_index(b, x, [_fractional(b, *axis, random_u) for axis in axes])


def _maximum_and_index(b: Builder, x: Value, windows: Sequence[_Windows]) -> tuple[Value, Value]:
    """An index counts within one plane. The first maximum wins, NaN never, and none gives -1."""
    axes = x.rank - 2
    sizes = [each.size for each in windows]
    area = b.reduce("Prod", b.sizes(*sizes))
    places = b.Reshape(b.arange(area), b.sizes(*sizes))
    for done, axis in enumerate(reversed(range(axes))):
        places = windows[axis].gather(b, places, axis, axes + done, -1)
    places = b.Transpose(places, perm=[*range(0, 2 * axes, 2), *range(1, 2 * axes, 2)])
    places = b.Flatten(places, axis=axes)
    planes = b.Flatten(b.Where(x > _LOWEST, x, _LOWEST), axis=2)
    planes = padded(b, planes, [(0, 0), (0, 1)], _LOWEST)
    # With windows along the last axis, the reductions run over whole rows.
    candidates = b.Gather(planes, b.Transpose(places), axis=1)
    best = b.reduce("Max", candidates, [1])
    first = b.ArgMax(candidates, axis=1, keepdims=0)
    first = first + b.arange(b.size(places, 0)) * b.size(places, 1)
    index = b.Where(best > _LOWEST, b.Gather(b.Reshape(places.to("int32"), [-1]), first), -1)
    shape = b.sizes(b.size(x, 0), b.size(x, 1), *(each.count for each in windows))
    return b.Reshape(best, shape), b.Reshape(index, shape)


@lowers("unpool", "unpool3d")
def unpool(
    b: Builder,
    x: Value,
    indices: Value,
    size_operand: Value | None,
    *,
    ksize: list[int],
    strides: list[int],
    output_size: Sequence[int] = (),
) -> Value:
    """A pool's indices repeat only where its windows overlap."""
    sizes = b.sizes(*([size_operand] if size_operand else output_size))
    shape = b.sizes(b.size(x, 0), b.size(x, 1), sizes)
    zeros = b.Flatten(b.full(shape, 0, x.dtype), axis=2)
    at, values = b.Flatten(indices, axis=2), b.Flatten(x, axis=2)
    if all(np.less_equal(ksize, strides)):
        return b.Reshape(b.ScatterElements(zeros, at, values, axis=1), shape)
    starts = b.Unsqueeze(b.arange(b.size(zeros, 0)) * b.size(zeros, 1), [1])
    return b.Reshape(overwritten(b, zeros, starts + at.to("int64"), values), shape)
