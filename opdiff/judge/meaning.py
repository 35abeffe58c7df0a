"""What a difference at an output means to whoever uses it. Shape and dtype say what it holds."""

from dataclasses import dataclass

import numpy as np

from opdiff.judge.measure import is_float, magnitude
from opdiff.judge.scales import MAP_CELLS, MAP_LEVELS, Kind
from opdiff.program.weights import Array

_BY_TOP_CLASS: dict[int, Kind] = {2: "classes", 3: "steps", 4: "pixels"}
# Two boxes match if they have one class, scores this close, and this much of their union in common.
_SCORE_SLACK, _OVERLAP = 0.01, 0.9
# In reduced precision a box counts from this score on, and its score may move this far.
_CONFIDENT, _REDUCED_SCORE_SLACK = 0.3, 0.05
_SHORTEST_IMAGE_SIDE, _FEW_PIXELS = 8, 32


@dataclass(frozen=True)
class Meaning:
    """Of ``total`` things in Paddle's result, ``changed`` differ in ONNX's or are missing there.

    ``extra`` boxes are in ONNX's alone, and ``moved`` ones match from another row.
    """

    kind: Kind
    total: int
    changed: int
    extra: int = 0
    moved: int = 0

    @property
    def share(self) -> float:
        return (self.changed + self.extra) / max(self.total, 1)


def _corners(array: Array) -> int | None:
    """The column at which a box begins, in rows of [class, score, box], [box, score] or [box]."""
    if array.ndim not in (2, 3) or array.shape[-1] not in (4, 5, 6) or not is_float(array):
        return None
    rows, start = array.reshape(-1, array.shape[-1]), 2 * (array.shape[-1] == 6)
    if start:
        return start if np.array_equal(rows[:, 0], np.rint(rows[:, 0])) else None
    ordered = (rows[:, 2:4] >= rows[:, :2]).all(axis=1)
    # A few rows of class scores may be in this order by chance, but are not as large as pixels.
    telling = len(rows) >= 8 or (len(rows) and rows.min() >= 0 and rows.max() > _FEW_PIXELS)
    return start if telling and ordered.mean() > 0.95 else None


def _same_box(ours: Array, theirs: Array, start: int, slack: float) -> Array:
    """For rows that broadcast against each other."""
    (a, b), rest = (x[..., start : start + 4] for x in (ours, theirs)), slice(start + 4, None)
    common = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0)
    areas = [(x[..., 2:] - x[..., :2]).clip(0).prod(axis=-1) for x in (a, b)]
    overlap = common.prod(axis=-1)
    placed = overlap > _OVERLAP * (areas[0] + areas[1] - overlap)
    placed |= np.isclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=True).all(axis=-1)
    a, b = (np.concatenate([x[..., :start], x[..., rest]], axis=-1) for x in (ours, theirs))
    return np.asarray(placed & np.isclose(a, b, 0, slack, equal_nan=True).all(axis=-1))


def _match_boxes(expected: Array, got: Array, start: int, slack: float = _SCORE_SLACK) -> Meaning:
    """Each box matches once, and only within its own image where the images have an axis."""
    matched = moved = 0
    for ours, theirs in zip(*(x if x.ndim == 3 else [x] for x in (expected, got)), strict=False):
        shared = min(len(ours), len(theirs))
        in_place = np.flatnonzero(_same_box(ours[:shared], theirs[:shared], start, slack))
        matched, left = matched + len(in_place), np.delete(theirs, in_place, axis=0)
        for box in np.delete(ours, in_place, axis=0):
            if (found := np.flatnonzero(_same_box(box, left, start, slack))).size:
                left, moved = np.delete(left, found[0], axis=0), moved + 1
    ours_count, theirs_count = (int(np.prod(x.shape[:-1])) for x in (expected, got))
    matched += moved
    return Meaning("boxes", ours_count, ours_count - matched, theirs_count - matched, moved)


def _box_start(expected: Array, got: Array) -> int | None:
    alike = (got.ndim, got.shape[-1:]) == (expected.ndim, expected.shape[-1:])
    return _corners(expected) if alike else None


