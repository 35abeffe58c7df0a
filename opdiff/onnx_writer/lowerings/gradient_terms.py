"""What gradient ops share. Paddle leaves out an operand that is all zeros, so it is None here."""

import functools
import operator
from collections.abc import Sequence

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import reshaped

Term = Value | None


def product(first: Term, *others: Term | float) -> Term:
    if first is None or any(factor is None for factor in others):
        return None
    return functools.reduce(operator.mul, others, first)


def total(b: Builder, like: Value, *terms: Term) -> Value:
    """Without any term, zeros of the shape of ``like``."""
    given = [term for term in terms if term is not None]
    return functools.reduce(operator.add, given) if given else b.full(b.Shape(like), 0, like.dtype)


def sum_of_repeats(b: Builder, grad: Value, x: Value, axes: Sequence[int]) -> Value:
    """The gradient of x, from that of a tensor of its rank that repeats it along these axes."""
    if not axes:
        return grad
    sizes: list[Value] = []
    for axis in range(x.rank):
        own = b.size(x, axis)
        sizes += [b.size(grad, axis) / b.Max(own, 1), own] if axis in axes else [own]
    repeats = [axis + k for k, axis in enumerate(axes)]
    return b.reduce("Sum", reshaped(b, grad, b.sizes(*sizes)), repeats)


def unbroadcast(b: Builder, grad: Value, x: Value, other: Sequence[int]) -> Value:
    """The gradient of x, from that of its broadcast with a tensor declared as ``other``."""
    if (added := len(other) - x.rank) > 0:
        grad = b.reduce("Sum", grad, range(added))
    wider = [k for k in range(x.rank) if k + added >= 0 and other[k + added] != 1]
    if ones := [k for k in wider if x.shape[k] == 1]:
        grad = b.reduce("Sum", grad, ones, keepdims=True)
    # A dynamic axis may turn out to be 1.
    return sum_of_repeats(b, grad, x, [k for k in wider if x.shape[k] < 0])
