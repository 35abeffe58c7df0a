"""Gradient ops of reductions other than sums and means, and of running sums."""

from collections.abc import Sequence

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import Integers, reshaped, unsqueezed
from opdiff.onnx_writer.lowerings.reductions import reduced_axes
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.scans import cumsum


def _kept(b: Builder, x: Value, axes: Sequence[int], *reduced: Value) -> list[Value]:
    """Tensors of the result's shape, made to broadcast against x."""
    return [unsqueezed(b, v, axes) if 0 < v.rank < x.rank else v for v in reduced]


@lowers("p_norm_grad")
def p_norm_grad(
    b: Builder,
    x: Value,
    out: Value,
    grad: Value,
    *,
    porder: float,
    axis: int,
    epsilon: float,
    asvector: bool,
) -> Value:
    if not 1 <= porder < float("inf"):
        raise DeclinedError(f"Its order is {porder}.")
    out, grad = _kept(b, x, reduced_axes(b, x, [axis], asvector), out, grad)
    if porder == 2:
        return x / (out + epsilon) * grad
    power = b.constant(porder - 1, x.dtype)
    return b.Pow(b.Abs(x), power) / (b.Pow(out, power) + epsilon) * grad * b.Sign(x)


@lowers("frobenius_norm_grad")
def frobenius_norm_grad(
    b: Builder, x: Value, out: Value, grad: Value, axis: Integers, *, reduce_all: bool
) -> Value:
    out, grad = _kept(b, x, reduced_axes(b, x, axis, reduce_all), out, grad)
    return x / (out + 1e-12) * grad


@lowers("max_grad", "min_grad")
def extreme_grad(
    b: Builder, x: Value, out: Value, grad: Value, axis: Integers, *, reduce_all: bool
) -> Value:
    """Equal extremes share the gradient."""
    axes = reduced_axes(b, x, axis, reduce_all)
    out, grad = _kept(b, x, axes, out, grad)
    chosen = b.Equal(x, out).to(x.dtype)
    return grad * chosen / b.reduce("Sum", chosen, axes, keepdims=True)


@lowers("logsumexp_grad")
def logsumexp_grad(
    b: Builder, x: Value, out: Value, grad: Value, *, axis: list[int], reduce_all: bool
) -> Value:
    out, grad = _kept(b, x, reduced_axes(b, x, axis, reduce_all), out, grad)
    return grad * b.Exp(x - out)


@lowers("cumsum_grad")
def cumsum_grad(
    b: Builder, x: Value, grad: Value, axis: Value, *, flatten: bool, exclusive: bool, reverse: bool
) -> Value:
    found = cumsum(b, grad, axis, flatten=flatten, exclusive=exclusive, reverse=not reverse)
    return reshaped(b, found, b.Shape(x)) if flatten else found
