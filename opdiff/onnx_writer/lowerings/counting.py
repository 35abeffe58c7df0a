"""Distinct values, counts and positions: mostly results whose size depends on the data."""

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import END, any_along, flat, is_float, part, scalar
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.rows import starts
from opdiff.onnx_writer.lowerings.top_k import nan_largest, order


@lowers("nonzero")
def nonzero(b: Builder, x: Value) -> Value:
    return b.Transpose(b.NonZero(x.to("bool")), perm=[1, 0])


@lowers("unique")
def unique(
    b: Builder, x: Value, *, axis: list[int], dtype: str, is_sorted: bool = True
) -> tuple[Value, ...]:
    keys = x if is_float(x) else x.to("int64")
    keys, along = (keys, axis[0] % x.rank) if axis else (flat(b, keys), None)
    if b.lacks("Unique") and is_sorted and not axis:
        at = order(b, nan_largest(b, keys))
        values, runs, counts = unique_consecutive(b, b.Gather(keys, at), axis=[], dtype="int64")
        indices = [b.Gather(at, starts(b, counts)), b.ScatterElements(at, at, runs), counts]
    else:
        values, *indices = b.node("Unique", keys, results=4, axis=along, sorted=int(is_sorted))
    return values.to(x.dtype), *(y.to(dtype) for y in indices)


@lowers("unique_consecutive")
def unique_consecutive(b: Builder, x: Value, *, axis: list[int], dtype: str) -> tuple[Value, ...]:
    items, along = (x, axis[0] % x.rank) if axis else (flat(b, x), 0)
    length = b.size(items, along)
    positions = b.arange(length)
    differs = ~b.Equal(items, b.Gather(items, positions - 1, axis=along))
    if axis and x.rank > 1:
        differs = any_along(b, differs, [k for k in range(x.rank) if k != along])
    first = differs | b.Equal(positions, 0)
    at = flat(b, b.NonZero(first))
    inverse = b.CumSum(first.to("int64"), 0) - 1
    counts = part(b, b.sizes(at, length), 1, END) - at
    return b.Gather(items, at, axis=along), inverse.to(dtype), counts.to(dtype)


def _tally(b: Builder, bins: Value, weights: Value | None, length: Value, dtype: str) -> Value:
    b.require(16)
    amounts = b.full(b.Shape(bins), 1, dtype) if weights is None else flat(b, weights).to(dtype)
    return b.ScatterElements(b.full(b.sizes(length), 0, dtype), bins, amounts, reduction="add")


@lowers("bincount")
def bincount(b: Builder, x: Value, weights: Value | None, minlength: Value) -> Value:
    bins = x.to("int64")
    length = b.reduce("Max", b.sizes(bins + 1, scalar(b, minlength)))
    dtype = "int64" if weights is None else "float32" if weights.dtype == "float32" else "float64"
    return _tally(b, bins, weights, length, dtype)


@lowers("histogram")
def histogram(
    b: Builder,
    x: Value,
    weights: Value | None,
    *,
    bins: int,
    min: float,
    max: float,
    density: bool = False,
) -> Value:
    items = flat(b, x if is_float(x) else x.to("int64"))
    low, high = b.constant(min, items.dtype), b.constant(max, items.dtype)
    if low.constant == high.constant:
        low, high = (b.reduce(kind, items.to("float64")).to(items.dtype) for kind in ("Min", "Max"))
        margin = b.Equal(low, high).to(items.dtype)
        low, high = low - margin, high + margin
    at = b.Min(((items - low) * bins / (high - low)).to("int64"), bins - 1)
    # What is out of range goes to a spare bin.
    at = b.Where((items >= low) & (items <= high), at, bins)
    dtype = "float32" if density or weights is not None else "int64"
    counts = part(b, _tally(b, at, weights, b.constant(bins + 1), dtype), 0, bins)
    return counts * (bins / (high - low).to(dtype) / b.reduce("Sum", counts)) if density else counts
