"""How much two upright boxes overlap. ``offset`` is 1 where a box includes its last pixel."""

import math

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, Value


def measures(b: Builder, boxes: Value, offset: int) -> list[Value]:
    """What ``overlap`` needs of each box: its four sides and its area."""
    sides = rows.columns(b, boxes, 4)
    width, height = sides[2] - sides[0], sides[3] - sides[1]
    area = (width + offset) * (height + offset) if offset else width * height
    return [*sides, b.Where((width < 0) | (height < 0), 0, area)]


def overlap(b: Builder, one: list[Value], other: list[Value], offset: int) -> Value:
    """Paddle's intersection over union, which is NaN for two touching boxes without area."""
    apart, sides = [], []
    for low, high in (0, 2), (1, 3):
        apart.append((other[low] > one[high]) | (other[high] < one[low]))
        side = b.Min(one[high], other[high]) - b.Max(one[low], other[low])
        sides.append(side + offset if offset else side)
    shared = sides[0] * sides[1]
    return b.Where(apart[0] | apart[1], 0, shared / (one[4] + other[4] - shared))


def has_area(b: Builder, boxes: Value, offset: int = 0, least: float = 0) -> Value:
    """Whether both sides are longer than least, and the area is finite."""
    low, high = rows.halves(b, boxes)
    width, height = rows.columns(b, high - low + offset if offset else high - low, 2)
    area = width * height
    return (b.Min(width, height) > least) & (area > 0) & (area < math.inf)
