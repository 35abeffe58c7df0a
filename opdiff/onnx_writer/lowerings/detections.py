"""What the kinds of NMS share: rank each class's boxes, and keep the best of each image."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import END, any_along, part
from opdiff.onnx_writer.lowerings.top_k import top_positions
from opdiff.targets import forms

# The first try takes in so many candidates for each result, and each later one so many times more.
_FIRST_SHARE, _GROWTH = 2, 4


class Detections(NamedTuple):
    """Each is [images, results], from the best down. Scores of minus infinity are padding."""

    score: Value
    label: Value
    index_of_box: Value


@dataclass(frozen=True)
class Suppression:
    """One kind of NMS, on a list of ``boxes``. A negative limit is none.

    ``locate`` turns places [images, classes, width] among the scores into indices of boxes.
    ``rescore(boxes, scores, valid)`` gets a row for each image and class, sorted from the best
    down, and gives new scores: minus infinity for what it drops. A box's new score must depend on
    no later box, and not be over its old one. Scores are compared in the dtype ``compared_in``.
    """

    boxes: Value
    locate: Callable[[Value], Value]
    rescore: Callable[[Value, Value, Value], Value]
    compared_in: str
    class_limit: int
    image_limit: int

    def best(self, b: Builder, scores: Value, threshold: float, background: int) -> Detections:
        """Of scores [images, classes, boxes]."""
        valid = scores > (threshold if self.image_limit and self.class_limit else math.inf)
        if background >= 0:
            valid &= b.Unsqueeze(~b.Equal(b.arange(b.size(scores, 1)), background), [1])
        # With one more place, no row is empty, and each image has a score that takes no part.
        scores = b.Pad(b.Where(valid, scores, -math.inf), [0, 0, 0, 0, 0, 1], -math.inf)
        boxes = b.Pad(self.boxes, [0, 0, 1, 0])
        if self.image_limit > 0 and threshold >= 0 and not b.lacks(forms.FILTER_IN_LOOP):
            return self._from_few(b, boxes, scores)
        return self._above(b, boxes, scores, b.constant(-math.inf, self.compared_in), False)

    def _above(
        self, b: Builder, boxes: Value, scores: Value, floor: Value, has_rows: bool
    ) -> Detections:
        """The best of those candidates whose scores are over the floor."""
        keys = scores.to(self.compared_in)
        counts = b.reduce("Sum", (keys > floor).to("int32"), [2])
        most = b.reduce("Max", counts) if has_rows else rows.largest(b, counts)
        width = b.sizes(b.Clip(most, 1, self.class_limit if self.class_limit > 0 else None))
        at = top_positions(b, keys, width, most=self.class_limit, has_rows=has_rows)
        indices, ranked = self.locate(at), b.GatherElements(scores, at, axis=2)
        valid = ranked.to(self.compared_in) > floor
        listed, ranked, valid = (b.Flatten(x, axis=2) for x in (indices, ranked, valid))
        rescored = self.rescore(b.Gather(boxes, listed), ranked, valid)
        indices = b.Flatten(indices)
        rescored = b.Reshape(rescored, b.Shape(indices))
        if self.image_limit < 0:
            count = b.sizes(b.size(indices, 1))
        else:
            count, pads = b.constant([self.image_limit or 1]), [0, 0, 0, self.image_limit]
            rescored, indices = b.Pad(rescored, pads, -math.inf), b.Pad(indices, pads)
        at = top_positions(b, rescored.to(self.compared_in), count, has_rows=has_rows)
        score, index = (b.GatherElements(x, at, axis=1) for x in (rescored, indices))
        return Detections(score, at / width, index)

    def _from_few(self, b: Builder, boxes: Value, scores: Value) -> Detections:
        """Most candidates are too low to be kept, so this starts from each image's highest.

        It takes in more until every result is over the scores that it has left out.
        """
        keys = b.Flatten(scores.to(self.compared_in))
        images, total = rows.columns(b, b.Shape(keys), 2)

        def attempt(_: Value, count: Value, *__: Value) -> list[Value]:
            highest, _ = b.node("TopK", keys, b.sizes(b.Min(count, total)), results=2)
            floor = part(b, highest, -1, END, 1)
            found = self._above(b, boxes, scores, b.Unsqueeze(floor, [2]), True)
            last = part(b, found.score, -1, END, 1).to(self.compared_in)
            is_open = any_along(b, (last <= floor) & (floor > -math.inf), []) & (count < total)
            return [count * _GROWTH, is_open, *found]

        shape = b.sizes(images, self.image_limit)
        blank = [b.full(shape, 0, dtype) for dtype in (scores.dtype, "int64", "int64")]
        state = [b.constant(_FIRST_SHARE * self.image_limit), b.constant(True), *blank]
        # The number of trips is no limit, but leaves the loop out if there are no images.
        made = b.loop(b.Size(keys), state, attempt, lambda _, more, *__: ~more, [0, 0, 2, 2, 2])
        return Detections(*made[2:])


def as_results(
    b: Builder, boxes: Value, found: Detections, sides: int = 4
) -> tuple[Value, Value, Value]:
    """Rows of (class, score, box), their indices among all boxes, and each image's count."""
    valid = found.score > -math.inf
    at = b.Unsqueeze(rows.true_at(b, valid), [1])
    score, label, index = (b.Gather(rows.flat(b, column), at) for column in found)
    parts = label.to(score.dtype), score, b.Gather(boxes, rows.flat(b, index))
    # Without any rows, OpenVINO would give no columns either.
    table = b.Reshape(b.Concat(*parts, axis=1), b.sizes(b.Size(index), 2 + sides))
    return table, index.to("int32"), b.reduce("Sum", valid.to("int32"), [1])
