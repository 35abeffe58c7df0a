"""Non-maximum suppression. The state of each loop keeps its shape, as TensorRT demands."""

import math
from collections.abc import Callable

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.detections import Detections, Suppression, as_results
from opdiff.onnx_writer.lowerings.idioms import any_along, part
from opdiff.onnx_writer.lowerings.overlaps import has_area, measures, overlap
from opdiff.onnx_writer.lowerings.polygons import polygon_overlap
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.top_k import top_positions

_NO_LIMIT = 2**31 - 1
_POLYGON_SIDES = 8, 16, 24, 32
_MOST_BOXES_OF_TENSORRT = 5000
# Matrix NMS compares so many boxes at a time with the others of their class.
_BLOCK = 512


def _greedy(
    b: Builder,
    boxes: Value,
    valid: Value,
    threshold: float,
    offset: int,
    eta: float,
    limit: int,
    sides: int = 4,
) -> Value:
    """``survivors`` as a loop. A trip keeps each group's first box, and drops what it covers."""

    def upright(first: Value, _: Value) -> Value:
        each = measures(b, boxes, offset)
        return overlap(b, each, [b.GatherElements(x, first, axis=1) for x in each], offset)

    overlap_with = upright if sides == 4 else polygon_overlap(b, boxes, sides // 2)

    def step(_: Value, left: Value, kept: Value, allowed: Value, worst: Value) -> list[Value]:
        first = b.ArgMax(left.to("int32"), axis=1)
        is_first = b.Equal(b.arange(b.size(left, 1)), first)
        shared = overlap_with(first, left)
        if eta < 1:
            # A lowered threshold also applies to the boxes that were kept before.
            allowed = b.Where(allowed > 0.5, allowed * eta, allowed)
            worst = b.Max(worst, shared)
        stays = ~is_first & (shared <= allowed) & (worst <= allowed)
        return [left & stays, kept | (left & is_first), allowed, worst]

    shape = b.Shape(valid)
    kept, worst = b.full(shape, False, "bool"), b.full(shape, -math.inf, boxes.dtype)
    state = [valid, kept, b.constant(threshold, boxes.dtype), worst]
    trips = b.Min(b.Size(valid), limit)
    return b.loop(trips, state, step, lambda left, *_: ~any_along(b, left, []), [2, 2, 0, 2])[1]


def _standard(b: Builder, boxes: Value, valid: Value, threshold: float, limit: int) -> Value:
    """``survivors`` by NonMaxSuppression, as numbers that are negative for those."""
    # Ranks stand in for scores, since ONNX leaves the order of ties open. 0 takes no part.
    ranks = b.Unsqueeze(b.Where(valid, b.Range(b.size(valid, 1), 0, -1).to("float32"), 0), [1])
    # ONNX has y before x. This also tells OpenVINO the last size, which it must know.
    boxes = b.Gather(boxes, [1, 0, 3, 2], axis=2)
    found = b.NonMaxSuppression(boxes, ranks, [limit], [threshold], [0.5])
    marks = b.full(part(b, b.Shape(found), 0, 1), -1, "float32")
    return b.Flatten(b.ScatterND(ranks, found, marks))


def survivors(
    b: Builder,
    boxes: Value,
    valid: Value,
    threshold: float,
    *,
    offset: int = 0,
    eta: float = 1,
    limit: int = -1,
    sides: int = 4,
) -> Value:
    """Suppress within groups of boxes [groups, width, sides] that are sorted from the best down.

    Gives the mask of the survivors, at most limit a group.
    ``offset`` is 1 where a box includes its last pixel. Over 4 sides are a polygon's x and y.
    """
    limit = limit if limit >= 0 else _NO_LIMIT
    is_usual = boxes.dtype == "float32" and sides == 4
    if not (is_usual and 0 < threshold <= 1 and (eta >= 1 or threshold <= 0.5)):
        return _greedy(b, boxes, valid, threshold, offset, eta, limit, sides)
    # NonMaxSuppression differs from Paddle on boxes without area. With the offset, boxes less
    # than a pixel apart overlap for it, which can pass the threshold only if they are thin.
    suits = has_area(b, boxes, offset, offset / threshold)
    if b.has_quirk("suppresses_5000_boxes"):
        suits &= b.arange(b.size(valid, 1)) < _MOST_BOXES_OF_TENSORRT
    is_odd = any_along(b, valid & ~suits, [1], keepdims=True)
    grown = b.Add(boxes, [0, 0, offset, offset]) if offset else boxes
    kept = _standard(b, grown, valid & ~is_odd, threshold, limit)
    odd = b.Gather(b.NonZero(is_odd), 0)
    others = _greedy(b, b.Gather(boxes, odd), b.Gather(valid, odd), threshold, offset, eta, limit)
    return b.ScatterND(kept, b.Unsqueeze(odd, [1]), b.Where(others, -1.0, 0.0)) < 0


def _listed(b: Builder, boxes: Value, sides: int = 4) -> Value:
    if boxes.shape[-1] not in (sides, -1):
        raise DeclinedError(f"Its boxes have {boxes.shape[-1]} numbers.")
    return b.Flatten(boxes, axis=2)


def _by_image(b: Builder, scores: Value) -> Callable[[Value], Value]:
    """Where the classes of an image share its boxes."""
    first = b.Unsqueeze(b.arange(b.size(scores, 0)) * b.size(scores, 2), [1, 2])
    return lambda places: first + places


def _by_roi(b: Builder, scores: Value, rois_num: Value) -> tuple[Value, Callable[[Value], Value]]:
    """Scores [rois, classes] as [images, classes, rois of an image], and the way to their boxes."""
    counts, classes = b.Unsqueeze(rois_num.to("int64"), [1]), b.size(scores, 1)
    first, places = rows.starts(b, counts), b.arange(rows.largest(b, counts))
    padded = b.Pad(scores, [0, 0, 1, 0], -math.inf)
    table = b.Gather(padded, b.Where(places < counts, first + places, -1))
    start = b.Unsqueeze(first * classes + b.arange(classes), [2])
    return b.Transpose(table, perm=[0, 2, 1]), lambda at: b.Min(
        start + at * classes, b.Size(scores)
    )


@lowers("multiclass_nms3")
def multiclass_nms3(
    b: Builder,
    boxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Value, Value, Value]:
    """Scores are [images, classes, boxes], or [rois, classes] with a box for each score."""
    has_rois, offset = scores.rank == 2, int(not normalized)
    sides = boxes.shape[-1] if boxes.shape[-1] in _POLYGON_SIDES and not has_rois else 4
    boxes = _listed(b, boxes, sides)
    if not has_rois:
        locate = _by_image(b, scores)
    elif rois_num is None:
        raise rows.lod_declined()
    else:
        scores, locate = _by_roi(b, scores, rois_num)

    def rescore(boxes: Value, scores: Value, valid: Value) -> Value:
        kept = survivors(
            b,
            boxes,
            valid,
            nms_threshold,
            offset=offset,
            eta=nms_eta,
            limit=keep_top_k,
            sides=sides,
        )
        return b.Where(kept, scores, -math.inf)

    # Paddle compares scores in float32 whatever their type.
    kind = Suppression(boxes, locate, rescore, "float32", nms_top_k, keep_top_k)
    found = kind.best(b, scores, score_threshold, background_label)
    # Within a class, rois keep their order, and other boxes go from the best down.
    count = b.size(found.score, 1)
    within, span = (found.index_of_box, b.Size(boxes)) if has_rois else (b.arange(count), count)
    at = top_positions(
        b, found.label * span + within, b.sizes(count), largest=False, most=keep_top_k
    )
    found = Detections(*(b.GatherElements(x, at, axis=1) for x in found))
    return as_results(b, boxes, found, sides)


def _decay(b: Builder, boxes: Value, valid: Value, offset: int, sigma: float | None) -> Value:
    """The factor on each score, for groups of boxes that are sorted from the best down."""
    each, shape = measures(b, boxes, offset), b.Shape(valid)
    listed, width = rows.true_at(b, valid), b.size(valid, 1)
    count = b.Size(listed)
    block = b.Unsqueeze(b.arange(b.Min(count, _BLOCK)), [1])

    def step(trip: Value, worst: Value, least: Value) -> list[Value]:
        # The last block is filled up with its last box.
        at = b.Gather(listed, b.Min(trip * _BLOCK + block, count - 1))
        places = rows.flat(b, at)
        group, better = places / width, b.arange(width) < b.Mod(at, width)
        own = [b.Gather(rows.flat(b, x), at) for x in each]
        shared = overlap(b, own, [b.Gather(x, group) for x in each], offset)
        # Like Paddle's running extremes, these comparisons pass over NaN.
        most = b.reduce("Max", b.Where(better & (shared > 0), shared, 0), [1])
        worst = b.ScatterElements(worst, places, most)
        theirs = b.Gather(b.Reshape(worst, shape), group)
        if sigma is None:
            decay = (1 - shared) / (1 - theirs)
        else:
            decay = b.Exp((theirs * theirs - shared * shared) * sigma)
        decay = b.reduce("Min", b.Where(better & (decay < 1), decay, 1), [1])
        return [worst, b.ScatterElements(least, places, decay)]

    zeros = b.full(b.sizes(b.Size(valid)), 0, boxes.dtype)
    _, least = b.loop((count + (_BLOCK - 1)) / _BLOCK, [zeros, zeros], step, ranks=[1, 1])
    return b.Reshape(least, shape)


@lowers("matrix_nms")
def matrix_nms(
    b: Builder,
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Value, Value, Value]:
    """Equal scores keep their order here. Paddle's sort leaves them in no defined order."""
    boxes, sigma = _listed(b, boxes), gaussian_sigma if use_gaussian else None

    def rescore(boxes: Value, scores: Value, valid: Value) -> Value:
        scores *= _decay(b, boxes, valid, int(not normalized), sigma)
        return b.Where(valid & (scores > post_threshold), scores, -math.inf)

    kind = Suppression(boxes, _by_image(b, scores), rescore, scores.dtype, nms_top_k, keep_top_k)
    return as_results(b, boxes, kind.best(b, scores, score_threshold, background_label))


@lowers("nms")
def nms(b: Builder, boxes: Value, *, threshold: float) -> Value:
    if threshold < 0:
        raise DeclinedError("Its threshold is negative.")
    # Unlike the other kinds, this one always keeps a box without area.
    boxes = b.Unsqueeze(boxes, [0])
    valid = has_area(b, boxes)
    return rows.true_at(b, survivors(b, boxes, valid, threshold) | ~valid)
