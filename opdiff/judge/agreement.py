"""Judge a file of reduced precision: by the task's answers where an output has any, else by values.

Each sample gives a tally for each output, and the tallies of all samples give the agreement.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from opdiff.judge import meaning, rules
from opdiff.judge.measure import is_float, measure
from opdiff.judge.scales import Kind
from opdiff.judge.shares import differing_elements
from opdiff.program.weights import Array

Counted = Kind | Literal["lines"]
# The count of Paddle's finite floats, their sum, the sum of their squares, and that of the errors'.
Sums = tuple[float, float, float, float]
_NO_SUMS: Sums = (0, 0, 0, 0)
# Below these, runtimes differ in a softmax and in a sigmoid.
_LEAST_PROBABILITY, _LEAST_SCORE = 1e-20, 1e-6
# Fewer answers than this cannot stand for an output's values.
_ENOUGH_ANSWERS = 20
# The error's root mean square may be this share of the standard deviation of Paddle's values.
_NOISE_BESIDE_ANSWERS, _NOISE = 0.15, 0.05
_PHRASES: dict[Counted, str] = {
    "classes": "top classes agree",
    "steps": "positions that are not blank have the same top class",
    "lines": "lines are read alike",
    "pixels": "pixels that are not background have the same top class",
    "mask": "elements that are not background are on the same side of 0.5",
    "labels": "labels that are not background agree",
    "boxes": "confident boxes match",
    "values": "values agree",
}


@dataclass(frozen=True)
class Demands:
    """These shares of an output's answers may change, and of its values be beyond the tolerance.

    The count of changed answers is first raised by a ``margin`` of so many standard deviations.
    """

    answers: float
    values: float
    margin: float = 0


FLOAT16, INT8 = Demands(answers=0.01, values=0), Demands(answers=0.05, values=0.05, margin=2)


@dataclass(frozen=True)
class Tally:
    """One output on one sample. ``counts`` has the total and the changed of each thing counted.

    If ``certain``, the values show that they are there to give answers of this ``kind``. Logits
    cannot be told from features, so they are not. ``extremes`` are Paddle's lowest and highest
    answer. Of probabilities, ``logits`` has the sums of what they were made from.
    """

    kind: Kind = "values"
    certain: bool = False
    counts: dict[Counted, tuple[int, int]] = field(default_factory=dict)
    extremes: tuple[float, ...] = ()
    sums: Sums = _NO_SUMS
    logits: Sums = _NO_SUMS
    problem: str = ""
    finite: bool = True


def _lines(steps: Array) -> list[list[int]]:
    """As CTC decodes them: without repeats, and without the blank class 0."""
    return [[label for label, _ in itertools.groupby(row) if label] for row in steps.tolist()]


def _count_answers(kind: Kind, ours: Array, theirs: Array) -> dict[Counted, tuple[int, int]]:
    """In a map or a sequence, the commonest answer is background, and agreeing on it is nothing."""
    changed = ours != theirs
    if ours.size == len(ours):
        return {kind: (ours.size, int(changed.sum()))}
    answers, times = np.unique(ours, return_counts=True)
    background = answers[times.argmax()]
    counts: dict[Counted, tuple[int, int]] = {
        kind: (int((changed | (ours != background)).sum()), int(changed.sum()))
    }
    if kind == "steps" and background == 0:
        alike = [a == b for a, b in zip(_lines(ours), _lines(theirs), strict=True) if a or b]
        counts["lines"] = len(alike), alike.count(False)
    return counts


def _answers(expected: Array, got: Array) -> tuple[Kind, bool, Array, Array] | None:
    """The kind of answers, whether that is certain, and each side's."""
    if not expected.ndim or not expected.size or expected.dtype.kind == "c":
        return None
    if not is_float(expected):
        # Numbers that hardly repeat are ranks or indices.
        row = expected[0] if expected.ndim > 1 else expected
        return ("labels", True, expected, got) if 2 * len(np.unique(row)) <= row.size else None
    classes, unit = meaning.class_axis(expected.shape), expected.min() >= 0 and expected.max() <= 1
    certain = bool(classes and unit and np.allclose(expected.sum(classes[1]), 1, 0, 1e-3))
    # Unlike a picture, a map of scores has most of its values near 0 or 1.
    if unit and not certain and np.mean(np.abs(expected - 0.5) > 0.4) > 0.8:
        return "mask", True, expected > 0.5, got > 0.5
    if classes is None:
        return None
    return classes[0], certain, expected.argmax(classes[1]), got.argmax(classes[1])


def _sums(expected: Array, got: Array) -> Sums:
    finite = np.isfinite(expected)
    ours = expected[finite].astype(np.float64)
    error = got[finite] - ours
    return ours.size, float(ours.sum()), float(ours @ ours), float(error @ error)


def _logits(kind: Kind, x: Array) -> Array:
    """Unlike probabilities, these show an error even where the model is sure."""
    if kind != "mask":
        return np.asarray(np.log(x.astype(np.float64).clip(_LEAST_PROBABILITY)))
    scores = x.astype(np.float64).clip(_LEAST_SCORE, 1 - _LEAST_SCORE)
    return np.asarray(np.log(scores / (1 - scores)))


