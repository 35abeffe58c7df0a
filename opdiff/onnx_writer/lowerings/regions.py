"""Pooling over regions of interest."""

import math

import numpy as np

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import END, part
from opdiff.onnx_writer.lowerings.older_roi_align import ALIGNED_OPSET, aligned_roi_align
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.rounding import round_away

_LOWEST = np.finfo(np.float32).min


def _image_of_boxes(b: Builder, x: Value, boxes: Value, boxes_num: Value | None) -> Value:
    if boxes_num is not None:
        return rows.image_of_rows(b, boxes, boxes_num)
    if x.shape[0] != 1:
        raise rows.lod_declined()
    return b.full(b.sizes(b.size(boxes, 0)), 0, "int64")


@lowers("roi_align")
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    image, samples = _image_of_boxes(b, x, boxes, boxes_num), max(sampling_ratio, 0)
    if aligned and b.opset < ALIGNED_OPSET:
        shape = pooled_height, pooled_width
        pooled = aligned_roi_align(b, x, boxes * spatial_scale - 0.5, image, shape, samples)
    else:
        mode = "half_pixel" if aligned else "output_half_pixel"
        pooled = b.RoiAlign(
            x,
            boxes,
            image,
            output_height=pooled_height,
            output_width=pooled_width,
            spatial_scale=float(spatial_scale),
            sampling_ratio=samples,
            coordinate_transformation_mode=mode if b.opset >= ALIGNED_OPSET else None,
        )
    if not aligned or sampling_ratio > 0:
        return pooled
    # A box without area gets no samples, and Paddle's mean of none is NaN.
    low, high = rows.halves(b, boxes * spatial_scale - 0.5)
    sampled = b.And(*rows.columns(b, high > low, 2))
    return pooled * b.Unsqueeze(b.Where(sampled, b.constant(1, x.dtype), math.nan), [1, 2, 3])


@lowers("roi_pool")
def roi_pool(
    b: Builder,
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> Value:
    if x.dtype != "float32":
        raise DeclinedError(f"ONNX Runtime's MaxRoiPool does not take {x.dtype}.")
    image, shape = _image_of_boxes(b, x, boxes, boxes_num), [pooled_height, pooled_width]
    # Paddle's maximum starts from the lowest float, and passes over NaN.
    x = b.Where(x > _LOWEST, x, _LOWEST)
    if b.lacks("MaxRoiPool"):
        return _maxima(b, x, image, round_away(b, boxes * spatial_scale), shape)
    listed = b.Concat(b.Unsqueeze(image, [1]).to(x.dtype), boxes, axis=1)
    return b.MaxRoiPool(x, listed, pooled_shape=shape, spatial_scale=float(spatial_scale))


def _maxima(b: Builder, x: Value, image: Value, corners: Value, shape: list[int]) -> Value:
    """MaxRoiPool of boxes with whole corners, as a loop."""
    _, _, height, width = rows.columns(b, b.Shape(x), 4)
    x0, y0, x1, y1 = rows.columns(b, b.Unsqueeze(corners, [1]), 4)

    def bins(low: Value, high: Value, count: int, size: Value) -> list[Value]:
        edges = b.arange(count + 1, low.dtype) * (b.Max(high - low + 1, 1) / count)
        first, end = b.Floor(part(b, edges, 0, count, 1)), b.Ceil(part(b, edges, 1, END, 1))
        first, end = (b.Clip(v + low, 0, size.to(low.dtype)).to("int64") for v in (first, end))
        return [first, end - first]

    cells = b.Flatten(b.Transpose(x, perm=[0, 2, 3, 1]), axis=3)
    down, across = bins(y0, y1, shape[0], height), bins(x0, x1, shape[1], width)
    best, count = _over_bins(b, "Max", x, cells, b.Unsqueeze(image, [1, 2, 3]), down, across)
    return b.Transpose(b.Where(count > 0, best, 0), perm=[0, 3, 1, 2])


def _over_bins(
    b: Builder,
    kind: str,
    x: Value,
    cells: Value,
    plane: Value,
    down: list[Value],
    across: list[Value],
) -> tuple[Value, Value]:
    """The "Sum" or "Max" of each bin, as [boxes, down, across, channels], and its number of cells.

    ``cells`` has a row of channels for each cell of planes as large as those of x. The bins are
    given by their first cell and their number of cells along each axis.
    """
    height, width, neutral = b.size(x, 2), b.size(x, 3), 0 if kind == "Sum" else _LOWEST
    top, tall = (b.Unsqueeze(v, [2, 3]) for v in down)
    left, wide = (b.Unsqueeze(v, [1, 3]) for v in across)
    steps, count = b.arange(rows.largest(b, wide)), tall * wide
    first, cells = (
        (plane * height + top) * width + left + steps,
        b.Pad(cells, [0, 0, 1, 0], neutral),
    )

    # One row of cells at a time bounds the memory. Cells outside a bin read the added row.
    def take_row(row: Value, total: Value) -> list[Value]:
        at = b.Where((row < tall) & (steps < wide), first + row * width, -1)
        return b.node(kind, total, b.reduce(kind, b.Gather(cells, at), [3]))

    shape = b.sizes(part(b, b.Shape(count), 0, 3), b.size(cells, 1))
    return b.loop(rows.largest(b, tall), [b.full(shape, neutral, x.dtype)], take_row)[0], count


def _bins(b: Builder, low: Value, high: Value, count: int, size: Value) -> list[Value]:
    """Each bin's first cell and its number of cells along one axis, as [boxes, count]."""
    edges = b.arange(count + 1, low.dtype) * (b.Max(high - low, 0.1) / count) + low
    edges = b.Clip(edges, 0, size.to(low.dtype))
    first = b.Floor(b.Slice(edges, [0], [count], [1])).to("int64")
    return [first, b.Ceil(b.Slice(edges, [1], [count + 1], [1])).to("int64") - first]


@lowers("psroi_pool")
def psroi_pool(
    b: Builder,
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    output_channels: int,
    spatial_scale: float,
) -> Value:
    """Each bin is the mean of its own channels."""
    _, _, height, width = rows.columns(b, b.Shape(x), 4)
    corners = (round_away(b, boxes) + np.array([0, 0, 1, 1])) * spatial_scale
    x0, y0, x1, y1 = rows.columns(b, b.Unsqueeze(corners, [1]), 4)
    down, across = _bins(b, y0, y1, pooled_height, height), _bins(b, x0, x1, pooled_width, width)
    bins = pooled_height * pooled_width
    image = b.Unsqueeze(_image_of_boxes(b, x, boxes, boxes_num), [1, 2, 3])
    plane = image * bins + np.arange(bins).reshape(pooled_height, pooled_width, 1)
    cells = b.Reshape(x, b.sizes(-1, output_channels, bins * height * width))
    cells = b.Flatten(b.Transpose(cells, perm=[0, 2, 1]), axis=2)
    total, count = _over_bins(b, "Sum", x, cells, plane, down, across)
    return b.Transpose(total / b.Max(count, 1).to(x.dtype), perm=[0, 3, 1, 2])
