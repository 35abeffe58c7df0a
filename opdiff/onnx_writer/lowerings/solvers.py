"""Inverses, determinants and linear systems, as loops over the columns in float64.

Where Paddle raises an error for a singular or indefinite matrix, these give infinities or NaN.
"""

import functools

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.creation import diagonal_numbers
from opdiff.onnx_writer.lowerings.idioms import any_along, matrix_product, part, repeated, swapped
from opdiff.onnx_writer.lowerings.registry import lowers


def _diagonals(b: Builder, x: Value) -> Value:
    return diagonal_numbers(b, b.size(x, -1), b.size(x, -1))


def _identity(b: Builder, x: Value) -> Value:
    return b.Expand(b.Equal(_diagonals(b, x), 0).to(x.dtype), b.Shape(x))


def _batch(b: Builder, x: Value) -> Value:
    """The shape of x with matrices of one element."""
    return b.sizes(part(b, b.Shape(x), 0, -2), 1, 1)


def _eliminate(b: Builder, matrix: Value, rank: int, pivoting: bool = True) -> list[Value]:
    """Gauss-Jordan on a matrix at least as wide as tall: the result, and the determinant."""
    length = b.size(matrix, -2)
    rows = b.Unsqueeze(b.arange(length), [1])

    def clear_column(k: Value, m: Value, determinant: Value) -> list[Value]:
        here, current = b.sizes(k), b.Equal(rows, k)
        if pivoting:
            sizes = b.Where(rows >= k, b.Abs(b.Gather(m, here, axis=-1)), -1)
            best = b.ArgMax(sizes, axis=rank - 2)
            order = b.Where(current, best, b.Where(b.Equal(rows, best), k, rows))
            m = b.GatherElements(m, b.Expand(order, b.Shape(m)), axis=-2)
            determinant = b.Where(b.Equal(best, k), determinant, -determinant)
        row = b.Gather(m, here, axis=-2)
        pivot = b.Gather(row, here, axis=-1)
        unit = row / pivot
        # After a pivot of 0 the matrix is NaN, and the determinant stays 0.
        determinant = b.Where(b.Equal(determinant, 0), determinant, determinant * pivot)
        return [b.Where(current, unit, m - b.Gather(m, here, axis=-1) * unit), determinant]

    return b.loop(
        length, [matrix.to("float64"), b.full(_batch(b, matrix), 1, "float64")], clear_column
    )


def _solution(b: Builder, x: Value, y: Value, rank: int, pivoting: bool = True) -> Value:
    joined = b.Concat(b.Expand(x, _batch(b, y)), b.Expand(y, _batch(b, x)), axis=-1)
    reduced, _ = _eliminate(b, joined, rank, pivoting)
    return part(b, reduced, b.size(x, -1), b.size(joined, -1), -1).to(x.dtype)


@lowers("inverse")
def inverse(b: Builder, x: Value) -> Value:
    return _solution(b, x, _identity(b, x), x.rank)


@lowers("det")
def det(b: Builder, x: Value) -> Value:
    return b.Squeeze(_eliminate(b, x, x.rank)[1], [-2, -1]).to(x.dtype)


@lowers("slogdet")
def slogdet(b: Builder, x: Value) -> Value:
    """Paddle takes the logarithm of the determinant itself, after it has overflowed or not."""
    determinant = b.Unsqueeze(det(b, x), [0])
    sign = (determinant > 0).to(x.dtype) - (determinant < 0).to(x.dtype)
    return b.Concat(sign, b.Log(b.Abs(determinant)), axis=0)


@lowers("slogdet_v2")
def slogdet_apart(b: Builder, x: Value) -> tuple[Value, Value]:
    both = slogdet(b, x)
    return b.Gather(both, 0), b.Gather(both, 1)


@lowers("matrix_power")
def matrix_power(b: Builder, x: Value, *, n: int) -> Value:
    return (
        repeated(x if n > 0 else inverse(b, x), abs(n), functools.partial(matrix_product, b))
        if n
        else _identity(b, x)
    )


@lowers("solve")
def solve(b: Builder, x: Value, y: Value) -> Value:
    """Paddle reads y as vectors if it has one axis, or the shape of x less the last."""

    def for_vectors() -> list[Value]:
        return [b.Squeeze(_solution(b, x, b.Unsqueeze(y, [-1]), x.rank), [-1])]

    def for_matrices() -> list[Value]:
        return [_solution(b, x, y, max(x.rank, y.rank))]

    if y.rank == 1:
        return for_vectors()[0]
    if y.rank != x.rank - 1:
        return for_matrices()[0]
    differs = any_along(b, ~b.Equal(part(b, b.Shape(x), 0, -1), b.Shape(y)), [])
    return b.branch(differs, for_matrices, for_vectors)[0]


@lowers("triangular_solve")
def triangular_solve(
    b: Builder, x: Value, y: Value, *, upper: bool, transpose: bool, unitriangular: bool
) -> Value:
    above = _diagonals(b, x)
    triangle = b.Where(above >= 0 if upper else above <= 0, x, 0)
    if unitriangular:
        triangle = b.Where(b.Equal(above, 0), 1, triangle)
    if transpose:
        triangle = swapped(b, triangle, x.rank)
    return _solution(b, triangle, y, x.rank, pivoting=False)


@lowers("cholesky_solve")
def cholesky_solve(b: Builder, y: Value, factor: Value, *, upper: bool) -> Value:
    for transpose in (upper, not upper):
        y = triangular_solve(b, factor, y, upper=upper, transpose=transpose, unitriangular=False)
    return y


@lowers("cholesky")
def cholesky(b: Builder, x: Value, *, upper: bool) -> Value:
    """Only the triangle that is asked for is read."""
    length = b.size(x, -1)
    columns = b.arange(length)

    def factor_column(k: Value, m: Value) -> list[Value]:
        column = b.Gather(m, b.sizes(k), axis=-1)
        column = column / b.Sqrt(b.Gather(column, b.sizes(k), axis=-2))
        rest = b.Where(columns > k, m - column * swapped(b, column, x.rank), m)
        return [b.Where(b.Equal(columns, k), column, rest)]

    start = swapped(b, x, x.rank) if upper else x
    (factored,) = b.loop(length, [start.to("float64")], factor_column)
    lower = b.Where(_diagonals(b, x) <= 0, factored, 0).to(x.dtype)
    return swapped(b, lower, x.rank) if upper else lower
