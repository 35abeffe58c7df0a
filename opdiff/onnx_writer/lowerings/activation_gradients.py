"""Gradient ops of functions of one element, such as ``tanh_grad`` and ``tanh_double_grad``.

``f_grad`` multiplies a gradient by f's slope. Paddle gives it either f's operand or f's result,
called x here in both cases. ``f_double_grad`` is the gradient op of ``f_grad``, and
``f_triple_grad`` is that of ``f_double_grad``. They need the derivatives of the slope by x.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from opdiff.onnx_writer.lowerings.activations import sigmoid
from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.elementary import cosh, erf, sinh
from opdiff.onnx_writer.lowerings.gradient_terms import Term, product, total
from opdiff.onnx_writer.lowerings.idioms import cosine, scalar
from opdiff.onnx_writer.lowerings.registry import Lowering, lowers

# From the builder, x and the attributes: the slope, then as many of its derivatives as are needed.
Slopes = Callable[[Builder, Value, dict[str, Any]], Sequence[Value | float]]


def _register(name: str, orders: int, slopes: Slopes) -> None:
    def first(b: Builder, x: Value, grad: Value, *, attributes: dict[str, Any]) -> Value:
        return grad * slopes(b, x, attributes)[0]

    def second(
        b: Builder, x: Value, grad: Term, of_dx: Value, *, attributes: dict[str, Any]
    ) -> tuple[Value, Value]:
        slope, bend, *_ = slopes(b, x, attributes)
        return total(b, x, product(grad, of_dx, bend)), of_dx * slope

    def third(
        b: Builder,
        x: Value,
        grad: Term,
        of_dx: Term,
        of_first: Term,
        of_second: Term,
        *,
        attributes: dict[str, Any],
    ) -> tuple[Value, Value, Value]:
        """The last two operands are the gradients of the two results of ``second``."""
        slope, bend, change = slopes(b, x, attributes)
        return (
            total(b, x, product(of_first, grad, of_dx, change), product(of_second, of_dx, bend)),
            total(b, x, product(of_first, of_dx, bend)),
            total(b, x, product(of_first, grad, bend), product(of_second, slope)),
        )

    kinds: list[tuple[str, Lowering]] = [("", first), ("_double", second), ("_triple", third)]
    for kind, lowering in kinds[:orders]:
        lowers(f"{name}{kind}_grad")(lowering)


def _power(b: Builder, x: Value, attributes: dict[str, Any]) -> list[Value | float]:
    found: list[Value | float] = []
    factor, exponent = 1.0, attributes["y"]
    for _ in range(3):
        factor, exponent = factor * exponent, exponent - 1
        found.append(factor * b.Pow(x, b.constant(exponent, x.dtype)) if factor else 0)
    return found


def _softplus(b: Builder, x: Value, attributes: dict[str, Any]) -> list[Value]:
    scaled = x * attributes["beta"]
    is_straight = scaled > attributes["threshold"]
    bend = attributes["beta"] / (2 + b.Exp(scaled) + b.Exp(-scaled))
    return [b.Where(is_straight, 1, sigmoid(b, scaled)), b.Where(is_straight, 0, bend)]


def _gelu(b: Builder, x: Value, attributes: dict[str, Any]) -> list[Value]:
    if not attributes["approximate"]:
        density = b.Exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
        return [0.5 * (1 + erf(b, x / math.sqrt(2))) + x * density]
    scale, square = math.sqrt(2 / math.pi), 0.044715 * x * x
    gate = b.Tanh(scale * x * (1 + square))
    return [0.5 * (1 + gate + x * (1 - gate * gate) * scale * (1 + 3 * square))]


def _silu(b: Builder, x: Value, _: object = None) -> list[Value]:
    gate = sigmoid(b, x)
    return [gate * (1 + x * (1 - gate))]


def _mish(b: Builder, x: Value, attributes: dict[str, Any]) -> list[Value]:
    soft = b.Where(x > attributes["lambda"], x, b.Log(1 + b.Exp(x)))
    gate = b.Tanh(soft)
    return [gate + x * (1 - gate * gate) * sigmoid(b, x)]


def _celu(b: Builder, x: Value, attributes: dict[str, Any]) -> list[Value]:
    slope = b.Exp(b.Min(x, 0) / attributes["alpha"])
    return [slope, b.Where(x > 0, 0, slope / attributes["alpha"])]


def _selu(b: Builder, x: Value, attributes: dict[str, Any]) -> list[Value]:
    return [b.Where(x > 0, attributes["scale"], x + attributes["scale"] * attributes["alpha"])]


def _stanh(b: Builder, x: Value, attributes: dict[str, Any]) -> list[Value]:
    inner, outer = attributes["scale_a"], attributes["scale_b"]
    return [inner * outer * (1 - _squared(b.Tanh(inner * x)))]


def _squared(x: Value) -> Value:
    return x * x


_register("tanh", 3, lambda b, x, _: [1 - x * x, -2 * x, -2])
_register("sigmoid", 3, lambda b, x, _: [x * (1 - x), 1 - 2 * x, -2])
_register("sin", 3, lambda b, x, _: [cosine(b, x), -b.Sin(x), -cosine(b, x)])
_register("cos", 3, lambda b, x, _: [-b.Sin(x), -cosine(b, x), b.Sin(x)])
_register("pow", 3, _power)
_register("square", 2, lambda b, x, _: [2 * x, 2])
_register("log", 2, lambda b, x, _: [1 / x, -1 / (x * x)])
_register("softplus", 2, _softplus)
_register("celu", 2, _celu)
_register("gelu", 1, _gelu)
_register("swish", 1, _silu)
_register("mish", 1, _mish)
_register("selu", 1, _selu)
_register("stanh", 1, _stanh)
_register("exp", 1, lambda b, x, _: [x])
_register("expm1", 1, lambda b, x, _: [x + 1])
_register("log1p", 1, lambda b, x, _: [1 / (x + 1)])
_register("sqrt", 1, lambda b, x, _: [0.5 / x])
_register("rsqrt", 1, lambda b, x, _: [-0.5 * x * x * x])
_register("reciprocal", 1, lambda b, x, _: [-x * x])
_register("tan", 1, lambda b, x, _: [1 / _squared(cosine(b, x))])
_register("atan", 1, lambda b, x, _: [1 / (1 + x * x)])
_register("asin", 1, lambda b, x, _: [1 / b.Sqrt(1 - x * x)])
_register("acos", 1, lambda b, x, _: [-1 / b.Sqrt(1 - x * x)])
_register("sinh", 1, lambda b, x, _: [cosh(b, x)])
_register("cosh", 1, lambda b, x, _: [sinh(b, x)])
_register("erf", 1, lambda b, x, _: [2 / math.sqrt(math.pi) * b.Exp(-x * x)])
_register("softsign", 1, lambda b, x, _: [1 / _squared(1 + b.Abs(x))])
_register("logsigmoid", 1, lambda b, x, _: [sigmoid(b, -x)])


@lowers("silu_grad")
def silu_grad(b: Builder, x: Value, _out: Value, grad: Value) -> Value:
    return grad * _silu(b, x)[0]


@lowers("relu_grad", "relu_double_grad")
def relu_grad(b: Builder, out: Value, grad: Value) -> Value:
    return grad * (out > 0).to(grad.dtype)


@lowers("leaky_relu_grad")
def leaky_relu_grad(b: Builder, x: Value, grad: Value, *, negative_slope: float) -> Value:
    return b.Where(x < 0, grad * negative_slope, grad)


@lowers("leaky_relu_double_grad")
def leaky_relu_double_grad(b: Builder, x: Value, grad: Value, *, negative_slope: float) -> Value:
    """At 0, Paddle takes the other slope here."""
    return b.Where(x > 0, grad, grad * negative_slope)


@lowers("abs_grad", "abs_double_grad")
def abs_grad(b: Builder, x: Value, grad: Value) -> Value:
    return grad * b.Sign(x)


@lowers("clip_grad", "clip_double_grad")
def clip_grad(b: Builder, x: Value, grad: Value, low: Value, high: Value) -> Value:
    return b.Where((x >= scalar(b, low, x.dtype)) & (x <= scalar(b, high, x.dtype)), grad, 0)


@lowers("elu_grad")
def elu_grad(b: Builder, x: Value, out: Value, grad: Value, *, alpha: float) -> Value:
    return b.Where((out if alpha > 0 else x) > 0, grad, grad * (out + alpha))


@lowers("elu_double_grad")
def elu_double_grad(
    b: Builder, x: Value, grad: Value, of_dx: Value, *, alpha: float
) -> tuple[Value, Value]:
    bent = of_dx * alpha * b.Exp(x)
    return b.Where(x > 0, 0, grad * bent), b.Where(x > 0, of_dx, bent)


@lowers("sqrt_double_grad")
def sqrt_double_grad(b: Builder, out: Value, dx: Value, of_dx: Value) -> tuple[Value, Value]:
    return -dx * of_dx / out, 0.5 * of_dx / out


@lowers("rsqrt_double_grad")
def rsqrt_double_grad(b: Builder, out: Value, dx: Value, of_dx: Value) -> tuple[Value, Value]:
    return 3 / out * dx * of_dx, -0.5 * of_dx * out * out * out


@lowers("softmax_grad")
def softmax_grad(b: Builder, out: Value, grad: Value, *, axis: int) -> Value:
    return (grad - b.reduce("Sum", grad * out, [axis % out.rank], keepdims=True)) * out


@lowers("log_softmax_grad")
def log_softmax_grad(b: Builder, out: Value, grad: Value, *, axis: int) -> Value:
    return grad - b.Exp(out) * b.reduce("Sum", grad, [axis % out.rank], keepdims=True)
