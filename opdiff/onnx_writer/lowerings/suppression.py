"""Non-maximum suppression."""

import math

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.top_k import order

_NO_LIMIT = 2**31 - 1


def _area(b: Builder, box: list[Value], offset: int) -> Value:
    width, height = box[2] - box[0], box[3] - box[1]
    return b.Where((width < 0) | (height < 0), 0, (width + offset) * (height + offset))


def _overlap(b: Builder, one: list[Value], other: list[Value], offset: int) -> Value:
    """Paddle's intersection over union, which is NaN for two touching boxes without area."""
    apart, sides = [], []
    for low, high in (0, 2), (1, 3):
        apart.append((other[low] > one[high]) | (other[high] < one[low]))
        sides.append(b.Min(one[high], other[high]) - b.Max(one[low], other[low]) + offset)
    shared = sides[0] * sides[1]
    union = _area(b, one, offset) + _area(b, other, offset) - shared
    return b.Where(apart[0] | apart[1], 0, shared / union)


def _has_area(b: Builder, boxes: Value, offset: int = 0, least: float = 0) -> Value:
    """Whether both sides are longer than least, and the area is finite."""
    low, high = rows.halves(b, boxes)
    width, height = rows.columns(b, high - low + offset, 2)
    area = width * height
    return (width > least) & (height > least) & (area > 0) & (area < math.inf)


def _greedy(
    b: Builder, boxes: Value, valid: Value, threshold: float, offset: int, eta: float, limit: int
) -> Value:
    """``survivors`` as a loop. A trip keeps each group's first box, and drops what it covers."""
    width, boxes = b.size(valid, 1), b.Reshape(boxes, [-1, 4])

    def step(_: Value, left: Value, worst: Value, allowed: Value, kept: Value) -> list[Value]:
        group = left / width
        first = group > b.Slice(b.sizes(-1, group), [0], [-1])
        leaders = b.Compress(left, first, axis=0)
        leader = b.GatherElements(leaders, b.CumSum(first.to("int64"), 0) - 1)
        one, other = (rows.columns(b, b.Gather(boxes, at), 4) for at in (left, leader))
        overlap = _overlap(b, one, other, offset)
        if eta < 1:
            allowed = b.Where(allowed > 0.5, allowed * eta, allowed)
        # A lowered threshold also applies to the boxes that were kept before.
        stays = rows.true_at(b, ~first & (overlap <= allowed) & (worst <= allowed))
        left, worst = (b.GatherElements(v, stays) for v in (left, b.Max(worst, overlap)))
        return [left, worst, allowed, b.Concat(kept, leaders, axis=0)]

    left = rows.true_at(b, valid)
    worst = b.full(b.Shape(left), -math.inf, boxes.dtype)
    state = [left, worst, b.constant(threshold, boxes.dtype), rows.none_of(b, left)]
    trips = b.Min(b.Size(left), limit)
    return b.loop(trips, state, step, lambda left, *_: b.Size(left) < 1, ranks=[1, 1, 0, 1])[-1]


def survivors(
    b: Builder,
    boxes: Value,
    valid: Value,
    threshold: float,
    *,
    offset: int = 0,
    eta: float = 1,
    limit: int = -1,
) -> Value:
    """Suppress within groups of boxes [groups, width, 4] that are sorted from the best down.

    Gives the ascending positions of at most limit survivors a group, in the flattened ``valid``.
    ``offset`` is 1 where a box includes its last pixel.
    """
    limit, kept = limit if limit >= 0 else _NO_LIMIT, []
    if boxes.dtype == "float32" and 0 < threshold <= 1 and (eta >= 1 or threshold <= 0.5):
        # NonMaxSuppression differs from Paddle on boxes without area. With the offset, boxes less
        # than a pixel apart overlap for it, which can pass the threshold only if they are thin.
        odd = valid & ~_has_area(b, boxes, offset, offset / threshold)
        usual = b.Unsqueeze(rows.count_true(b, odd, 1) < 1, [1])
        width = b.size(valid, 1)
        # Ranks stand in for scores, since ONNX leaves the order of ties open. 0 takes no part.
        ranks = (valid & usual).to("float32") * (width - b.arange(width)).to("float32")
        grown = b.Add(boxes, [0, 0, offset, offset]) if offset else boxes
        grown = b.Reshape(grown, [0, 0, 4])  # OpenVINO must know the last size.
        found = b.NonMaxSuppression(grown, b.Unsqueeze(ranks, [1]), [limit], [threshold], [0.5])
        group, _, place = rows.columns(b, found, 3)
        kept, valid = [group * width + place], valid & ~usual
    places = b.sizes(*kept, _greedy(b, boxes, valid, threshold, offset, eta, limit))
    return b.Gather(places, order(b, places))


def _candidates(b: Builder, scores: Value, threshold: float, background: int) -> Value:
    """Which of the scores [images, classes, boxes] take part, as [images * classes, boxes]."""
    valid = scores > threshold
    if background >= 0:
        valid &= b.Unsqueeze(~b.Equal(b.arange(b.size(scores, 1)), background), [1])
    return b.Flatten(valid, axis=2)


def _best_of_images(b: Builder, image: Value, images: Value, score: Value, limit: int) -> Value:
    """The positions of each image's best rows, by image and then by falling score."""
    at = order(b, score, descending=True)
    at = b.Gather(at, rows.by_image(b, b.Gather(image, at)))
    if limit < 0:
        return at
    first = b.Gather(rows.starts(b, rows.rows_of_images(b, image, images)), b.Gather(image, at))
    return b.Gather(at, rows.true_at(b, b.arange(b.Size(at)) - first < limit))


