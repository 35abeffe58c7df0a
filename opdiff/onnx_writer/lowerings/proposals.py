"""Region proposals, and their way through the levels of a feature pyramid."""

import math

import numpy as np

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.boxes import clip_to, decode
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import reversed_along
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.suppression import survivors
from opdiff.onnx_writer.lowerings.top_k import top_positions

_LARGEST_GROWTH = math.log(1000 / 16)


@lowers("generate_proposals")
def generate_proposals(
    b: Builder,
    scores: Value,
    deltas: Value,
    image_sizes: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> tuple[Value, Value, Value]:
    """Equal scores keep their order here. Paddle's sort leaves them in no defined order."""
    if nms_thresh <= 0 and pre_nms_top_n > 0:
        raise DeclinedError("Without suppression, Paddle gives its proposals in no defined order.")
    scores, deltas = (b.Transpose(x, perm=[0, 2, 3, 1]) for x in (scores, deltas))
    scores, offset = b.Flatten(scores), int(pixel_offset)
    images, total = rows.columns(b, b.Shape(scores), 2)
    width = b.Min(total, pre_nms_top_n) if pre_nms_top_n > 0 else total
    at = top_positions(b, scores, b.sizes(width), most=pre_nms_top_n or -1)
    scores = b.GatherElements(scores, at, axis=1)
    anchors, variances = (b.Gather(b.Reshape(x, [-1, 4]), at) for x in (anchors, variances))
    deltas = b.Gather(b.Reshape(deltas, [-1, 4]), b.Unsqueeze(b.arange(images) * total, [1]) + at)
    deltas = b.Min(variances * deltas, [math.inf] * 2 + [_LARGEST_GROWTH] * 2)
    last = b.Unsqueeze(image_sizes, [1]) - offset
    boxes = clip_to(b, decode(b, anchors, deltas, offset), last)
    low, high = rows.halves(b, boxes)
    valid = b.And(*rows.columns(b, high - low + offset >= max(min_size, 1), 2))
    if nms_thresh > 0:
        limit = post_nms_top_n or -1
        valid = survivors(b, boxes, valid, nms_thresh, offset=offset, eta=eta, limit=limit)
    # An image without proposals gets one row of zeros. After a Flatten, OpenVINO knows no sizes.
    counts = rows.count_true(b, valid, 1)
    kept = rows.true_at(b, b.Concat(valid, b.Unsqueeze(counts < 1, [1]), axis=1))
    boxes, scores = (
        b.Gather(b.Reshape(b.Pad(x, [0, 0, 0, 0, 1, 0]), [-1, size]), kept)
        for x, size in ((boxes, 4), (b.Unsqueeze(scores, [2]), 1))
    )
    return boxes, scores, b.Max(counts, 1).to("int32")


def _least_size(level: int, refer_level: int, dtype: str) -> float:
    """The least size that Paddle puts on a level. Its sum with the logarithm may round upwards."""
    number = np.dtype(dtype).type
    size = number(2.0 ** (level - refer_level))
    while number(math.log2(below := np.nextafter(size, number(0)))) + number(refer_level) >= level:
        size = below
    return float(size)


@lowers("distribute_fpn_proposals")
def distribute_fpn_proposals(
    b: Builder,
    boxes: Value,
    rois_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[list[Value], list[Value] | None, Value]:
    if rois_num is not None:
        boxes = b.Slice(boxes, [0], b.sizes(b.reduce("Sum", rois_num, [0])))
    low, high = rows.halves(b, boxes)
    width, height = rows.columns(b, high - low, 2)
    area = (width + int(pixel_offset)) * (height + int(pixel_offset))
    area = b.Where((width >= 0) & (height >= 0) & (area < math.inf), area, 0)
    size = b.Unsqueeze(b.Sqrt(area) / refer_scale + 1e-6, [1])
    borders = [_least_size(k + 1, refer_level, boxes.dtype) for k in range(min_level, max_level)]
    level = rows.count_true(b, size >= [0, *borders], 1) - 1
    members = [rows.true_at(b, b.Equal(level, k)) for k in range(len(borders) + 1)]
    places = b.arange(b.Size(level), "int32")
    restore = b.Unsqueeze(b.ScatterElements(places, b.sizes(*members), places), [1])
    counts = None
    if rois_num is not None:
        image = rows.image_of_rows(b, boxes, rois_num)
        counts = [rows.rows_of_images(b, b.Gather(image, at), b.Size(rois_num)) for at in members]
    return [b.Gather(boxes, at) for at in members], counts, restore


@lowers("collect_fpn_proposals")
def collect_fpn_proposals(
    b: Builder,
    boxes: list[Value],
    scores: list[Value],
    rois_num: list[Value] | None,
    *,
    post_nms_topn: int,
) -> tuple[Value, Value]:
    """An image may be left without boxes here. Paddle's CPU kernel then miscounts."""
    if not rois_num:
        raise rows.lod_declined()
    image = b.sizes(*(rows.image_of_rows(b, *level) for level in zip(boxes, rois_num, strict=True)))
    score = b.Concat(*(rows.flat(b, level) for level in scores), axis=0)
    # Paddle puts the later of two equal scores first.
    count, images = b.Size(score), b.Size(rois_num[0])
    taken = b.sizes(b.Min(count, post_nms_topn))
    at = count - 1 - top_positions(b, reversed_along(b, score, [0]), taken, most=post_nms_topn)
    image = b.Gather(image, at)
    by_image = b.Gather(b.NonZero(b.Equal(b.Unsqueeze(b.arange(images), [1]), image)), 1)
    chosen = b.Gather(b.Concat(*boxes, axis=0), b.Gather(at, by_image))
    return chosen, rows.rows_of_images(b, image, images)
