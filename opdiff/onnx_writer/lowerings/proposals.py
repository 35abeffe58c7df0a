"""Region proposals, and their way through the levels of a feature pyramid."""

import math

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.boxes import clip_to, decode
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.suppression import survivors
from opdiff.onnx_writer.lowerings.top_k import order, top_positions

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
    at = top_positions(b, scores, b.sizes(width))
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
        kept = survivors(b, boxes, valid, nms_thresh, offset=offset, eta=eta, limit=limit)
    else:
        kept = rows.true_at(b, valid)
    # An image without proposals gets one row of zeros, which is put after all others here.
    counts = rows.rows_of_images(b, kept / width, images)
    bare = rows.true_at(b, counts < 1)
    by_image = rows.by_image(b, b.sizes(kept / width, bare))
    kept = b.Gather(b.sizes(kept, b.full(b.Shape(bare), -1, "int64")), by_image)
    boxes, scores = (
        b.Gather(b.Pad(b.Reshape(x, [-1, size]), [0, 0, 1, 0]), kept)
        for x, size in ((boxes, 4), (scores, 1))
    )
    return boxes, scores, b.Max(counts, 1)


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
    # In float64, so that a box on the border of two levels is rounded as by a real log2.
    octaves = b.Log((b.Sqrt(area) / refer_scale + 1e-6).to("float64")) / math.log(2)
    level = b.Clip(b.Floor(octaves.to(boxes.dtype) + refer_level), min_level, max_level).to("int64")
    members = [rows.true_at(b, b.Equal(level, k)) for k in range(min_level, max_level + 1)]
    restore = b.Unsqueeze(order(b, b.sizes(*members)), [1]).to("int32")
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
    # Paddle puts the later of two equal scores first: the ascending order, read from its end.
    at = b.Slice(order(b, score), [-1], [-1 - post_nms_topn], [0], [-1])
    image = b.Gather(image, at)
    chosen = b.Gather(b.Concat(*boxes, axis=0), b.Gather(at, rows.by_image(b, image)))
    return chosen, rows.rows_of_images(b, image, b.Size(rois_num[0]))
