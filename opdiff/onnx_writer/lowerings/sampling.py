"""Ops that read an image between its cells."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import matrix_product
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.rows import columns


def _neighbours(
    b: Builder, place: Value, size: Value, nearest: bool
) -> Iterator[tuple[Value, Value, Value]]:
    """Along one axis: each cell that is read, whether it exists, and its weight."""
    low = b.Round(place) if nearest else b.Floor(place)
    for cell, weight in [(low, low + 1 - place), (low + 1, place - low)][: 1 if nearest else 2]:
        inside = (cell >= 0) & (cell < size.to(cell.dtype))
        yield b.Where(inside, cell, 0).to("int64"), inside, weight


def _sample(
    b: Builder, images: Value, image: Value, places: Sequence[Value], *, nearest: bool = False
) -> Value:
    """Interpolate images whose channels come last, with zeros around them.

    ``image`` counts through the leading axes, and ``places`` holds a coordinate for each axis that
    follows them. These broadcast to the shape of the result, less its channels.
    """
    sizes = [b.size(images, axis) for axis in range(-1 - len(places), -1)]
    # Cells outside read a row of zeros, since a weight of zero would not hide an infinity.
    cells = b.Pad(b.Flatten(images, axis=-1), [0, 0, 1, 0])
    neighbours = [_neighbours(b, *axis, nearest) for axis in zip(places, sizes, strict=True)]
    terms = []
    for corner in itertools.product(*neighbours):
        indices, within, weights = zip(*corner, strict=True)
        at = image
        for index, size in zip(indices, sizes, strict=True):
            at = at * size + index
        found = b.Gather(cells, b.Where(reduce(b.And, within), at, -1))
        terms.append(found if nearest else found * b.Unsqueeze(reduce(b.Mul, weights), [-1]))
    return reduce(b.Add, terms)


def _place(b: Builder, unit: Value, size: Value, padding: str, align_corners: bool) -> Value:
    """The coordinate in cells of one that runs from -1 to 1."""
    span, margin = (size - 1, 0) if align_corners else (size, 0.5)
    place = (unit + 1) * (span / 2) - margin
    if padding == "reflection":
        distance, period = b.Abs(place + margin), 2 * b.Max(span, 1)
        rest = distance - b.Floor(distance / period) * period
        place = b.Min(rest, period - rest) - margin
    return place if padding == "zeros" else b.Clip(place, 0, size - 1)


@lowers("grid_sample")
def grid_sample(
    b: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool
) -> Value:
    """ONNX's GridSample rounds before it reflects, and takes volumes only from opset 20."""
    axes = list(range(2, x.rank))
    places = [
        _place(b, unit, b.size(x, axis).to(x.dtype), padding_mode, align_corners)
        for axis, unit in zip(axes, reversed(columns(b, grid, len(axes))), strict=True)
    ]
    inner = [axis - 1 for axis in axes]
    image = b.Unsqueeze(b.arange(b.size(x, 0)), inner)
    found = _sample(b, b.Transpose(x, perm=[0, *axes, 1]), image, places, nearest=mode == "nearest")
    return b.Transpose(found, perm=[0, x.rank - 1, *inner])


@lowers("affine_grid")
def affine_grid(b: Builder, theta: Value, shape: Value, *, align_corners: bool) -> Value:
    rank = max(theta.shape[1], theta.shape[2] - 1, shape.shape[0] - 2)
    if rank < 0:
        raise DeclinedError("Its number of axes is only known at run time.")
    *factors, shift = columns(b, b.Unsqueeze(theta, list(range(1, rank + 1))), rank + 1)
    terms = []
    for k, factor in enumerate(factors):
        size = b.Gather(shape, -1 - k).to("int64")
        steps, count = b.arange(size, theta.dtype), size.to(theta.dtype)
        # Aligned corners on an axis of one cell give NaN, as they do in Paddle.
        span = count - 1 if align_corners else count
        start = b.constant(-1, theta.dtype) if align_corners else (1 - count) / count
        terms.append(b.Unsqueeze(start + steps * (2 / span), list(range(1, k + 2))) * factor)
    return reduce(b.Add, terms) + shift


@lowers("deformable_conv")
def deformable_conv(
    b: Builder,
    x: Value,
    offset: Value,
    weight: Value,
    mask: Value | None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
) -> Value:
    images, channels, *sizes = columns(b, b.Shape(x), 4)
    filters, depth, *kernel = columns(b, b.Shape(weight), 4)
    outputs, taps = columns(b, b.Shape(offset), 4)[2:], kernel[0] * kernel[1]

    def by_tap(values: Value, count: int) -> list[Value]:
        """Each as [images, output height and width, kernel height and width, deformable groups]."""
        split = b.Reshape(values, b.sizes(-1, deformable_groups, *kernel, count, *outputs))
        return columns(b, b.Transpose(split, perm=[0, 5, 6, 2, 3, 1, 4]), count)

    places = []
    for k, moved in enumerate(by_tap(offset, 2)):
        start = b.Unsqueeze(b.arange(outputs[k]) * strides[k] - paddings[k], [*range(1, 5 - k)])
        tap = b.Unsqueeze(b.arange(kernel[k]) * dilations[k], [*range(1, 3 - k)])
        place = (start + tap).to(x.dtype) + moved
        # An offset that is not finite counts as outside.
        places.append(b.Where(b.Abs(place) < math.inf, place, -2))
    parts = b.Reshape(x, b.sizes(-1, deformable_groups, channels / deformable_groups, *sizes))
    part = b.Unsqueeze(b.arange(images) * deformable_groups, [1, 2, 3, 4, 5])
    part += np.arange(deformable_groups)
    found = _sample(b, b.Transpose(parts, perm=[0, 1, 3, 4, 2]), part, places)
    if mask is not None:
        found *= b.Unsqueeze(by_tap(mask, 1)[0], [-1])
    area = outputs[0] * outputs[1]
    found = b.Reshape(found, b.sizes(-1, area, taps, groups, depth))
    found = b.Reshape(
        b.Transpose(found, perm=[0, 3, 1, 2, 4]), b.sizes(-1, groups, area, taps * depth)
    )
    weight = b.Reshape(b.Transpose(weight, perm=[0, 2, 3, 1]), b.sizes(groups, -1, taps * depth))
    product = matrix_product(b, weight, b.Transpose(found, perm=[0, 1, 3, 2]))
    return b.Reshape(product, b.sizes(-1, filters, *outputs))