def tally(expected: Array, got: Array, tolerance: float) -> Tally:
    difference, boxes = measure(expected, got), meaning.confident_boxes(expected, got)
    if difference.issue in ("nonfinite", "dtype") or (difference.issue == "shape" and not boxes):
        return Tally(problem=rules.describe(difference), finite=difference.issue != "nonfinite")
    beyond = round(differing_elements(expected, got, tolerance) * expected.size)
    counts: dict[Counted, tuple[int, int]] = {"values": (expected.size, beyond)}
    if boxes:
        counts["boxes"] = boxes.total + boxes.extra, boxes.changed + boxes.extra
        return Tally("boxes", True, counts, (0, boxes.total))
    kind, certain, ours, theirs = _answers(expected, got) or ("values", False, expected, got)
    if kind != "values":
        counts |= _count_answers(kind, ours, theirs)
    extremes = (float(ours.min()), float(ours.max())) if ours.size else ()
    if not is_float(expected):
        return Tally(kind, certain, counts, extremes)
    logits = _sums(_logits(kind, expected), _logits(kind, got)) if certain else _NO_SUMS
    return Tally(kind, certain, counts, extremes, _sums(expected, got), logits)


def tallies(pairs: Mapping[str, tuple[Array, Array]], tolerance: float) -> dict[str, Tally]:
    """An output that only counts the rows of a table of boxes says nothing of its own."""
    with np.errstate(all="ignore"):
        found = {name: tally(*pair, tolerance) for name, pair in pairs.items()}
    rows = [[len(x) for x in pairs[name]] for name, t in found.items() if t.kind == "boxes"]
    for name, pair in pairs.items():
        if pair[0].ndim == 1 and not is_float(pair[0]) and [x.sum() for x in pair] in rows:
            found[name] = Tally()
    return found


@dataclass(frozen=True)
class Score:
    """One measure of an output over all samples. A ``loss`` over 1 is more than is allowed.

    It has a ``share`` that agrees if it counts answers or values.
    """

    text: str
    loss: float
    share: float | None = None


@dataclass(frozen=True)
class Agreement:
    """``idle`` outputs give no evidence. With ``values_hold``, no value is beyond the tolerance."""

    scores: tuple[Score, ...] = ()
    idle: tuple[str, ...] = ()
    values_hold: bool = False

    @property
    def loss(self) -> float:
        return max((score.loss for score in self.scores), default=0)

    @property
    def problem(self) -> str:
        return max(self.scores, key=lambda score: score.loss).text

    @property
    def share(self) -> float | None:
        """The lowest share that agrees, of any answers or values."""
        return min((s.share for s in self.scores if s.share is not None), default=None)


def _counted(
    name: str, found: Sequence[Tally], what: Counted, allowed: float, margin: float = 0
) -> Iterator[Score]:
    total, changed = (sum(t.counts.get(what, (0, 0))[k] for t in found) for k in (0, 1))
    if total:
        feared = changed + margin * math.sqrt(changed)
        loss = feared / total / allowed if allowed else math.inf if changed else 0
        text = f"at {name}, {total - changed:,} of {total:,} {_PHRASES[what]}"
        if loss > 1 and changed <= allowed * total:
            text += f", too few to expect {1 - allowed:.0%} on other inputs"
        yield Score(text, loss, 1 - changed / total)


def _noise(name: str, sums: Sequence[Sums], of: str, allowed: float) -> list[Score]:
    """Nothing if Paddle's values are all the same."""
    count, total, squares, errors = map(sum, zip(*sums, strict=True))
    if (spread := squares - total**2 / max(count, 1)) <= 1e-12 * squares:
        return []
    noise = math.sqrt(errors / spread)
    text = f"at {name}, the error of the {of} is {noise:.1%} of their standard deviation"
    return [Score(text, noise / allowed)]


def _judge_output(name: str, found: Sequence[Tally], demands: Demands, own: int) -> Agreement:
    if problem := next((t.problem for t in found if t.problem), None):
        return Agreement((Score(f"at {name}, {problem}", math.inf),))
    # Variations are close to noise, where scores are nearly equal. They count through their errors.
    answering = found[:own] if any(t.sums != _NO_SUMS for t in found) else found
    kinds = [(t.kind, t.certain) for t in answering]
    kind, certain = max(kinds, key=kinds.count)
    answering = [t for t in answering if t.kind == kind and t.counts]
    varies = len({value for t in answering for value in t.extremes}) > 1
    enough = sum(t.counts[kind][0] for t in answering) >= _ENOUGH_ANSWERS
    values, scores = list(_counted(name, found, "values", demands.values)), list[Score]()
    values_hold = not any(score.loss for score in values)
    if kind != "values" and (certain or enough):
        scores += _counted(name, answering, kind, demands.answers, demands.margin)
        # Lines are only told. One doubtful space changes a whole line, at any precision.
        scores += (Score(lines.text, 0) for lines in _counted(name, answering, "lines", 1))
    if values_hold and not demands.values:
        # With every value in place, an answer changes only where two are nearly equal.
        scores = [replace(score, loss=0) for score in scores]
    scores += [] if certain and scores else values
    allowed = _NOISE_BESIDE_ANSWERS if certain else _NOISE
    scores += (noise := _noise(name, [t.sums for t in found], "values", allowed))
    if certain and not (varies and enough):
        scores += (noise := _noise(name, [t.logits for t in found], "logits", _NOISE))
    if not (varies or noise):
        return Agreement(tuple(score for score in scores if score.loss > 1), (name,), values_hold)
    return Agreement(tuple(scores), (), values_hold)


def agreement(samples: Sequence[Mapping[str, Tally]], demands: Demands, own: int) -> Agreement:
    """The first ``own`` samples are the user's or generated, and the rest are variations."""
    each = [_judge_output(name, [s[name] for s in samples], demands, own) for name in samples[0]]
    return Agreement(
        tuple(score for one in each for score in one.scores),
        tuple(name for one in each for name in one.idle),
        all(one.values_hold for one in each),
    )
