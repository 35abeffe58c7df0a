"""LU and QR decompositions, as loops over the columns in float64."""

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.creation import diagonal_numbers
from opdiff.onnx_writer.lowerings.idioms import END, matrix_product, part, swapped
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.solvers import triangular_solve


def grid(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    """The row numbers as a column, the column numbers, and the shorter side."""
    rows, columns = b.size(x, -2), b.size(x, -1)
    return b.Unsqueeze(b.arange(rows), [1]), b.arange(columns), b.Min(rows, columns)


def _exchanged(b: Builder, matrix: Value, first: Value, second: Value) -> Value:
    """With two rows exchanged. The second may differ from one matrix to the next."""
    rows = b.Unsqueeze(b.arange(b.size(matrix, -2)), [1])
    order = b.Where(b.Equal(rows, first), second, b.Where(b.Equal(rows, second), first, rows))
    return b.GatherElements(matrix, b.Expand(order, b.Shape(matrix)), axis=-2)


def _identity(b: Builder, x: Value, dtype: str) -> Value:
    """One for each matrix, as tall as it."""
    side = b.size(x, -2)
    ones = b.Equal(diagonal_numbers(b, side, side), 0).to(dtype)
    return b.Expand(ones, b.sizes(part(b, b.Shape(x), 0, -1), side))


@lowers("lu")
def lu(b: Builder, x: Value, *, pivot: bool) -> tuple[Value, ...]:
    """Pivots count from 1, as does the first column without one, which is the third result."""
    if not pivot:
        raise DeclinedError("It does not pivot, which Paddle has on a GPU only.")
    rows, columns, side = grid(b, x)
    corner = b.sizes(part(b, b.Shape(x), 0, -2), 1, 1)

    def eliminate(k: Value, m: Value, pivots: Value, failed: Value) -> list[Value]:
        here = b.sizes(k)
        best = b.ArgMax(b.Where(rows >= k, b.Abs(b.Gather(m, here, axis=-1)), -1), axis=x.rank - 2)
        m = _exchanged(b, m, k, best)
        row, column = b.Gather(m, here, axis=-2), b.Gather(m, here, axis=-1)
        divisor = b.Gather(row, here, axis=-1)
        factors = column / b.Where(b.Equal(divisor, 0), 1, divisor)
        below = b.Where(columns > k, m - factors * row, b.Where(b.Equal(columns, k), factors, m))
        # A pivot may be too small for the type of the result.
        failed = b.Where(b.Equal(divisor.to(x.dtype), 0) & b.Equal(failed, 0), k + 1, failed)
        return [
            b.Where(rows > k, below, m),
            b.Where(b.Equal(b.arange(side), k), best + 1, pivots),
            failed,
        ]

    zeros = b.full(corner, 0, "int64")
    m, pivots, failed = b.loop(
        side, [x.to("float64"), b.Expand(zeros, b.sizes(side)), zeros], eliminate
    )
    return (
        m.to(x.dtype),
        b.Squeeze(pivots, [-2]).to("int32"),
        b.Squeeze(failed, [-2, -1]).to("int32"),
    )


def _pivoted(b: Builder, matrix: Value, pivots: Value) -> Value:
    def exchange(k: Value, m: Value) -> list[Value]:
        other = b.Unsqueeze(b.Gather(pivots, k, axis=-1).to("int64") - 1, [-2, -1])
        return [_exchanged(b, m, k, other)]

    return b.loop(b.size(pivots, -1), [matrix], exchange)[0]


@lowers("lu_unpack")
def lu_unpack(
    b: Builder, x: Value, pivots: Value, *, unpack_ludata: bool, unpack_pivots: bool
) -> tuple[Value | None, ...]:
    rows, columns, side = grid(b, x)
    order = swapped(b, _pivoted(b, _identity(b, x, x.dtype), pivots), x.rank)
    lower = b.Where(rows > columns, x, b.Equal(rows, columns).to(x.dtype))
    factors = part(b, lower, 0, side, -1), part(b, b.Where(rows <= columns, x, 0), 0, side, -2)
    return order if unpack_pivots else None, *(factors if unpack_ludata else ())


@lowers("lu_solve")
def lu_solve(b: Builder, y: Value, factors: Value, pivots: Value, *, trans: str) -> Value:
    transpose = trans != "N"
    order = _pivoted(b, _identity(b, factors, y.dtype), pivots)
    if not transpose:
        y = matrix_product(b, order, y)
    for upper in (transpose, not transpose):
        y = triangular_solve(
            b, factors, y, upper=upper, transpose=transpose, unitriangular=not upper
        )
    return matrix_product(b, swapped(b, order, factors.rank), y) if transpose else y


def reflected(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Both in float64, after the Householder reflections that make x upper triangular.

    The signs are LAPACK's, which does not reflect a column that is already finished.
    """
    rows, columns, side = grid(b, x)
    down = [x.rank - 2]

    def reflect(k: Value, m: Value) -> list[Value]:
        column = b.Gather(m, b.sizes(k), axis=-1)
        head, tail = b.Gather(column, b.sizes(k), axis=-2), b.Where(rows > k, column, 0)
        rest = b.reduce("SumSquare", tail, down, True)
        length = b.Sqrt(head * head + rest)
        length = b.Where(head < 0, -length, length)
        normal = b.Where(b.Equal(rows, k), head + length, tail)
        weight = b.Where(b.Equal(rest, 0), 0, 1 / (length * (head + length)))
        return [m - normal * (weight * matrix_product(b, swapped(b, normal, x.rank), m))]

    (both,) = b.loop(side, [b.Concat(x.to("float64"), y.to("float64"), axis=-1)], reflect)
    width = b.size(x, -1)
    return b.Where(rows <= columns, part(b, both, 0, width, -1), 0), part(b, both, width, END, -1)


@lowers("qr")
def qr(b: Builder, x: Value, *, mode: str) -> tuple[Value | None, Value]:
    r, q = (y.to(x.dtype) for y in reflected(b, x, _identity(b, x, "float64")))
    if mode != "complete":
        q, r = (part(b, y, 0, b.size(x, -1), -2) for y in (q, r))
    return None if mode == "r" else swapped(b, q, x.rank), r