def _detections(
    b: Builder, boxes: Value, index: Value, group: Value, score: Value, scores: Value
) -> tuple[Value, Value, Value]:
    """Rows of (class, score, box), their indices among all boxes, and each image's count."""
    images, classes = b.size(scores, 0), b.size(scores, 1)
    label = b.Mod(group, classes).to(score.dtype)
    parts = b.Unsqueeze(label, [1]), b.Unsqueeze(score, [1]), b.Gather(boxes, index)
    counts = rows.rows_of_images(b, group / classes, images)
    # Without any rows, OpenVINO would give no columns either.
    found = b.Reshape(b.Concat(*parts, axis=1), b.sizes(b.Size(index), 6))
    return found, b.Unsqueeze(index, [1]).to("int32"), counts


def _listed(b: Builder, boxes: Value) -> Value:
    if boxes.shape[-1] not in (4, -1):
        raise DeclinedError("Its boxes are polygons.")
    return b.Flatten(boxes, axis=2)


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
    boxes, by_roi = _listed(b, boxes), scores.rank == 2
    classes = b.size(scores, 1)
    if by_roi:
        if rois_num is None:
            raise rows.lod_declined()
        counts = b.Unsqueeze(rois_num.to("int64"), [1])
        first, places = rows.starts(b, counts), b.arange(rows.largest(b, counts))
        padded = b.Pad(scores, [0, 0, 1, 0], -math.inf)
        scores = b.Gather(padded, b.Where(places < counts, first + places, -1))
        scores = b.Transpose(scores, perm=[0, 2, 1])
    images, table = b.size(scores, 0), b.Flatten(scores, axis=2)
    valid = _candidates(b, scores, score_threshold, background_label)
    # Paddle compares scores in float32 whatever their type.
    at, valid = rows.best(b, table.to("float32"), valid, nms_top_k)
    groups = b.Unsqueeze(b.arange(images * classes), [1])
    if by_roi:
        roi = b.GatherElements(first, groups / classes) + at
        indices = b.Where(valid, roi * classes + b.Mod(groups, classes), 0)
    else:
        indices = groups / classes * b.size(scores, 2) + at
    ranked, offset = b.Gather(boxes, indices), int(not normalized)
    kept = survivors(b, ranked, valid, nms_threshold, offset=offset, eta=nms_eta, limit=keep_top_k)
    group, index = kept / b.Max(b.size(at, 1), 1), b.Gather(rows.flat(b, indices), kept)
    score = b.Gather(rows.flat(b, b.GatherElements(table, at, axis=1)), kept)
    chosen = _best_of_images(b, group / classes, images, score.to("float32"), keep_top_k)
    place = group * b.size(boxes, 0) + index if by_roi else kept
    chosen = b.Gather(chosen, order(b, b.Gather(place, chosen)))
    index, group, score = (b.Gather(column, chosen) for column in (index, group, score))
    return _detections(b, boxes, index, group, score, scores)


def _decay(b: Builder, boxes: Value, offset: int, sigma: float | None) -> Value:
    """The factor on each score, for boxes that are sorted from the best down."""
    box, place = rows.columns(b, boxes, 4), b.arange(b.size(boxes, 0), "int32")
    overlap = _overlap(b, box, [b.Unsqueeze(side, [1]) for side in box], offset)
    better = b.Unsqueeze(place, [1]) < place
    # Like Paddle's running extremes, these comparisons pass over NaN.
    worst = b.Unsqueeze(b.reduce("Max", b.Where(better & (overlap > 0), overlap, 0), [0]), [1])
    if sigma is None:
        decay = (1 - overlap) / (1 - worst)
    else:
        decay = b.Exp((worst * worst - overlap * overlap) * sigma)
    return b.reduce("Min", b.Where(better & (decay < 1), decay, 1), [0])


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
    boxes, table = _listed(b, boxes), b.Flatten(scores, axis=2)
    images, classes, width = rows.columns(b, b.Shape(scores), 3)
    valid = _candidates(b, scores, score_threshold, background_label)
    ranked, valid = rows.best(b, table, valid, nms_top_k)
    counts = rows.count_true(b, valid, 1)
    groups = rows.true_at(b, counts > 0)

    # One class at a time, so that no matrix is padded to the size of the largest.
    def step(trip: Value, *found: Value) -> list[Value]:
        group = b.Gather(groups, trip)
        at = b.Slice(b.Gather(ranked, group), [0], b.sizes(b.Gather(counts, group)))
        index, sigma = group / classes * width + at, gaussian_sigma if use_gaussian else None
        decay = _decay(b, b.Gather(boxes, index), int(not normalized), sigma)
        score = b.Gather(b.Gather(table, group), at) * decay
        stays, new = score > post_threshold, (index, b.Expand(group, b.Shape(at)), score)
        pairs = zip(found, new, strict=True)
        return [b.Concat(old, b.Compress(more, stays, axis=0), axis=0) for old, more in pairs]

    nothing = [rows.none_of(b, like) for like in (groups, groups, table)]
    index, group, score = b.loop(b.Size(groups), nothing, step, ranks=[1, 1, 1])
    chosen = _best_of_images(b, group / classes, images, score, keep_top_k)
    index, group, score = (b.Gather(column, chosen) for column in (index, group, score))
    return _detections(b, boxes, index, group, score, scores)


@lowers("nms")
def nms(b: Builder, boxes: Value, *, threshold: float) -> Value:
    if threshold < 0:
        raise DeclinedError("Its threshold is negative.")
    # Unlike the other kinds, this one always keeps a box without area.
    boxes = b.Unsqueeze(boxes, [0])
    valid = _has_area(b, boxes)
    kept = b.sizes(survivors(b, boxes, valid, threshold), rows.true_at(b, ~valid))
    return b.Gather(kept, order(b, kept))
