"""Running sums, products and extremes."""

from collections.abc import Callable, Sequence

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import (
    END,
    appended,
    bit_length,
    flat,
    is_nan,
    part,
    reversed_along,
    scalar,
    swapped,
    widened,
)
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.special_functions import log1p
from opdiff.targets import forms


def running(
    b: Builder, rows: Sequence[Value], combine: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Scan last axes in log2(length) trips. ``combine(*earlier, *later)`` must be associative."""
    length = b.size(rows[0], -1)

    def double(_: Value, reach: Value, *now: Value) -> list[Value]:
        done = [part(b, row, 0, reach, -1) for row in now]
        earlier = [part(b, row, 0, -reach, -1) for row in now]
        later = [part(b, row, reach, END, -1) for row in now]
        pairs = zip(done, combine(*earlier, *later), strict=True)
        return [reach * 2, *(b.Concat(*pair, axis=-1) for pair in pairs)]

    return b.loop(bit_length(b, length - 1), [b.constant(1, "int64"), *rows], double)[1:]


def _along(
    b: Builder, x: Value, axis: int | None, reverse: bool, scan: Callable[[Value], Sequence[Value]]
) -> list[Value]:
    """Apply a forward scan of the last axis to any axis. None flattens."""
    rows = flat(b, x) if axis is None or not x.rank else swapped(b, x, x.rank, axis)
    results = scan(reversed_along(b, rows, [-1]) if reverse else rows)
    results = [reversed_along(b, y, [-1]) if reverse else y for y in results]
    if axis is None:
        return results
    return [swapped(b, y, x.rank, axis) if x.rank else b.Reshape(y, []) for y in results]


def _unless_lone(b: Builder, x: Value, y: Value) -> Value:
    """Paddle passes a tensor of one element on, even where the scan is exclusive."""
    return b.Where(b.Equal(b.Size(x), 1), x, y)


@lowers("cumsum")
def cumsum(
    b: Builder, x: Value, axis: Value, *, flatten: bool, exclusive: bool, reverse: bool
) -> Value:
    rows, along = (flat(b, x), 0) if flatten or not x.rank else (x, scalar(b, axis))
    y = b.CumSum(widened(rows), along, exclusive=int(exclusive), reverse=int(reverse)).to(x.dtype)
    y = _unless_lone(b, rows, y) if exclusive else y
    return y if flatten or x.rank else b.Reshape(y, [])


@lowers("cumprod")
def cumprod(
    b: Builder, x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    """One factor after another: the product of a later stretch alone could overflow."""

    def scan(rows: Value) -> list[Value]:
        if b.lacks(forms.DYNAMIC_SCAN):
            previous = b.Gather(appended(b, rows, 1), b.arange(b.size(rows, -1)) - 1, axis=-1)
            return list(running(b, [previous if exclusive else rows], lambda y, z: [y * z]))
        # The extra factor gives the loop a trip even on an empty axis, and so its result a shape.
        factors = appended(b, rows, 1)
        ones = b.full(part(b, b.Shape(rows), 0, -1), 1, x.dtype)
        _, stacked = b.loop(
            b.size(factors, -1), [ones], lambda k, y: [y * b.Gather(factors, k, axis=-1), y]
        )
        products = part(b, stacked, 0, -1) if exclusive else part(b, stacked, 1, END)
        return [b.Transpose(products, perm=[*range(1, x.rank), 0])]

    return _along(b, x, dim, reverse, scan)[0]


@lowers("logcumsumexp")
def logcumsumexp(
    b: Builder, x: Value, *, axis: int, flatten: bool, exclusive: bool, reverse: bool
) -> Value:
    def add(earlier: Value, later: Value) -> list[Value]:
        gap = -b.Abs(earlier - later)
        # Softplus is one node, and so needs little memory. ONNX Runtime has none for float64.
        rest = log1p(b, b.Exp(gap)) if gap.dtype == "float64" else b.Softplus(gap)
        return [b.Max(earlier, later) + rest]

    def scan(rows: Value) -> list[Value]:
        # Paddle's empty sum is the lowest finite number, not minus infinity.
        lowest = np.finfo(rows.dtype).min
        (y,) = running(b, [b.Max(rows, lowest)], add)
        if exclusive:
            y = b.Gather(appended(b, y, lowest), b.arange(b.size(y, -1)) - 1, axis=-1)
            y = _unless_lone(b, rows, y)
        return [y]

    return _along(b, x, None if flatten else axis, reverse, scan)[0]


def _running_extreme(
    b: Builder, x: Value, axis: int, dtype: str, beats: Callable[[Value, Value], Value]
) -> tuple[Value, Value]:
    """The last of equals wins, and NaN beats every number."""

    def choose(earlier: Value, earlier_at: Value, later: Value, later_at: Value) -> list[Value]:
        wins = beats(later, earlier) | is_nan(b, later)
        return [b.Where(wins, later, earlier), b.Where(wins, later_at, earlier_at)]

    def scan(rows: Value) -> list[Value]:
        _, at = running(b, [rows, b.Expand(b.arange(b.size(rows, -1)), b.Shape(rows))], choose)
        # ONNX Runtime's Where turns -0.0 into 0.0.
        return [b.GatherElements(rows, at, axis=-1), at]

    values, indices = _along(b, x, axis, False, scan)
    return values, indices.to(dtype)


@lowers("cummax")
def cummax(b: Builder, x: Value, *, axis: int, dtype: str) -> tuple[Value, Value]:
    return _running_extreme(b, x, axis, dtype, b.GreaterOrEqual)


@lowers("cummin")
def cummin(b: Builder, x: Value, *, axis: int, dtype: str) -> tuple[Value, Value]:
    return _running_extreme(b, x, axis, dtype, b.LessOrEqual)
