"""Ranges, filled tensors and diagonals."""

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import (
    Integers,
    appended,
    as_rows,
    count_along,
    exact_sum,
    integers,
    is_float,
    reshaped,
    scalar,
    transposed,
    where,
    widened,
)
from opdiff.onnx_writer.lowerings.indexing import written
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.program.model import Type


@lowers("arange")
def arange(b: Builder, start: Value, end: Value, step: Value, *, dtype: str) -> Value:
    start, end, step = (widened(scalar(b, x, dtype)) for x in (start, end, step))
    if not is_float(start):
        return (start + b.Range(b.constant(0, start.dtype), end - start, step)).to(dtype)
    # Range rounds the length in another type than Paddle. Both add step upon step.
    length = b.Max(b.Ceil((end - start) / step).to("int64"), 0)
    return b.CumSum(b.Where(b.Equal(b.arange(length), 0), start, step), 0).to(dtype)


@lowers("range_v2")
def inclusive_range(b: Builder, start: Value, end: Value, step: Value, *, dtype: str) -> Value:
    start, end, step = (widened(scalar(b, x, dtype)) for x in (start, end, step))
    length = ((end - start) / step + 1).to("int64")
    return b.CumSum(b.Where(b.Equal(b.arange(length), 0), start, step), 0).to(dtype)


def _spaced(b: Builder, start: Value, stop: Value, number: Value, dtype: str) -> Value:
    """In float64. Each half counts from its own end, which is thus exact."""
    first, last, count = scalar(b, start, dtype), scalar(b, stop, dtype), scalar(b, number)
    gaps, positions = b.Max(count - 1, 1).to("float64"), b.arange(count)
    step, steps = (last - first).to("float64") / gaps, positions.to("float64")
    upwards, downwards = (
        first.to("float64") + step * steps,
        last.to("float64") - step * (gaps - steps),
    )
    return b.Where(positions < b.Max(count / 2, 1), upwards, downwards)


@lowers("linspace")
def linspace(b: Builder, start: Value, stop: Value, number: Value, *, dtype: str) -> Value:
    return _spaced(b, start, stop, number, dtype).to(dtype)


@lowers("logspace")
def logspace(
    b: Builder, start: Value, stop: Value, number: Value, base: Value, *, dtype: str
) -> Value:
    return b.Pow(scalar(b, base, dtype).to("float64"), _spaced(b, start, stop, number, dtype)).to(
        dtype
    )


@lowers("full_like", "fill")
def full_like(b: Builder, x: Value, value: Value, *, results: list[Type]) -> Value:
    return b.Expand(scalar(b, value, results[0].dtype), b.Shape(x))


@lowers("empty")
def empty(b: Builder, shape: Integers, *, dtype: str) -> Value:
    return b.full(integers(b, shape), 0, dtype)


@lowers("empty_like")
def empty_like(b: Builder, x: Value, *, results: list[Type]) -> Value:
    return b.full(b.Shape(x), 0, results[0].dtype)


@lowers("full_with_tensor")
def full_with_tensor(b: Builder, value: Value, shape: Integers, *, dtype: str) -> Value:
    return b.Expand(scalar(b, value, dtype), integers(b, shape))


@lowers("full_batch_size_like")
def full_batch_size_like(
    b: Builder,
    x: Value,
    *,
    shape: list[int],
    dtype: str,
    value: float,
    input_dim_idx: int,
    output_dim_idx: int,
) -> Value:
    sizes: list[int | Value] = [*shape]
    sizes[output_dim_idx] = b.size(x, input_dim_idx)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise DeclinedError("Its shape has a second dynamic axis, which Paddle cannot fill.")
    return b.full(b.sizes(*sizes), value, dtype)


def diagonal_numbers(b: Builder, rows: Value, columns: Value) -> Value:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return b.arange(columns) - b.Unsqueeze(b.arange(rows), [1])


@lowers("eye")
def eye(b: Builder, num_rows: Value, num_columns: Value, *, dtype: str) -> Value:
    rows, columns = scalar(b, num_rows), scalar(b, num_columns)
    return b.Equal(diagonal_numbers(b, rows, b.Where(columns < 0, rows, columns)), 0).to(dtype)


