"""Reductions. Reducing every axis gives a 0-d result."""

import functools
import math
from collections.abc import Sequence

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import (
    WORD,
    Integers,
    any_along,
    as_rows,
    count_along,
    exact_sum,
    flat,
    integers,
    is_float,
    known_axis,
    part,
    positive_axes,
    unsqueezed,
    widened,
)
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.program.model import Type

_MOST_FACTORS_UNROLLED = 8


def reduced_axes(
    b: Builder, x: Value, axis: Integers | Sequence[int], everything: bool = False
) -> list[int]:
    """From an operand or from an attribute."""
    if everything:
        return positive_axes([], x.rank)
    if isinstance(axis, Value):
        return positive_axes(integers(b, axis).known("axis"), x.rank)
    listed = [known_axis(b, item, x.rank) if isinstance(item, Value) else item for item in axis]
    return positive_axes(listed, x.rank)


@lowers("sum")
def total(b: Builder, x: Value, axis: Integers, *, keepdim: bool, results: list[Type]) -> Value:
    dtype, axes = results[0].dtype, reduced_axes(b, x, axis)
    if x.dtype == "bool" and dtype == "int64":
        return b.reduce("Sum", x.to(dtype), axes, keepdim)
    return exact_sum(b, x.to(dtype), axes, keepdim)


@lowers("nansum")
def nansum(b: Builder, x: Value, *, axis: list[int], keepdim: bool, results: list[Type]) -> Value:
    numbers = b.Where(b.IsNaN(x), 0, x) if is_float(x) else x
    return exact_sum(b, numbers.to(results[0].dtype), reduced_axes(b, x, axis), keepdim)


def _mean(b: Builder, x: Value, axes: list[int], keepdim: bool) -> Value:
    """Not ReduceMean, which gives 0 for no elements. Paddle averages integers in float32."""
    real = x if x.dtype == "float64" else x.to("float32")
    summed = b.reduce("Sum", real, axes, keepdim)
    return (summed / count_along(b, x, axes).to(real.dtype)).to(x.dtype)


@lowers("mean")
def mean(b: Builder, x: Value, axis: Integers, *, keepdim: bool) -> Value:
    return _mean(b, x, reduced_axes(b, x, axis), keepdim)


@lowers("mean_all")
def mean_all(b: Builder, x: Value) -> Value:
    return _mean(b, x, reduced_axes(b, x, []), False)


@lowers("var")
def var(b: Builder, x: Value, *, axis: list[int], keepdim: bool, correction: float) -> Value:
    axes, wide = reduced_axes(b, x, axis), widened(x)
    squares = b.reduce("SumSquare", wide - _mean(b, wide, axes, True), axes, keepdim)
    freedom = count_along(b, x, axes).to(wide.dtype) - correction
    return b.Where(freedom < 0, 0, squares / freedom).to(x.dtype)


@lowers("std")
def std(b: Builder, x: Value, *, axis: list[int], keepdim: bool, correction: float) -> Value:
    return b.Sqrt(var(b, x, axis=axis, keepdim=keepdim, correction=correction))


@lowers("prod")
def prod(b: Builder, x: Value, axis: Integers, *, keepdim: bool, reduce_all: bool) -> Value:
    axes = reduced_axes(b, x, axis, reduce_all)
    if is_float(x) or not b.has_quirk("integers_reduced_as_doubles"):
        return b.reduce("Prod", x, axes, keepdim)
    rows, sizes = as_rows(b, x, axes), [x.shape[k] for k in axes]
    if min(sizes, default=1) > 0 and math.prod(sizes) <= _MOST_FACTORS_UNROLLED:
        y = functools.reduce(b.Mul, [b.Gather(rows, k, axis=-1) for k in range(math.prod(sizes))])
    else:
        ones = b.full(part(b, b.Shape(rows), 0, -1), 1, x.dtype)
        (y,) = b.loop(b.size(rows, -1), [ones], lambda k, y: [y * b.Gather(rows, k, axis=-1)])
    return unsqueezed(b, y, axes) if keepdim else y