def confident_boxes(expected: Array, got: Array) -> Meaning | None:
    """How each side's confident boxes fare among all of the other's. None if these are no boxes.

    Boxes of low scores come and go with any noise. Where all are low, half the best will do.
    """
    if (start := _box_start(expected, got)) is None or expected.shape[:-2] != got.shape[:-2]:
        return None
    total = missing = extra = 0
    for ours, theirs in zip(*(x if x.ndim == 3 else [x] for x in (expected, got)), strict=True):
        sure = [ours, theirs]
        column = {5: 4, 6: 1}.get(ours.shape[1])
        if column and (np.abs(ours[:, column] - 0.5) <= 0.5).all():
            lowest = min(_CONFIDENT, ours[:, column].max() / 2) if len(ours) else _CONFIDENT
            sure = [x[(x[:, column] >= lowest) & (x[:, column] != 0)] for x in sure]
        total += len(sure[0])
        missing += _match_boxes(sure[0], theirs, start, _REDUCED_SCORE_SLACK).changed
        extra += _match_boxes(sure[1], ours, start, _REDUCED_SCORE_SLACK).changed
    return Meaning("boxes", total, missing, extra)


def _channel_axis(shape: tuple[int, ...]) -> int:
    return 3 if shape[3] < min(shape[1:3]) else 1


def class_axis(shape: tuple[int, ...]) -> tuple[Kind, int] | None:
    """What a top class would be chosen for in a tensor of this shape, and along which axis."""
    axis = _channel_axis(shape) if len(shape) == 4 else -1
    has_classes = len(shape) in _BY_TOP_CLASS and shape[axis] > 1
    return (_BY_TOP_CLASS[len(shape)], axis) if has_classes else None


def _decisions(expected: Array, got: Array) -> tuple[Kind, Array] | None:
    """What is decided from the tensor, and where the two sides decide otherwise."""
    shape = expected.shape
    if not is_float(expected):
        return "labels", expected != got
    if expected.dtype.kind == "c" or not expected.size:
        return None
    lost = np.isnan(expected) != np.isnan(got)
    if classes := class_axis(shape):
        kind, axis = classes
        return kind, (expected.argmax(axis) != got.argmax(axis)) | lost.any(axis)
    if len(shape) == 4 and expected.min() >= 0 and expected.max() <= 1:
        return "mask", ((expected > 0.5) != (got > 0.5)) | lost
    return None


def meaning(expected: Array, got: Array) -> Meaning:
    with np.errstate(all="ignore"):
        if (start := _box_start(expected, got)) is not None:
            return _match_boxes(expected.astype(np.float64), got.astype(np.float64), start)
        if expected.shape != got.shape:
            return Meaning("shape", 1, 1)
        if (found := _decisions(expected, got)) is None:
            return Meaning("values", expected.size, 0)
    return Meaning(found[0], found[1].size, int(np.count_nonzero(found[1])))


def difference_map(expected: Array, got: Array) -> str | None:
    """Where an image-shaped output differs, in the image that differs most.

    Rows of digits, a space between them. A digit is its cell's largest difference, from 0 for next
    to none up to MAP_LEVELS for the largest of all.
    """
    is_planar = expected.ndim == 4 or (expected.ndim == 3 and not is_float(expected))
    if not is_planar or expected.shape != got.shape or not expected.size:
        return None
    with np.errstate(all="ignore"):
        gaps = np.abs(expected - got) if is_float(expected) else expected != got
        gaps = np.nan_to_num(gaps.astype(np.float32), nan=0, posinf=0)
        gaps[np.isfinite(expected) != np.isfinite(got)] = max(magnitude(gaps), 1)
    if gaps.ndim == 4:
        gaps = gaps.max(axis=_channel_axis(gaps.shape))
    plane = gaps[gaps.reshape(len(gaps), -1).sum(axis=1).argmax()]
    if min(plane.shape) < _SHORTEST_IMAGE_SIDE or not plane.any():
        return None
    cell = -(-max(plane.shape) // MAP_CELLS)
    for axis in (0, 1):
        plane = np.maximum.reduceat(plane, np.arange(0, plane.shape[axis], cell), axis)
    levels = np.rint(plane / plane.max() * MAP_LEVELS).astype(int)
    return " ".join("".join(map(str, row)) for row in levels)


def sentence(found: Meaning) -> str:
    """Nothing for plain values and for a wrong shape, of which the difference itself says all."""
    same = f"{found.total - found.changed:,} of {found.total:,}"
    percent = 100 * found.changed / max(found.total, 1)
    changed = f"{found.changed:,} of {found.total:,} ({percent:.3g}%)"
    if found.kind == "boxes":
        order = f", {found.moved:,} of them in another row" if found.moved else ""
        return f"{same} boxes match{order}; {found.changed:,} missing, {found.extra:,} extra"
    return {
        "classes": f"the top class agrees on {same} rows",
        "steps": f"the top class agrees at {same} positions",
        "pixels": f"the top class changed at {changed} pixels",
        "mask": f"{changed} pixels crossed 0.5",
        "labels": f"{changed} labels changed",
    }.get(found.kind, "")
