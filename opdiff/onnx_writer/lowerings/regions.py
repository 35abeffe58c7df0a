"""Pooling over regions of interest."""

import math

import numpy as np

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.older_roi_align import ALIGNED_OPSET, aligned_roi_align
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.rounding import round_away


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
    image = b.Unsqueeze(_image_of_boxes(b, x, boxes, boxes_num), [1]).to(x.dtype)
    # Paddle's maximum starts from the lowest float, and passes over NaN.
    lowest = np.finfo(np.float32).min
    return b.MaxRoiPool(
        b.Where(x > lowest, x, lowest),
        b.Concat(image, boxes, axis=1),
        pooled_shape=[pooled_height, pooled_width],
        spatial_scale=float(spatial_scale),
    )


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
    top, tall = (b.Unsqueeze(v, [2, 3]) for v in _bins(b, y0, y1, pooled_height, height))
    left, wide = (b.Unsqueeze(v, [1, 3]) for v in _bins(b, x0, x1, pooled_width, width))
    bins, across = pooled_height * pooled_width, b.arange(rows.largest(b, wide))
    image = b.Unsqueeze(_image_of_boxes(b, x, boxes, boxes_num), [1, 2, 3])
    plane = image * bins + np.arange(bins).reshape(pooled_height, pooled_width, 1)
    first = (plane * height + top) * width + left + across
    cells = b.Reshape(x, b.sizes(-1, output_channels, bins * height * width))
    cells = b.Pad(b.Flatten(b.Transpose(cells, perm=[0, 2, 1]), axis=2), [0, 0, 1, 0])

    # One row of cells at a time bounds the memory. Cells outside a bin read the last row, of zeros.
    def add_row(row: Value, total: Value) -> list[Value]:
        at = b.Where((row < tall) & (across < wide), first + row * width, -1)
        return [total + b.reduce("Sum", b.Gather(cells, at), [3])]

    shape = b.sizes(b.size(boxes, 0), pooled_height, pooled_width, output_channels)
    (total,) = b.loop(rows.largest(b, tall), [b.full(shape, 0, x.dtype)], add_row)
    return b.Transpose(total / b.Max(tall * wide, 1).to(x.dtype), perm=[0, 3, 1, 2])
