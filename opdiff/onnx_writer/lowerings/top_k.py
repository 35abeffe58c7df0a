"""Sorting with TopK. ONNX says that equal elements keep their order, but not where NaN goes."""

import math

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import END, flat, is_float, part, scalar, widened
from opdiff.targets import forms


def nan_largest(b: Builder, x: Value) -> Value:
    """Keys without NaN that sort as x does in Paddle, where NaN is above infinity.

    To make room, the two largest finite numbers share a key.
    """
    x = widened(x)
    if not is_float(x):
        return x
    largest = np.finfo(x.dtype).max
    below = np.nextafter(largest, 0, dtype=x.dtype)
    keys = b.Where(b.IsNaN(x), math.inf, b.Where(x > largest, largest, b.Min(x, below)))
    return Value(b, keys.name, x.dtype, x.declared)


def _top_k(b: Builder, keys: Value, k: Value, axis: int, largest: bool) -> Value:
    return b.node("TopK", keys, k, results=2, axis=axis, largest=int(largest))[1]


def _in_parts(b: Builder, keys: Value, k: Value, axis: int, largest: bool) -> Value:
    """``top_positions`` as a loop. A trip takes some keys, and sets them to the last value."""
    last: float = -math.inf if largest else math.inf
    if not is_float(keys):
        last = np.iinfo(keys.dtype).min if largest else np.iinfo(keys.dtype).max
    some, trips = b.Min(k, forms.LARGEST_K), (k + (forms.LARGEST_K - 1)) / forms.LARGEST_K

    def take(_: Value, left: Value, found: Value) -> list[Value]:
        at = _top_k(b, left, some, axis, largest)
        left = b.ScatterElements(left, at, b.full(b.Shape(at), last, keys.dtype), axis=axis)
        return [left, part(b, b.Concat(found, at, axis=axis), some, END, axis)]

    shape = b.ScatterElements(b.Shape(keys), [axis], trips * some)
    trips = b.Min(scalar(b, trips), b.Size(keys))
    _, found = b.loop(trips, [keys, b.full(shape, 0, "int64")], take)
    # The loop cannot tell keys of that value from those it took. They come last, in their order.
    is_last = b.Equal(keys, last)
    early, late = (b.CumSum(mask.to("int64"), axis) for mask in (~is_last, is_last))
    positions, count = early + late - 1, part(b, early, -1, END, axis)
    moved = b.Where(is_last, count + late, early) - 1
    parted = b.ScatterElements(positions, moved, positions, axis=axis)
    return b.Where(*(part(b, x, 0, k, axis) for x in (positions < count, found, parted)))


def top_positions(
    b: Builder,
    keys: Value,
    k: Value,
    axis: int = -1,
    largest: bool = True,
    most: int = -1,
    has_rows: bool = False,
) -> Value:
    """Where the first k of the sorted keys are. k is 1-d, and at most ``most`` if that is given.

    ``has_rows`` promises that no other axis is empty.
    """
    if b.lacks(forms.LARGE_K):
        known = -1 if k.constant is None else k.constant.item()
        bounds = most, known, keys.shape[axis] if keys.declared else -1
        if not any(0 <= bound <= forms.LARGEST_K for bound in bounds):
            return _in_parts(b, keys, k, axis, largest)
        k = b.Min(k, forms.LARGEST_K)  # The graph itself must show the bound.
    is_filled = keys.declared is not None and min(np.delete(keys.shape, axis), default=1) > 0
    if has_rows or is_filled or not b.has_quirk("crashes_on_no_rows"):
        return _top_k(b, keys, k, axis, largest)
    # Of an empty tensor none are taken, and a slice of it then gives the result its shape.
    taken = b.Min(k, b.Size(keys))
    at = _top_k(b, keys, taken, axis, largest)
    return b.Concat(at, b.Slice(keys, taken, k, [axis]).to("int64"), axis=axis)


def order(b: Builder, keys: Value) -> Value:
    """The positions that sort the flattened keys upwards."""
    keys = Value(b, flat(b, keys).name, keys.dtype, (-1,))
    return top_positions(b, keys, b.Shape(keys), largest=False)


def last_of_each(b: Builder, places: Value) -> Value:
    """The position of the last occurrence of each number among the flattened places, all >= 0.

    A runtime with an unstable sort gets every position, and so all the writes in their order.
    """
    if b.has_quirk("unstable_sort"):
        return b.arange(b.Size(places))
    at = order(b, places)
    ascending = b.Gather(flat(b, places), at)
    following = part(b, b.sizes(ascending, -1), 1, END)
    return b.Gather(at, flat(b, b.NonZero(~b.Equal(ascending, following))))
