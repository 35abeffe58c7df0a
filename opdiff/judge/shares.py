"""How much of a tensor differs. A tie that falls otherwise changes a little of it by a lot."""

import numpy as np

from opdiff.judge.measure import is_float, typical
from opdiff.program.weights import Array

# Fewer rows are no table of results, and more would take too long to pair.
_TABLE_ROWS = range(20, 5001)
_TABLE_COLUMNS = range(2, 17)
_ROW_SLACK = 10


def _close(expected: Array, got: Array, scale: float, tolerance: float) -> Array:
    return np.asarray(np.isclose(got, expected, tolerance, tolerance * scale, equal_nan=True))


def moved_closer(expected: Array, got: Array, slack: float) -> Array:
    """Each float of ``got``, moved towards the expected one by at most the slack."""
    if not slack or expected.shape != got.shape or not expected.dtype.kind == got.dtype.kind == "f":
        return got
    with np.errstate(all="ignore"):
        moved = np.clip(expected, got - slack, got + slack)
    return np.where(np.isnan(expected), got, moved).astype(got.dtype)


def differing_elements(expected: Array, got: Array, tolerance: float) -> float:
    if expected.shape != got.shape:
        return 1.0
    same = _close(expected, got, typical(expected), tolerance * is_float(expected))
    return 1 - float(same.mean()) if same.size else 0.0


def differing_rows(expected: Array, got: Array, tolerance: float) -> float:
    """The share of rows, such as a detector's boxes, that have no counterpart on the other side."""
    is_table = expected.ndim == got.ndim == 2 and expected.shape[1] == got.shape[1]
    if not (is_table and is_float(expected) and expected.shape[1] in _TABLE_COLUMNS):
        return 1.0
    if len(expected) not in _TABLE_ROWS or len(got) not in _TABLE_ROWS:
        return 1.0
    paired = np.ones((len(expected), len(got)), bool)
    for ours, theirs in zip(expected.T, got.T, strict=True):
        paired &= _close(ours[:, None], theirs[None], typical(ours), _ROW_SLACK * tolerance)
    return 1 - float(min(paired.any(0).mean(), paired.any(1).mean()))
