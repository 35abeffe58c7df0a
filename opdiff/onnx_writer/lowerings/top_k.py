"""Sorting with TopK. ONNX says that equal elements keep their order, but not where NaN goes."""

import math

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import END, flat, is_float, part, widened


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


def top_positions(b: Builder, keys: Value, k: Value, axis: int = -1, largest: bool = True) -> Value:
    """Where the first k of the sorted keys are. k is 1-d."""
    has_rows = keys.declared is not None and min(np.delete(keys.shape, axis), default=1) > 0
    if has_rows or not b.has_quirk("crashes_on_no_rows"):
        return b.node("TopK", keys, k, results=2, axis=axis, largest=int(largest))[1]
    # Of an empty tensor none are taken, and a slice of it then gives the result its shape.
    taken = k * (b.Size(keys) > 0).to("int64")
    _, at = b.node("TopK", keys, taken, results=2, axis=axis, largest=int(largest))
    return b.Concat(at, b.Slice(keys, taken, k, [axis]).to("int64"), axis=axis)


def order(b: Builder, keys: Value, *, descending: bool = False) -> Value:
    """The positions that sort the flattened keys."""
    keys = flat(b, keys)
    return b.node("TopK", keys, b.Shape(keys), results=2, largest=int(descending))[1]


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