@lowers("tril")
def tril(b: Builder, x: Value, *, diagonal: int) -> Value:
    kept = diagonal_numbers(b, b.size(x, -2), b.size(x, -1)) <= diagonal
    return where(b, kept, x, b.constant(0, x.dtype))


@lowers("triu")
def triu(b: Builder, x: Value, *, diagonal: int) -> Value:
    kept = diagonal_numbers(b, b.size(x, -2), b.size(x, -1)) >= diagonal
    return where(b, kept, x, b.constant(0, x.dtype))


@lowers("tril_indices")
def tril_indices(b: Builder, *, rows: int, cols: int, offset: int, dtype: str) -> Value:
    return b.constant(np.stack(np.tril_indices(rows, offset, cols)), dtype)


@lowers("triu_indices")
def triu_indices(b: Builder, *, row: int, col: int, offset: int, dtype: str) -> Value:
    return b.constant(np.stack(np.triu_indices(row, offset, col)), dtype)


@lowers("fill_diagonal")
def fill_diagonal(b: Builder, x: Value, *, value: float, offset: int, wrap: bool) -> Value:
    """Paddle strides through the flat tensor, and stops after a square of it unless it wraps."""
    width, positions = b.size(x, 1), b.arange(b.Size(x))
    stride = sum((count_along(b, x, range(k, x.rank)) for k in range(1, x.rank)), b.constant(1))
    origin, column = positions - offset, b.Mod(positions, b.Max(width, 1)) - offset
    chosen = b.Equal(b.Mod(origin, stride), 0) & (column >= 0) & (column < width)
    if not wrap:
        chosen = chosen & (origin < width * width)
    return where(b, reshaped(b, chosen, b.Shape(x)), b.constant(value, x.dtype), x)


def _embedded(b: Builder, x: Value, offset: int, fill: float) -> Value:
    """The last axis as a diagonal of two. The matrix of indices is int32, to save memory."""
    columns = b.arange(b.size(x, -1) + abs(offset), "int32")
    on_diagonal = b.Equal(columns - offset, b.Unsqueeze(columns, [1]))
    sources = b.Where(on_diagonal, columns - max(offset, 0), -1)
    return b.Gather(appended(b, x, fill), sources, axis=-1)


@lowers("diag_embed")
def diag_embed(b: Builder, x: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    rank, others = x.rank + 1, iter(range(x.rank))
    placed = {dim1 % rank: rank - 2, dim2 % rank: rank - 1}
    order = [placed[axis] if axis in placed else next(others) for axis in range(rank)]
    return transposed(b, _embedded(b, x, offset, 0), order)


@lowers("diagonal")
def diagonal(b: Builder, x: Value, *, offset: int, axis1: int, axis2: int) -> Value:
    rows, columns = b.size(x, axis1), b.size(x, axis2)
    top, left = max(-offset, 0), max(offset, 0)
    steps = b.arange(b.Min(rows - top, columns - left))
    matrices = as_rows(b, x, [axis1 % x.rank, axis2 % x.rank])
    return b.Gather(matrices, (steps + top) * columns + steps + left, axis=-1)


@lowers("fill_diagonal_tensor")
def fill_diagonal_tensor(
    b: Builder, x: Value, y: Value, *, offset: int, dim1: int, dim2: int
) -> Value:
    places = Value(b, reshaped(b, b.arange(b.Size(x)), b.Shape(x)).name, "int64", x.shape)
    return written(b, x, diagonal(b, places, offset=offset, axis1=dim1, axis2=dim2), y)


@lowers("diag")
def diag(b: Builder, x: Value, *, offset: int, padding_value: float) -> Value:
    if x.rank == 2:
        return diagonal(b, x, offset=offset, axis1=0, axis2=1)
    return _embedded(b, b.Reshape(x, [-1]), offset, padding_value)


@lowers("trace")
def trace(b: Builder, x: Value, *, offset: int, axis1: int, axis2: int) -> Value:
    return exact_sum(b, diagonal(b, x, offset=offset, axis1=axis1, axis2=axis2), [x.rank - 2])
