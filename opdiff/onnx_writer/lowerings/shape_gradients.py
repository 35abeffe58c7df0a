"""Gradient ops of sums, and of the ops that rearrange or repeat elements."""

from dataclasses import replace

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.gradient_terms import sum_of_repeats, total, unbroadcast
from opdiff.onnx_writer.lowerings.idioms import (
    Integers,
    count_along,
    integers,
    known_axis,
    reshaped,
    transposed,
    unsqueezed,
)
from opdiff.onnx_writer.lowerings.padding import pad3d
from opdiff.onnx_writer.lowerings.reductions import reduced_axes
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.shapes import roll, stack
from opdiff.onnx_writer.lowerings.slicing import set_value_with_tensor
from opdiff.onnx_writer.lowerings.spatial import padded


@lowers("sum_grad")
def sum_grad(b: Builder, x: Value, grad: Value, axis: Integers, *, reduce_all: bool) -> Value:
    if 0 < grad.rank < x.rank:
        grad = unsqueezed(b, grad, reduced_axes(b, x, axis, reduce_all))
    return b.Expand(grad.to(x.dtype), b.Shape(x))


@lowers("mean_grad")
def mean_grad(b: Builder, x: Value, grad: Value, axis: Integers, *, reduce_all: bool) -> Value:
    count = count_along(b, x, reduced_axes(b, x, axis, reduce_all))
    return sum_grad(b, x, grad, axis, reduce_all=reduce_all) / count.to(x.dtype)


@lowers("reshape_grad", "reshape_double_grad", "flatten_grad", "squeeze_grad", "unsqueeze_grad")
def reshape_grad(b: Builder, x: Value, grad: Value, _axis: Integers | None) -> Value:
    return reshaped(b, grad, b.Shape(x))


@lowers("transpose_grad")
def transpose_grad(b: Builder, grad: Value, *, perm: list[int]) -> Value:
    return transposed(b, grad, np.argsort([axis % grad.rank for axis in perm]).tolist())


@lowers("expand_grad", "expand_as_grad")
def expand_grad(b: Builder, x: Value, grad: Value, _shape: Integers | None) -> Value:
    return unbroadcast(b, grad, x, grad.shape)


@lowers("tile_grad")
def tile_grad(b: Builder, x: Value, grad: Value, _times: Integers) -> Value:
    if grad.rank > x.rank:
        grad = b.reduce("Sum", grad, range(grad.rank - x.rank))
    return sum_of_repeats(b, grad, x, range(x.rank))


@lowers("repeat_interleave_grad")
def repeat_interleave_grad(b: Builder, x: Value, grad: Value, *, repeats: int, axis: int) -> Value:
    sizes, after = [b.size(x, k) for k in range(x.rank)], axis % x.rank + 1
    apart = reshaped(b, grad, b.sizes(*sizes[:after], repeats, *sizes[after:]))
    return b.reduce("Sum", apart, [after])


@lowers("roll_grad")
def roll_grad(b: Builder, _x: Value, grad: Value, shifts: Integers, *, axis: list[int]) -> Value:
    distances = integers(b, shifts)
    return roll(b, grad, replace(-distances, declared=distances.shape), axis=axis)


@lowers("pad_grad")
def pad_grad(b: Builder, _x: Value, grad: Value, _value: Value, *, paddings: list[int]) -> Value:
    pairs = zip(paddings[::2], paddings[1::2], strict=True)
    return padded(b, grad, [(-before, -after) for before, after in pairs])


@lowers("pad3d_grad")
def pad3d_grad(
    b: Builder, _x: Value, grad: Value, paddings: Value, *, mode: str, data_format: str
) -> Value:
    if mode != "constant":
        raise DeclinedError(f"Its mode is {mode}.")
    crops = -paddings if paddings.constant is None else b.constant(-paddings.constant)
    return pad3d(b, grad, crops, mode=mode, pad_value=0, data_format=data_format)


@lowers("concat_grad")
def concat_grad(b: Builder, tensors: list[Value], grad: Value, axis: Value) -> list[Value]:
    along = known_axis(b, axis, grad.rank)
    sizes = b.sizes(*(b.size(x, along) for x in tensors))
    return b.node("Split", grad, sizes, results=len(tensors), axis=along)


@lowers("stack_grad")
def stack_grad(b: Builder, tensors: list[Value], grad: Value, *, axis: int) -> list[Value]:
    return [b.Gather(grad, k, axis=axis) for k in range(len(tensors))]


lowers("unstack_grad")(stack)


@lowers("slice_grad")
def slice_grad(
    b: Builder,
    x: Value,
    grad: Value,
    starts: Integers,
    _ends: Integers,
    *,
    axes: list[int],
    decrease_axis: list[int],
) -> Value:
    grad = unsqueezed(b, grad, sorted(axis % x.rank for axis in decrease_axis))
    spare, first = b.Shape(x) - b.Shape(grad), integers(b, starts)
    first = b.Where(first < 0, first + b.Gather(b.Shape(x), axes), first)
    before = b.ScatterElements(np.zeros(x.rank, "int64"), axes, b.Where(first < 0, 0, first))
    before = b.Where(before < spare, before, spare)
    return b.Pad(grad, b.Concat(before, spare - before, axis=0))


@lowers("strided_slice_grad")
def strided_slice_grad(
    b: Builder,
    x: Value,
    grad: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    *,
    axes: list[int],
) -> Value:
    zeros = replace(total(b, x), declared=x.shape)
    return set_value_with_tensor(
        b, zeros, grad, starts, ends, steps, axes=axes, decrease_axes=[], none_axes=[]
    )