def _extreme(b: Builder, kind: str, x: Value, axes: list[int], keepdim: bool) -> Value:
    if x.dtype == "int64" and b.has_quirk("int64_compared_by_low_bits"):
        # The high and the low 32 bits are compared apart, each as an int32.
        rest = b.Mod(x, WORD)
        high, low = ((x - rest) / WORD).to("int32"), (rest - WORD // 2).to("int32")
        best = b.reduce(kind, high, axes, True)
        low = b.Where(b.Equal(high, best), low, -WORD // 2 if kind == "Max" else WORD // 2 - 1)
        y = best.to("int64") * WORD + (b.reduce(kind, low, axes, True).to("int64") + WORD // 2)
        return y if keepdim or not axes else b.Squeeze(y, axes)
    y = b.reduce(kind, widened(x), axes, keepdim).to(x.dtype)
    return b.Where(any_along(b, b.IsNaN(x), axes, keepdim), math.nan, y) if is_float(x) else y


@lowers("max")
def largest(b: Builder, x: Value, axis: Integers, *, keepdim: bool) -> Value:
    return _extreme(b, "Max", x, reduced_axes(b, x, axis), keepdim)


@lowers("min")
def smallest(b: Builder, x: Value, axis: Integers, *, keepdim: bool) -> Value:
    return _extreme(b, "Min", x, reduced_axes(b, x, axis), keepdim)


@lowers("amax")
def amax(b: Builder, x: Value, *, axis: list[int], keepdim: bool) -> Value:
    return _extreme(b, "Max", x, reduced_axes(b, x, axis), keepdim)


@lowers("amin")
def amin(b: Builder, x: Value, *, axis: list[int], keepdim: bool) -> Value:
    return _extreme(b, "Min", x, reduced_axes(b, x, axis), keepdim)


@lowers("any")
def any_true(b: Builder, x: Value, *, axis: list[int], keepdim: bool) -> Value:
    return any_along(b, x.to("bool"), reduced_axes(b, x, axis), keepdim)


@lowers("all")
def all_true(b: Builder, x: Value, *, axis: list[int], keepdim: bool) -> Value:
    return ~any_along(b, ~x.to("bool"), reduced_axes(b, x, axis), keepdim)


@lowers("logsumexp")
def logsumexp(b: Builder, x: Value, *, axis: list[int], keepdim: bool, reduce_all: bool) -> Value:
    """As in Paddle, an infinite maximum gives NaN."""
    axes = reduced_axes(b, x, axis, reduce_all)
    top = b.reduce("Max", x, axes, True)
    y = top + b.Log(b.reduce("Sum", b.Exp(x - top), axes, True))
    return y if keepdim or not axes else b.Squeeze(y, axes)


def _norm(b: Builder, x: Value, order: float, axes: list[int], keepdim: bool) -> Value:
    wide = widened(x)
    if order == 0:
        y = b.reduce("Sum", x.to("bool").to(wide.dtype), axes, keepdim)
    elif order in (1, 2):
        y = b.reduce(f"L{order:.0f}", wide, axes, keepdim)
    elif math.isinf(order):
        y = b.reduce("Max" if order > 0 else "Min", b.Abs(wide), axes, keepdim)
    else:
        powers = b.reduce("Sum", b.Pow(b.Abs(wide), b.constant(order, wide.dtype)), axes, keepdim)
        y = b.Pow(powers, b.constant(1 / order, wide.dtype))
    if order < 0 or math.isinf(order):
        y = b.Where(b.Equal(b.Size(x), 0), 0, y)
    return y.to(x.dtype)


@lowers("p_norm")
def p_norm(
    b: Builder, x: Value, *, porder: float, axis: int, keepdim: bool, asvector: bool
) -> Value:
    return _norm(b, x, porder, reduced_axes(b, x, [axis], asvector), keepdim)


@lowers("frobenius_norm")
def frobenius_norm(
    b: Builder, x: Value, axis: Integers, *, keep_dim: bool, reduce_all: bool
) -> Value:
    return _norm(b, x, 2, reduced_axes(b, x, axis, reduce_all), keep_dim)


@lowers("dist")
def dist(b: Builder, x: Value, y: Value, *, p: float) -> Value:
    return _norm(b, x - y, p, [], False)


@lowers("squared_l2_norm")
def squared_l2_norm(b: Builder, x: Value) -> Value:
    return b.reduce("SumSquare", flat(b, x), [0], True)


@lowers("l1_norm")
def l1_norm(b: Builder, x: Value) -> Value:
    return _norm(b, x, 1, [], False)


@lowers("renorm")
def renorm(b: Builder, x: Value, *, p: float, axis: int, max_norm: float) -> Value:
    others = [k for k in range(x.rank) if k != axis % x.rank]
    norms = _norm(b, x, p, others, True) if others else b.Abs(x)
    return b.Where(norms > max_norm, x * (max_norm / norms), x)


@lowers("clip_by_norm")
def clip_by_norm(b: Builder, x: Value, *, max_norm: float) -> Value:
    norm = _norm(b, x, 2, [], False)
    return x * b.Where(norm <= max_norm, 1, max_norm / norm)


@lowers("reduce_as")
def reduce_as(b: Builder, x: Value, target: Value, *, results: list[Type]) -> Value:
    """An axis is summed where the target's size is 1, which may show only at run time."""
    extra, y = x.rank - target.rank, x.to(results[0].dtype)
    if extra:
        y = exact_sum(b, y, range(extra))

    def summed(y: Value, axis: int) -> Value:
        single = b.Equal(b.size(target, axis), 1)
        return b.branch(single, lambda: [exact_sum(b, y, [axis], True)], lambda: [y])[0]

    for axis, size in enumerate(target.shape):
        y = exact_sum(b, y, [axis], True) if size == 1 else summed(y, axis) if size < 0 else y
    return y


def _position(b: Builder, kind: str, x: Value, axis: Value, keepdims: bool, flatten: bool) -> Value:
    """Of the first extreme. Paddle passes over NaN."""
    keys = widened(x)
    if is_float(x):
        keys = b.Where(b.IsNaN(keys), -math.inf if kind == "ArgMax" else math.inf, keys)
    if flatten or not x.rank:
        (at,) = b.node(kind, flat(b, keys), keepdims=0)
        return unsqueezed(b, at, range(x.rank)) if keepdims else at
    return b.node(kind, keys, axis=known_axis(b, axis, x.rank), keepdims=int(keepdims))[0]


@lowers("argmax")
def argmax(
    b: Builder, x: Value, axis: Value, *, keepdims: bool, flatten: bool, results: list[Type]
) -> Value:
    return _position(b, "ArgMax", x, axis, keepdims, flatten).to(results[0].dtype)


@lowers("argmin")
def argmin(
    b: Builder, x: Value, axis: Value, *, keepdims: bool, flatten: bool, results: list[Type]
) -> Value:
    return _position(b, "ArgMin", x, axis, keepdims, flatten).to(results[0].dtype)
