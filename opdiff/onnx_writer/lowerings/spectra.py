"""Singular values and eigenvalues, and the ranks and least squares that rest on them.

Singular vectors and eigenvectors are not computed: their signs are whatever LAPACK comes to.
"""

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.decompositions import grid, reflected
from opdiff.onnx_writer.lowerings.idioms import (
    END,
    any_along,
    matrix_product,
    part,
    scalar,
    swapped,
)
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.top_k import top_positions

_MOST_SWEEPS = 40
# Two rows whose angle has a smaller cosine than this are orthogonal.
_ORTHOGONAL = 1e-13


def _orthogonal_rows(b: Builder, matrix: Value, rank: int, width: Value) -> Value:
    """Jacobi's rotations of a float64 matrix, until the rows are orthogonal within this width.

    Each trip of a sweep rotates every row against one partner, as in a round-robin tournament.
    """
    side, across = b.size(matrix, -2), [rank - 1]
    rows = b.arange(side)

    def rotate(trip: Value, m: Value, moved: Value) -> list[Value]:
        partners = b.Mod(trip - rows, side)
        other, seen = b.Gather(m, partners, axis=-2), part(b, m, 0, width, -1)
        own = b.reduce("SumSquare", seen, across, True)
        theirs = b.Gather(own, partners, axis=-2)
        shared = b.reduce("Sum", seen * part(b, other, 0, width, -1), across, True)
        turning = b.Abs(shared) > _ORTHOGONAL * b.Sqrt(own) * b.Sqrt(theirs)
        turning = turning & b.Unsqueeze(~b.Equal(rows, partners), [1])
        ratio = (theirs - own) / (2 * shared)
        upwards = (ratio > 0) | b.Equal(ratio, 0) & b.Unsqueeze(rows < partners, [1])
        slope = b.Where(turning, 1 / (b.Abs(ratio) + b.Sqrt(1 + ratio * ratio)), 0)
        turned = (m - b.Where(upwards, slope, -slope) * other) / b.Sqrt(1 + slope * slope)
        return [turned, moved | any_along(b, turning, [])]

    def sweep(_: Value, m: Value, _moved: Value) -> list[Value]:
        return b.loop(side, [m, b.constant(False)], rotate)

    state = [matrix, b.constant(True)]
    return b.loop(_MOST_SWEEPS, state, sweep, until=lambda _, moved: ~moved)[0]


def _singular_values(b: Builder, matrix: Value, rank: int) -> Value:
    """Of a float64 matrix, from the largest down."""
    tall = b.size(matrix, -2) > b.size(matrix, -1)
    (wide,) = b.branch(tall, lambda: [swapped(b, matrix, rank)], lambda: [matrix])
    squares = b.reduce("SumSquare", _orthogonal_rows(b, wide, rank, b.size(wide, -1)), [rank - 1])
    at = top_positions(b, squares, b.sizes(b.size(wide, -2)))
    return b.GatherElements(b.Sqrt(squares), at, axis=-1)


@lowers("lstsq")
def lstsq(b: Builder, x: Value, y: Value, rcond: Value, *, driver: str) -> tuple[Value | None, ...]:
    """The shortest of the best solutions. Which other results are empty depends on the driver."""
    width, last = b.size(x, -1), [x.rank - 1]
    reduced = part(b, b.Concat(*reflected(b, x, y), axis=-1), 0, width, -2)
    both = _orthogonal_rows(b, reduced, x.rank, width)
    rows, targets = part(b, both, 0, width, -1), part(b, both, width, END, -1)
    squares = b.reduce("SumSquare", rows, last, True)
    largest = b.reduce("Max", squares, [x.rank - 2], True)
    cutoff = 0.0 if driver == "gels" else scalar(b, rcond, "float64")
    kept = squares > largest * cutoff * cutoff
    solution = matrix_product(b, swapped(b, rows, x.rank), b.Where(kept, targets / squares, 0))
    rank = b.reduce("Sum", kept.to("int32"), [x.rank - 2, x.rank - 1])
    nothing = b.constant([], x.dtype)
    return (
        solution.to(x.dtype),
        nothing if driver == "gelsy" else None,
        None if driver == "gels" else rank,
        nothing if driver == "gelsy" else None,
    )


@lowers("svdvals")
def svdvals(b: Builder, x: Value) -> Value:
    """Unlike svd, Paddle's kernel merges the batch axes into one."""
    values = _singular_values(b, x.to("float64"), x.rank).to(x.dtype)
    return b.Flatten(values, axis=x.rank - 2) if x.rank > 3 else values


@lowers("svd")
def svd(b: Builder, x: Value) -> tuple[None, Value]:
    return None, _singular_values(b, x.to("float64"), x.rank).to(x.dtype)


def _eigenvalues(b: Builder, x: Value, upper: bool) -> Value:
    """In float64, from the largest down. Shifted above 0, they are the singular values."""
    rows, columns, _ = grid(b, x)
    read = rows <= columns if upper else rows >= columns
    symmetric = b.Where(read, x, swapped(b, x, x.rank)).to("float64")
    shift = 2 * b.Sqrt(b.reduce("SumSquare", symmetric, [x.rank - 2, x.rank - 1], True))
    shifted = b.Where(b.Equal(rows, columns), symmetric + shift, symmetric)
    return _singular_values(b, shifted, x.rank) - b.Squeeze(shift, [-1])


@lowers("eigvalsh", "eigh")
def eigvalsh(b: Builder, x: Value, *, uplo: str = "L", UPLO: str = "L") -> Value:
    """The two ops spell their attribute differently."""
    return b.Slice(_eigenvalues(b, x, "U" in (uplo, UPLO)), [-1], [-END], [-1], [-1]).to(x.dtype)


def _rank(b: Builder, x: Value, hermitian: bool, absolute: Value, relative: Value | float) -> Value:
    if hermitian:
        sizes = b.Abs(_eigenvalues(b, x, upper=False))
    else:
        sizes = _singular_values(b, x.to("float64"), x.rank)
    least = b.Max(absolute.to("float64"), b.reduce("Max", sizes, [x.rank - 2]) * relative)
    above = (sizes > b.Unsqueeze(least, [-1])).to("int64")
    return b.Squeeze(b.MatMul(above, b.full(b.sizes(b.size(sizes, -1), 1), 1, "int64")), [-1])


def _rounding(b: Builder, x: Value) -> Value:
    return b.Max(b.size(x, -2), b.size(x, -1)).to("float64") * float(np.finfo(x.dtype).eps)


@lowers("matrix_rank", "matrix_rank_tol")
def matrix_rank(
    b: Builder,
    x: Value,
    limit: Value | None,
    *,
    use_default_tol: bool,
    hermitian: bool,
    tol: float = 0,
) -> Value:
    if use_default_tol:
        return _rank(b, x, hermitian, b.constant(0), _rounding(b, x))
    return _rank(b, x, hermitian, limit or b.constant(float(tol)), 0)


@lowers("matrix_rank_atol_rtol")
def matrix_rank_within(
    b: Builder, x: Value, atol: Value, rtol: Value | None, *, hermitian: bool
) -> Value:
    relative = rtol.to("float64") if rtol else b.Where(b.Equal(atol, 0), _rounding(b, x), 0)
    return _rank(b, x, hermitian, atol, relative)
