"""Test whether two sets of draws of a tensor come from one distribution.

Each draw is reduced to numbers: its elements, and summaries such as its mean. At every threshold of
every number, the draws below it must split between the two sets as chance allows. That is Fisher's
exact test, so it assumes nothing about the distribution.
"""

import math
from collections.abc import Iterator

import numpy as np

from opdiff.judge.measure import is_float, magnitude
from opdiff.program.weights import Array

# Two sets from one distribution are told apart with at most this probability.
FALSE_ALARM = 1e-6
# Values this far below the largest count as zero.
_NEGLIGIBLE = 1e-7


def _levels(columns: Array, relative: float = 0, absolute: float = 0) -> Array:
    """Number the values of each row from 0 upwards. Nearly equal values share a number."""
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, 1)
    rises = np.diff(ordered, axis=1) > relative * np.abs(ordered[:, 1:]) + absolute
    levels = np.zeros(columns.shape, np.int64)
    np.put_along_axis(levels, order[:, 1:], rises.cumsum(1), 1)
    return levels


def _counts(levels: Array, width: int) -> Array:
    """How often each level occurs in each row."""
    cells = levels + width * np.arange(len(levels))[:, None]
    return np.bincount(cells.ravel(), minlength=width * len(levels)).reshape(-1, width)


def _log_chance(levels: Array) -> float:
    """A bound on the chance that the two halves of some row differ this much, as a logarithm."""
    total = levels.shape[1]
    first, second = (_counts(half, total) for half in np.split(levels, 2, axis=1))
    present = first + second > 0
    a, b = first.cumsum(1)[present], second.cumsum(1)[present]
    factorials = np.concatenate([[0], np.log(np.arange(1, total + 1)).cumsum()])

    def ways(n: int, k: Array) -> Array:
        return np.asarray(factorials[n] - factorials[k] - factorials[n - k])

    chance = ways(total // 2, a) + ways(total // 2, b) - ways(total, a + b)
    splits = np.minimum(a + b, total - a - b) + 1
    return float((chance + np.log(splits)).min()) + math.log(len(chance))


def _numbers(draws: Array, relative: float, absolute: float) -> Iterator[tuple[str, Array]]:
    """What is compared, in words, and its levels: a row for each number, a column for each draw.

    Both sets are treated alike, which is what keeps the test exact.
    """
    total = len(draws)
    values = np.ascontiguousarray(draws.reshape(total, -1).T)
    levels = _levels(values, relative, absolute)
    counts = _counts(levels, total)
    frequency = np.take_along_axis(counts, levels, 1)
    # Ranks from -0.5 to 0.5 make elements comparable, whatever their own distributions.
    ranks = (np.take_along_axis(counts.cumsum(1), levels, 1) - frequency / 2) / total - 0.5
    yield "their mean", _levels(ranks.mean(0)[None])
    yield "their spread", _levels(-np.log(0.5 - np.abs(ranks)).mean(0)[None])
    yield "their range", _levels(np.stack([values.min(0), values.max(0)]), relative, absolute)
    yield "how often rare values occur", _levels(np.log(frequency).mean(0)[None])
    yield "the values of single elements", levels

    # Half of the draws show which elements lean which way, and the other half must confirm it.
    lean = ranks[:, 0 : total // 2 : 2].sum(1) - ranks[:, total // 2 :: 2].sum(1)
    yield "the means of single elements", _levels((lean[:, None] * ranks[:, 1::2]).sum(0)[None])

    shaped, whole = ranks.T.reshape(draws.shape), np.array_equal(draws, np.round(draws))
    for axis in (axis for axis in range(1, draws.ndim) if draws.shape[axis] > 1):
        together = (shaped * np.roll(shaped, 1, axis)).reshape(total, -1).sum(1)
        yield "how elements depend on each other", _levels(together[None])
        if whole:
            repeats = (np.diff(np.sort(draws, axis), axis=axis) == 0).reshape(total, -1).sum(1)
            yield "how often a value repeats", _levels(repeats[None])


def difference(expected: Array, got: Array, tolerance: float) -> str | None:
    """In what two sets of draws differ most clearly, or None if chance can explain it.

    The first axis counts the draws, and is a multiple of 2. Floats that differ by no more than the
    relative ``tolerance`` count as equal.
    """
    if not expected.size:
        return None
    draws = np.concatenate([expected.astype(np.float64), got.astype(np.float64)])
    draws = np.nan_to_num(draws, nan=1e300, posinf=1e299, neginf=-1e299)
    within = (tolerance, _NEGLIGIBLE * magnitude(draws[abs(draws) < 1e299]))
    numbers = _numbers(draws, *(within if is_float(expected) else (0, 0)))
    chances = [(_log_chance(levels), what) for what, levels in numbers]
    chance, what = min(chances, key=lambda found: found[0])
    return what if chance < math.log(FALSE_ALARM / len(chances)) else None
