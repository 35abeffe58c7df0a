"""Gradient ops of arithmetic on two tensors, and of matrix products.

``grad`` is the gradient of the result, from which ``f_grad`` computes dx and dy. ``f_double_grad``
is the gradient op of ``f_grad``, and gets the gradients of those two: ``of_dx`` and ``of_dy``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.gradient_terms import Term, product, total, unbroadcast
from opdiff.onnx_writer.lowerings.idioms import matrix_product, swapped, unsqueezed
from opdiff.onnx_writer.lowerings.products import matmul
from opdiff.onnx_writer.lowerings.registry import lowers

Pair = tuple[Value, Value]


def _both(b: Builder, x: Value, y: Value, dx: Value, dy: Value) -> Pair:
    return unbroadcast(b, dx, x, y.shape), unbroadcast(b, dy, y, x.shape)


@lowers("add_grad", "add_triple_grad")
def add_grad(b: Builder, x: Value, y: Value, grad: Value) -> Pair:
    return _both(b, x, y, grad, grad)


@lowers("add_double_grad")
def add_double_grad(b: Builder, _y: Value, grad: Value, of_dx: Term, of_dy: Term) -> Value:
    return b.Expand(total(b, grad, of_dx, of_dy), b.Shape(grad))


@lowers("subtract_grad")
def subtract_grad(b: Builder, x: Value, y: Value, grad: Value) -> Pair:
    return _both(b, x, y, grad, -grad)


@lowers("subtract_double_grad")
def subtract_double_grad(b: Builder, y: Value, grad: Value, of_dx: Term, of_dy: Term) -> Value:
    return add_double_grad(b, y, grad, of_dx, product(of_dy, -1))


@lowers("divide_grad")
def divide_grad(b: Builder, x: Value, y: Value, out: Value, grad: Value) -> Pair:
    return _both(b, x, y, grad / y, -grad * out / y)


@lowers("divide_double_grad")
def divide_double_grad(
    b: Builder, y: Value, out: Value, grad: Value, given_dx: Term, of_dx: Term, of_dy: Term
) -> tuple[Value, Value, Value]:
    change = b.Expand(total(b, out, of_dx, product(of_dy, -out)) / y, b.Shape(out))
    dx = grad / y
    if given_dx is not None:
        # Paddle takes the gradient that it has, unless that was summed over a broadcast.
        dx = b.Where(b.Equal(b.Size(given_dx), b.Size(out)), given_dx, dx)
    return unbroadcast(b, -dx * change, y, out.shape), total(b, out, product(of_dy, -dx)), change


@lowers("elementwise_pow_grad")
def elementwise_pow_grad(b: Builder, x: Value, y: Value, grad: Value) -> Pair:
    dx = b.Where(b.Equal(y, 0), 0, grad * y * b.Pow(x, y - 1))
    dy = b.Where(b.Equal(x, 0) & (y >= 0), 0, grad * b.Log(x) * b.Pow(x, y))
    return _both(b, x, y, dx, dy)


@lowers("atan2_grad")
def atan2_grad(b: Builder, x: Value, y: Value, grad: Value) -> Pair:
    square = x * x + y * y
    return _both(b, x, y, grad * y / square, -grad * x / square)


def _to_chosen(b: Builder, x: Value, y: Value, grad: Value, is_x: Value) -> Pair:
    """Equal operands get half each."""
    dx = b.Where(b.Equal(x, y), grad / 2, b.Where(is_x, grad, 0))
    return _both(b, x, y, dx, grad - dx)


@lowers("maximum_grad")
def maximum_grad(b: Builder, x: Value, y: Value, grad: Value) -> Pair:
    return _to_chosen(b, x, y, grad, x > y)


@lowers("minimum_grad")
def minimum_grad(b: Builder, x: Value, y: Value, grad: Value) -> Pair:
    return _to_chosen(b, x, y, grad, x < y)


@lowers("where_grad")
def where_grad(b: Builder, condition: Value, _x: Value, _y: Value, grad: Value) -> Pair:
    return b.Where(condition, grad, 0), b.Where(condition, 0, grad)


@lowers("masked_fill_grad")
def masked_fill_grad(b: Builder, x: Value, mask: Value, _value: Value, grad: Value) -> Value:
    return unbroadcast(b, b.Where(mask.to("bool"), 0, grad), x, mask.shape)


@dataclass(frozen=True)
class _Product:
    """An op that is linear in x and in y: ``apply(x, y)``, ``dx(grad, y)`` and ``dy(x, grad)``."""

    apply: Callable[[Value, Value], Value]
    dx: Callable[[Value, Value], Value]
    dy: Callable[[Value, Value], Value]


def _elementwise(b: Builder, x: Value, y: Value, _: dict[str, Any]) -> _Product:
    return _Product(
        b.Mul,
        lambda grad, right: unbroadcast(b, grad * right, x, y.shape),
        lambda left, grad: unbroadcast(b, grad * left, y, x.shape),
    )


def _of_matrices(b: Builder, x: Value, y: Value, attributes: dict[str, Any]) -> _Product:
    """A vector counts as one row on the left, and as one column on the right."""
    flip_x, flip_y = (
        attributes["transpose_x"] and x.rank > 1,
        attributes["transpose_y"] and y.rank > 1,
    )
    x_rank, y_rank = max(x.rank, 2), max(y.rank, 2)
    rank = max(x_rank, y_rank)
    row, column = [rank - 2] * (x.rank == 1), [rank - 1] * (y.rank == 1)

    def turned(v: Value, its_rank: int, is_turned: bool) -> Value:
        return swapped(b, v, its_rank) if is_turned else v

    def fitted(found: Value, own: Value, other: Value, added: list[int]) -> Value:
        batch = other.shape[:-2]
        if added:
            return unbroadcast(b, b.Squeeze(found, added), own, (*batch, 1))
        return unbroadcast(b, found, own, (*batch, 1, 1))

    def dx(grad: Value, right: Value) -> Value:
        right = turned(unsqueezed(b, right, [1] * len(column)), y_rank, not flip_y)
        found = matrix_product(b, unsqueezed(b, grad, row + column), right)
        return fitted(turned(found, rank, flip_x), x, y, row)

    def dy(left: Value, grad: Value) -> Value:
        left = turned(unsqueezed(b, left, [0] * len(row)), x_rank, not flip_x)
        found = matrix_product(b, left, unsqueezed(b, grad, row + column))
        return fitted(turned(found, rank, flip_y), y, x, column)

    def apply(left: Value, right: Value) -> Value:
        return matmul(b, left, right, transpose_x=flip_x, transpose_y=flip_y)

    return _Product(apply, dx, dy)


def _register(name: str, kind: Callable[[Builder, Value, Value, dict[str, Any]], _Product]) -> None:
    def summed(
        b: Builder, like: Value, f: Callable[[Value, Value], Value], *pairs: tuple[Term, Term]
    ) -> Value:
        return total(b, like, *(f(u, v) for u, v in pairs if u and v))

    @lowers(f"{name}_grad")
    def first(b: Builder, x: Value, y: Value, grad: Value, *, attributes: dict[str, Any]) -> Pair:
        op = kind(b, x, y, attributes)
        return op.dx(grad, y), op.dy(x, grad)

    @lowers(f"{name}_double_grad")
    def second(
        b: Builder,
        x: Value,
        y: Value,
        grad: Value,
        of_dx: Term,
        of_dy: Term,
        *,
        attributes: dict[str, Any],
    ) -> tuple[Value, ...]:
        op = kind(b, x, y, attributes)
        return (
            summed(b, x, op.dx, (grad, of_dy)),
            summed(b, y, op.dy, (of_dx, grad)),
            summed(b, grad, op.apply, (of_dx, y), (x, of_dy)),
        )

    @lowers(f"{name}_triple_grad")
    def third(
        b: Builder,
        x: Value,
        y: Value,
        grad: Value,
        of_dx: Term,
        of_dy: Term,
        of_first: Term,
        of_second: Term,
        of_third: Term,
        *,
        attributes: dict[str, Any],
    ) -> tuple[Value, ...]:
        """The last three operands are the gradients of the three results of ``second``."""
        op = kind(b, x, y, attributes)
        return (
            summed(b, x, op.dx, (of_third, of_dy)),
            summed(b, y, op.dy, (of_dx, of_third)),
            summed(b, grad, op.apply, (of_first, of_dy), (of_dx, of_second)),
            summed(b, x, op.dx, (grad, of_second), (of_third, y)),
            summed(b, y, op.dy, (of_first, grad), (x, of_third)),
        )


_register("multiply", _elementwise)
_register("matmul", _of_matrices)
