"""Sorting, order statistics and searching. NaN is the largest value.

Equal elements keep their order here. Paddle promises that only of a stable argsort, so elsewhere
its index may be that of another equal element.
"""

import math

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import (
    any_along,
    appended,
    as_rows,
    bit_length,
    flat,
    integers,
    is_float,
    is_nan,
    positive_axes,
    reshaped,
    unsqueezed,
    widened,
)
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.scans import running
from opdiff.onnx_writer.lowerings.top_k import nan_largest, top_positions

# C++ compares two of these in the later one.
_PROMOTION = ("int32", "int64", "float32", "float64")


def _top(b: Builder, x: Value, k: Value, axis: int, largest: bool) -> tuple[Value, Value]:
    at = top_positions(b, nan_largest(b, x), k, axis, largest)
    return b.GatherElements(x, at, axis=axis), at


def _sorted(b: Builder, x: Value, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return _top(b, x, b.sizes(b.size(x, axis)), axis, descending)


def _picked(b: Builder, rows: Value, at: Value, axes: list[int], keepdim: bool) -> Value:
    """One element of each row, in the shape of a reduction over the axes."""
    y = b.Squeeze(b.GatherElements(rows, at, axis=-1), [-1])
    return unsqueezed(b, y, axes) if keepdim else y


@lowers("argsort")
def argsort(b: Builder, x: Value, *, axis: int, descending: bool) -> tuple[Value, ...]:
    return _sorted(b, x, axis, descending) if x.rank else (x, b.constant(0, "int64"))


@lowers("topk")
def topk(b: Builder, x: Value, k: Value, *, axis: int, largest: bool) -> tuple[Value, ...]:
    """Always sorted, which is one of the orders that an unsorted one may have."""
    return _top(b, x, integers(b, k), axis, largest) if x.rank else (x, b.constant(0, "int64"))


@lowers("kthvalue")
def kthvalue(b: Builder, x: Value, *, k: int, axis: int, keepdim: bool) -> tuple[Value, ...]:
    if not x.rank:
        return x, b.constant(0, "int64")
    smallest = _top(b, x, b.sizes(k), axis, largest=False)
    return tuple(b.Gather(y, [k - 1] if keepdim else k - 1, axis=axis) for y in smallest)


def _median(
    b: Builder, x: Value, axis: list[int], keepdim: bool, mode: str, skip_nan: bool
) -> tuple[Value, Value | None]:
    axes = positive_axes(axis, x.rank)
    rows, last = as_rows(b, x, axes), [x.rank - len(axes)]
    missing = is_nan(b, rows)
    count = b.reduce("Sum", (~missing).to("int64"), last, True)
    # A row without numbers picks the extra element.
    padded = appended(b, rows, math.nan if is_float(x) else np.iinfo(x.dtype).max)
    values, indices = _sorted(b, padded)
    lower, upper = (count - 1) / 2, count / 2
    if not skip_nan:
        # The first NaN sorts just after the numbers.
        spoilt = any_along(b, missing, last, True)
        lower, upper = b.Where(spoilt, count, lower), b.Where(spoilt, count, upper)
    y = _picked(b, values, lower, axes, keepdim)
    if mode == "avg":
        other = _picked(b, values, upper, axes, keepdim)
        return b.Where(b.Equal(y, other), y, (y + other) / 2), None
    if skip_nan:
        indices = b.Where(b.Equal(count, 0) & (b.size(rows, -1) > 0), -1, indices)
    return y, _picked(b, indices, lower, axes, keepdim)


@lowers("median")
def median(
    b: Builder, x: Value, *, axis: list[int], keepdim: bool, mode: str
) -> tuple[Value, Value | None]:
    return _median(b, x, axis, keepdim, mode, skip_nan=False)


@lowers("nanmedian")
def nanmedian(
    b: Builder, x: Value, *, axis: list[int], keepdim: bool, mode: str = "avg"
) -> tuple[Value, Value | None]:
    return _median(b, x, axis, keepdim, mode, skip_nan=True)


@lowers("mode")
def most_frequent(b: Builder, x: Value, *, axis: int, keepdim: bool) -> tuple[Value, ...]:
    """The smallest of the most frequent values, and its last position."""
    axes = positive_axes([axis], x.rank)
    values, indices = _sorted(b, as_rows(b, x, axes))
    positions = b.arange(b.size(values, -1))
    continues = b.Equal(values, b.Gather(values, positions - 1, axis=-1))
    (run_start,) = running(b, [b.Where(continues, 0, positions)], lambda *pair: [b.Max(*pair)])
    # An empty row picks the extra element, and so gives 0 as in Paddle.
    at = b.ArgMax(appended(b, (positions - run_start).to("int32"), -1), axis=max(x.rank - 1, 0))
    return tuple(_picked(b, appended(b, rows, 0), at, axes, keepdim) for rows in (values, indices))


def bisect(b: Builder, rows: Value, values: Value, right: bool) -> Value:
    """Where values belong in sorted rows of the same rank and type."""
    length = b.size(rows, -1)

    def halve(_: Value, low: Value, high: Value) -> list[Value]:
        middle = (low + high) / 2
        seen = b.GatherElements(rows, b.Min(middle, length - 1), axis=-1)
        beyond = (~(values < seen) if right else seen < values) & (low < high)
        return [b.Where(beyond, middle + 1, low), b.Where(beyond, high, middle)]

    bounds = [b.full(b.Shape(values), 0, "int64"), b.Expand(length, b.Shape(values))]
    return b.loop(bit_length(b, length), bounds, halve)[0]


@lowers("searchsorted")
def searchsorted(b: Builder, rows: Value, x: Value, *, out_int32: bool, right: bool) -> Value:
    dtype = max(widened(rows).dtype, widened(x).dtype, key=_PROMOTION.index)
    values = x.to(dtype)
    if rows.rank == 1 and x.rank != 1:
        at = reshaped(b, bisect(b, rows.to(dtype), flat(b, values), right), b.Shape(x))
    else:
        at = bisect(b, rows.to(dtype), values, right)
    if is_float(x):
        # Paddle puts even minus infinity at the end.
        at = b.Where(b.Abs(values) < math.inf, at, b.size(rows, -1))
    return at.to("int32" if out_int32 else "int64")
