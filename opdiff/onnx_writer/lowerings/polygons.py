"""How much two polygons overlap. They may be concave, and their edges may cross each other.

Each edge is cut where others of its polygon cross it, so that every piece bounds the polygon either
from above (sign 1) or from below (sign -1). The area that two polygons share is then minus half the
sum, over all pairs of their pieces, of both signs times the area between the two pieces.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import END, part, reshaped
from opdiff.onnx_writer.lowerings.top_k import top_positions
from opdiff.targets import forms


class _Lines(NamedTuple):
    """Straight lines that go from x = left to x = right."""

    left: Value
    right: Value
    y_at_left: Value
    slope: Value

    def y_at(self, x: Value) -> Value:
        return self.y_at_left + (x - self.left) * self.slope


def _cuts(b: Builder, x: Value, y: Value, dx: Value, dy: Value) -> Value:
    """For edges [polygons, corners], the shares of their length at which their pieces end."""

    def own(v: Value) -> Value:
        return b.Unsqueeze(v, [2])

    def other(v: Value) -> Value:
        return b.Unsqueeze(v, [1])

    to_x, to_y = other(x) - own(x), other(y) - own(y)
    turn = own(dx) * other(dy) - own(dy) * other(dx)
    share = (to_x * other(dy) - to_y * other(dx)) / turn
    theirs = (to_x * own(dy) - to_y * own(dx)) / turn
    crosses = (share > 0) & (share < 1) & (theirs >= 0) & (theirs <= 1)
    share, count = b.Where(crosses, share, 1), rows.largest(b, rows.count_true(b, crosses, 2)) + 1
    at = top_positions(b, share, b.sizes(count), largest=False)
    return b.Pad(b.GatherElements(share, at, axis=2), [0, 0, 1, 0, 0, 0])


def _pieces(b: Builder, x: Value, y: Value, following: list[int]) -> tuple[_Lines, Value]:
    """The pieces [polygons, pieces] of all edges, and their signs."""
    next_x, next_y = (b.Gather(v, following, axis=1) for v in (x, y))
    dx, dy = next_x - x, next_y - y
    slope = b.Where(b.Abs(dx) > 0, dy / dx, 0)
    edges = _Lines(b.Min(x, next_x), b.Max(x, next_x), b.Where(dx > 0, y, next_y), slope)
    own = _Lines(*(b.Unsqueeze(v, [2]) for v in edges))
    cuts = _cuts(b, x, y, dx, dy)
    ends = b.Unsqueeze(x, [2]) * (1 - cuts) + b.Unsqueeze(next_x, [2]) * cuts
    ends = b.Min(b.Max(ends, own.left), own.right)
    first, last = part(b, ends, 0, -1, 2), part(b, ends, 1, END, 2)
    left, right, middle = b.Min(first, last), b.Max(first, last), (first + last) / 2
    # A piece bounds from above if an even number of edges pass over it. Later ones win ties.
    others, at = _Lines(*(b.Unsqueeze(v, [1, 2]) for v in edges)), b.Unsqueeze(middle, [3])
    gap = others.y_at(at) - b.Unsqueeze(own.y_at(middle), [3])
    is_later = ~np.tri(len(following), dtype=bool)[:, None]
    over = (others.left <= at) & (at < others.right) & ((gap > 0) | (b.Equal(gap, 0) & is_later))
    sign = (1 - 2 * b.Mod(rows.count_true(b, over, 3), 2)).to(x.dtype)
    pieces = left, right, own.y_at(left), b.Expand(own.slope, b.Shape(left))
    return _Lines(*map(b.Flatten, pieces)), b.Flatten(sign)


def _shared_area(b: Builder, pieces: _Lines, sign: Value, first: Value, second: Value) -> Value:
    """For pairs of polygons, given by their indices."""
    (*one, own_sign), (*other, other_sign) = (
        [b.Unsqueeze(b.Gather(v, at), [axis]) for v in (*pieces, sign)]
        for at, axis in ((first, 2), (second, 1))
    )
    upper, lower = _Lines(*one), _Lines(*other)
    left, right = b.Max(upper.left, lower.left), b.Min(upper.right, lower.right)
    start, end = (upper.y_at(x) - lower.y_at(x) for x in (left, right))
    height = b.Abs(start) + b.Abs(end)
    # Between two pieces that cross lie two triangles, and otherwise a trapezium.
    height = b.Where(start * end < 0, (start * start + end * end) / height, height)
    between = b.Where(left < right, (right - left) * height / 4, 0)
    shared = -b.reduce("Sum", between * own_sign * other_sign, [1, 2])
    rounding = 4 * float(np.finfo(sign.dtype).eps) * b.reduce("Sum", between, [1, 2])
    return b.Where(shared > rounding, shared, 0)


def polygon_overlap(b: Builder, boxes: Value, corners: int) -> Callable[[Value, Value], Value]:
    """For polygons [groups, width, 2 * corners], a function that gives intersection over union.

    It takes the place [groups, 1] of one polygon in each group, and a mask of the others to compare
    with it. As in Paddle, a polygon's own area is the shoelace formula's, even if its edges cross.
    """
    listed, shape = b.Flatten(boxes, axis=2), part(b, b.Shape(boxes), 0, 2)
    x, y = (b.Gather(listed, list(range(k, 2 * corners, 2)), axis=1) for k in range(2))
    following = [*range(1, corners), 0]
    twice = x * b.Gather(y, following, axis=1) - y * b.Gather(x, following, axis=1)
    area = b.Abs(b.reduce("Sum", twice, [1])) / 2
    pieces, sign = _pieces(b, x, y, following)
    bounds = [[reshaped(b, b.reduce(k, v, [1]), shape) for k in ("Min", "Max")] for v in (x, y)]
    width = b.size(boxes, 1)

    def with_one(place: Value, wanted: Value) -> Value:
        for low, high in bounds:
            its_low, its_high = (b.GatherElements(v, place, axis=1) for v in (low, high))
            wanted &= (low < its_high) & (its_low < high)
        at = b.arange(b.Size(wanted)) if b.lacks(forms.FILTER_IN_LOOP) else rows.true_at(b, wanted)
        group = at / width
        its = group * width + b.Gather(rows.flat(b, place), group)
        shared = _shared_area(b, pieces, sign, at, its)
        own, other = b.Gather(area, at), b.Gather(area, its)
        ratio = b.Where((b.Min(own, other) > 0) & (shared > 0), shared / (own + other - shared), 0)
        return b.Reshape(b.ScatterElements(b.full(b.Shape(area), 0, x.dtype), at, ratio), shape)

    return with_one
