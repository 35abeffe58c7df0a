"""Products of vectors and matrices."""

import functools

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import (
    exact_sum,
    is_float,
    matrix_product,
    reshaped,
    swapped,
    unsqueezed,
)
from opdiff.onnx_writer.lowerings.older_einsum import einsum_labels
from opdiff.onnx_writer.lowerings.registry import lowers

# The axis of a cross product for which none was given.
_FIRST_AXIS_OF_THREE = 9


@lowers("matmul")
def matmul(b: Builder, x: Value, y: Value, *, transpose_x: bool, transpose_y: bool) -> Value:
    """Paddle multiplies integers in float32, so it rounds those over 2^24, and so does this.

    The order of additions cannot be copied: in Paddle it varies with the processor, and even with
    a row's place in its batch. So a long sum over 2^24 may still differ in its last bits.
    """
    left = swapped(b, x, x.rank) if transpose_x and x.rank > 1 else x
    right = swapped(b, y, y.rank) if transpose_y and y.rank > 1 else y
    dtype = x.dtype if is_float(x) else "float32"
    return matrix_product(b, left.to(dtype), right.to(dtype)).to(x.dtype)


@lowers("bmm", "mv")
def plain_product(b: Builder, x: Value, y: Value) -> Value:
    return matrix_product(b, x, y)


@lowers("linear_v2")
def linear(
    b: Builder, x: Value, weight: Value, bias: Value, *, transpose_weight: bool = False
) -> Value:
    return matmul(b, x, weight, transpose_x=False, transpose_y=transpose_weight) + bias


@lowers("dot")
def dot(b: Builder, x: Value, y: Value) -> Value:
    return exact_sum(b, x * y, [x.rank - 1])


@lowers("addmm", "baddbmm")
def addmm(b: Builder, term: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Value:
    """With a beta of 0 the term is not read, NaN or not."""
    product = matrix_product(b, x, y) * alpha
    return product + term * beta if beta else product


@lowers("multi_dot")
def multi_dot(b: Builder, factors: list[Value]) -> Value:
    return functools.reduce(functools.partial(matrix_product, b), factors)


def _einsum_shape(b: Builder, factors: list[Value], equation: str) -> Value:
    labels, result = einsum_labels(factors, equation)
    sizes: dict[str, Value] = {}
    for x, term in zip(factors, labels, strict=True):
        for axis, label in enumerate(term):
            size = b.size(x, axis)
            sizes[label] = b.Where(b.Equal(size, 1), sizes.get(label, size), size)
    return b.sizes(*(sizes[label] for label in result))


@lowers("einsum")
def einsum(b: Builder, factors: list[Value], *, equation: str) -> Value:
    equation = equation.replace(" ", "")
    may_be_empty = [x for x in factors if min(x.shape, default=1) <= 0]
    if not may_be_empty or not b.has_quirk("crashes_on_no_rows"):
        return b.Einsum(*factors, equation=equation)
    return b.branch(
        b.Min(*map(b.Size, may_be_empty)) > 0,
        lambda: [b.Einsum(*factors, equation=equation)],
        lambda: [b.full(_einsum_shape(b, factors, equation), 0, factors[0].dtype)],
    )[0]


@lowers("cross")
def cross(b: Builder, x: Value, y: Value, *, axis: int) -> Value:
    def product(axis: int) -> Value:
        def term(first: list[int], second: list[int]) -> Value:
            return b.Gather(x, first, axis=axis) * b.Gather(y, second, axis=axis)

        return term([1, 2, 0], [2, 0, 1]) - term([2, 0, 1], [1, 2, 0])

    def along_first_of_three(axis: int, *others: int) -> Value:
        if x.shape[axis] == 3 or not others:
            return product(axis)
        here = b.Equal(b.size(x, axis), 3)
        return b.branch(here, lambda: [product(axis)], lambda: [along_first_of_three(*others)])[0]

    if axis != _FIRST_AXIS_OF_THREE:
        return product(axis)
    return along_first_of_three(*(k for k, size in enumerate(x.shape) if size in (3, -1)))


@lowers("kron")
def kron(b: Builder, x: Value, y: Value) -> Value:
    rank = max(x.rank, y.rank)
    x, y = (unsqueezed(b, factor, range(rank - factor.rank)) for factor in (x, y))
    blocks = unsqueezed(b, x, range(1, 2 * rank, 2)) * unsqueezed(b, y, range(0, 2 * rank, 2))
    return reshaped(b, blocks, b.Shape(x) * b.Shape(y))
