"""Ops that make, decode and clip boxes."""

import math

import numpy as np

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.rounding import round_away

_SAME_RATIO = 1e-6


def _centre_and_size(b: Builder, boxes: Value, offset: int) -> tuple[Value, Value]:
    low, high = rows.halves(b, boxes)
    size = high - low + offset
    return low + size / 2, size


def decode(b: Builder, priors: Value, deltas: Value, offset: int) -> Value:
    """Move and scale boxes. ``offset`` is 1 where a box includes its last pixel."""
    (centre, size), (shift, growth) = _centre_and_size(b, priors, offset), rows.halves(b, deltas)
    centre, half = shift * size + centre, b.Exp(growth) * size / 2
    return b.Concat(centre - half, centre + half - offset, axis=-1)


def clip_to(b: Builder, boxes: Value, last: Value) -> Value:
    """Clip boxes to the range from 0 to last, which is (y, x) as the sizes of images are."""
    return b.Max(b.Min(boxes, b.Gather(last, [1, 0, 1, 0], axis=-1)), 0)


def _extent(b: Builder, x: Value, dtype: str) -> Value:
    """The (width, height) of a batch of images."""
    return b.Gather(b.Shape(x), [3, 2]).to(dtype)


def _cells(b: Builder, x: Value, dtype: str) -> Value:
    """The (x, y) of each cell of a batch of images, as [height, width, 2]."""
    across, down = (b.arange(b.size(x, axis), dtype) for axis in (3, 2))
    return b.Unsqueeze(across, [1]) * [1, 0] + b.Unsqueeze(down, [1, 2]) * [0, 1]


@lowers("box_coder")
def box_coder(
    b: Builder,
    priors: Value,
    variances: Value | None,
    targets: Value,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: list[float],
) -> Value:
    offset = int(not box_normalized)
    if variances is None:
        variances = b.constant([variance or [1] * 4], targets.dtype)
    if code_type == "decode_center_size":
        deltas = b.Unsqueeze(variances, [axis]) * targets
        return decode(b, b.Unsqueeze(priors, [axis]), deltas, offset)
    centre, size = _centre_and_size(b, priors, offset)
    low, high = rows.halves(b, b.Unsqueeze(targets, [1]))
    shift, growth = ((high + low) / 2 - centre) / size, b.Log(b.Abs((high - low + offset) / size))
    return b.Concat(shift, growth, axis=-1) / variances


def _other_ratios(ratios: list[float], flip: bool) -> list[float]:
    found = [1.0]
    for ratio in ratios:
        if all(abs(ratio - seen) >= _SAME_RATIO for seen in found):
            found += [ratio, 1 / ratio] if flip else [ratio]
    return found[1:]


@lowers("prior_box")
def prior_box(
    b: Builder,
    x: Value,
    image: Value,
    *,
    min_sizes: list[float],
    max_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Value, Value]:
    sizes, roots = [], [math.sqrt(ratio) for ratio in _other_ratios(aspect_ratios, flip)]
    for k, size in enumerate(min_sizes):
        oblong = [[size * root, size / root] for root in roots]
        large = [[math.sqrt(size * max_sizes[k])] * 2] if max_sizes else []
        sizes += [
            [size, size],
            *(large + oblong if min_max_aspect_ratios_order else oblong + large),
        ]
    half, extent = np.array(sizes) / 2, _extent(b, image, x.dtype)
    step = [step_w, step_h] if step_w and step_h else extent / _extent(b, x, x.dtype)
    centre = b.Unsqueeze((_cells(b, x, x.dtype) + offset) * step, [2])
    boxes = b.Concat((centre - half) / extent, (centre + half) / extent, axis=-1)
    if clip:
        boxes = b.Clip(boxes, 0, 1)
    return boxes, b.Expand(b.constant(variances, x.dtype), b.Shape(boxes))


@lowers("anchor_generator")
def anchor_generator(
    b: Builder,
    x: Value,
    *,
    anchor_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    stride: list[float],
    offset: float,
) -> tuple[Value, Value]:
    step, ratios = np.array(stride), np.array(aspect_ratios)
    widths = np.floor(np.sqrt(step.prod() / ratios) + 0.5)
    bases = np.stack([widths, np.floor(widths * ratios + 0.5)], -1)
    half = (np.array([base * size / step for base in bases for size in anchor_sizes]) - 1) / 2
    centre = b.Unsqueeze(_cells(b, x, x.dtype) * step + offset * (step - 1), [2])
    boxes = b.Concat(centre - half, centre + half, axis=-1)
    return boxes, b.Expand(b.constant(variances, x.dtype), b.Shape(boxes))


def _sigmoid(b: Builder, x: Value) -> Value:
    # ONNX Runtime's Sigmoid has few right digits near 0, where the thresholds lie.
    return 1 / (1 + b.Exp(-x))


@lowers("yolo_box")
def yolo_box(
    b: Builder,
    x: Value,
    image_sizes: Value,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Value, Value]:
    count, grid = len(anchors) // 2, _extent(b, x, x.dtype)
    cells = b.Reshape(_cells(b, x, x.dtype), [-1, 2])
    area = b.size(cells, 0)
    if iou_aware:
        iou, x = b.node("Split", x, [count, count * (5 + class_num)], results=2, axis=1)
    x = b.Transpose(b.Reshape(x, b.sizes(-1, count, 5 + class_num, area)), perm=[0, 1, 3, 2])
    shift, growth, logit, logits = b.node("Split", x, [2, 2, 1, class_num], results=4, axis=3)
    confidence = _sigmoid(b, logit)
    if iou_aware:
        iou = _sigmoid(b, b.Reshape(iou, b.sizes(-1, count, area, 1)))
        confidence = b.Pow(confidence, b.constant(1 - iou_aware_factor, x.dtype))
        confidence *= b.Pow(iou, b.constant(iou_aware_factor, x.dtype))
    extent = b.Unsqueeze(b.Gather(image_sizes, [1, 0], axis=1), [1, 2]).to(x.dtype)
    centre = (cells + _sigmoid(b, shift) * scale_x_y - (scale_x_y - 1) / 2) * extent / grid
    size = b.Exp(growth) * np.reshape(anchors, (count, 1, 2)) * extent / (grid * downsample_ratio)
    low, high = centre - size / 2, centre + size / 2
    if clip_bbox:
        low, high = b.Where(low > 0, low, 0), b.Where(high < extent - 1, high, extent - 1)
    unlikely = confidence < conf_thresh
    boxes = b.Where(unlikely, 0, b.Concat(low, high, axis=3))
    scores = b.Where(unlikely, 0, confidence * _sigmoid(b, logits))
    listed = b.sizes(-1, count * area)
    return b.Reshape(boxes, b.sizes(listed, 4)), b.Reshape(scores, b.sizes(listed, class_num))


@lowers("box_clip")
def box_clip(b: Builder, boxes: Value, image_info: Value) -> Value:
    """An image's info is its height and width after scaling, and the scale."""
    if image_info.shape[0] != 1:
        raise rows.lod_declined()
    size, scale = b.node("Split", image_info, [2, 1], results=2, axis=1)
    clipped = clip_to(b, b.Reshape(boxes, [-1, 4]), round_away(b, size / scale) - 1)
    return b.Reshape(clipped, b.Shape(boxes))
