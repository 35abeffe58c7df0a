"""Pooling over regions of interest."""

import math

from opdiff.runtimes.lowerings import rows
from opdiff.runtimes.lowerings.builder import Builder, Value
from opdiff.runtimes.lowerings.registry import lowers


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
    if aligned:
        b.require(16)
    mode = "half_pixel" if aligned else "output_half_pixel"
    pooled = b.RoiAlign(
        x,
        boxes,
        _image_of_boxes(b, x, boxes, boxes_num),
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=float(spatial_scale),
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode=mode if b.opset >= 16 else None,
    )
    if not aligned or sampling_ratio > 0:
        return pooled
    # A box without area gets no samples, and Paddle's mean of none is NaN.
    low, high = rows.halves(b, boxes * spatial_scale - 0.5)
    sampled = b.And(*rows.columns(b, high > low, 2))
    return pooled * b.Unsqueeze(b.Where(sampled, b.constant(1, x.dtype), math.nan), [1, 2, 3])
