"""Ops that rearrange or repeat elements."""

import functools

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import (
    END,
    Integers,
    any_along,
    count_along,
    flat,
    integers,
    known_axis,
    part,
    positive_axes,
    reshaped,
    reversed_along,
    transposed,
    unsqueezed,
)
from opdiff.onnx_writer.lowerings.ordering import bisect
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.program.model import Type
from opdiff.targets import forms


def _length(operand: Value, what: str) -> int:
    if operand.shape[0] < 0:
        raise DeclinedError(f"The number of its {what} is only known at run time.")
    return operand.shape[0]


@lowers("squeeze")
def squeeze(b: Builder, x: Value, axis: Integers) -> Value:
    """Paddle leaves an axis that is not 1 alone, so the rank may depend on the sizes."""
    axes = integers(b, axis)
    if not x.rank:
        return x
    if axes.constant is not None:
        listed = [k for k in positive_axes(axes.known("axis"), x.rank) if x.shape[k] in (1, -1)]
        # Where ranks are fixed, a dynamic axis is squeezed always, as Paddle declares it to be.
        if b.lacks(forms.COMPUTED_AXES) or all(x.shape[k] == 1 for k in listed):
            return b.Squeeze(x, listed) if listed else x
        named = b.constant([k in listed for k in range(x.rank)])
    else:
        matches = b.Equal(b.Unsqueeze(b.Mod(axes, x.rank), [1]), list(range(x.rank)))
        named = any_along(b, matches, [0]) | b.Equal(b.Size(axes), 0)
    # A spare axis is always squeezed, since Squeeze takes no axes to mean all.
    ones = b.NonZero(named & b.Equal(b.Shape(x), 1))
    return b.Squeeze(b.Unsqueeze(x, [0]), b.sizes(0, ones + 1))


@lowers("unsqueeze")
def unsqueeze(b: Builder, x: Value, axis: Integers) -> Value:
    """Each axis counts in the result of inserting those before it."""
    axes = integers(b, axis)
    for k in range(_length(axes, "axes")):
        x = b.Unsqueeze(x, part(b, axes, k, k + 1) if axes.constant is None else [axes.constant[k]])
    return x


@lowers("reshape")
def reshape(b: Builder, x: Value, shape: Integers) -> Value:
    """A 0 copies the size of that axis, unless x is empty."""
    sizes = integers(b, shape)
    if sizes.constant is not None and (sizes.constant.all() or min(x.shape, default=1) > 0):
        return b.Reshape(x, sizes)

    def empty() -> list[Value]:
        def product(factors: Value) -> Value:
            return b.reduce("Prod", b.Max(factors, 1))

        rest = b.Where(any_along(b, b.Equal(sizes, 0), []), product(b.Shape(x)) / product(sizes), 0)
        return [b.full(b.Where(sizes < 0, rest, sizes), 0, x.dtype)]

    return b.branch(b.Equal(b.Size(x), 0), empty, lambda: [b.Reshape(x, sizes)])[0]


@lowers("flatten")
def flatten(b: Builder, x: Value, *, start_axis: int, stop_axis: int) -> Value:
    if not x.rank:
        return flat(b, x)
    start, stop, shape = start_axis % x.rank, stop_axis % x.rank + 1, b.Shape(x)
    merged = count_along(b, x, range(start, stop))
    return reshaped(b, x, b.sizes(part(b, shape, 0, start), merged, part(b, shape, stop, END)))


@lowers("transpose")
def transpose(b: Builder, x: Value, *, perm: list[int]) -> Value:
    return transposed(b, x, [axis % x.rank for axis in perm])


@lowers("expand")
def expand(b: Builder, x: Value, shape: Integers) -> Value:
    return b.Expand(x, b.Abs(integers(b, shape)))


@lowers("expand_as")
def expand_as(b: Builder, x: Value, y: Value | None, *, target_shape: list[int]) -> Value:
    return b.Expand(x, [abs(size) for size in target_shape] if y is None else b.Shape(y))


@lowers("broadcast_tensors")
def broadcast_tensors(b: Builder, tensors: list[Value]) -> list[Value]:
    first = tensors[0]
    for other in tensors[1:]:
        first = b.Expand(first, b.Shape(other))
    return [first, *(b.Expand(x, b.Shape(first)) for x in tensors[1:])]


@lowers("meshgrid")
def meshgrid(b: Builder, tensors: list[Value]) -> list[Value]:
    shape, rank = b.sizes(*map(b.Size, tensors)), len(tensors)
    lines = [unsqueezed(b, flat(b, x), range(1, rank - k)) for k, x in enumerate(tensors)]
    return [b.Expand(line, shape) for line in lines]


@lowers("tile")
def tile(b: Builder, x: Value, repeat_times: Integers) -> Value:
    times = integers(b, repeat_times)
    extra = _length(times, "repeats") - x.rank
    if not x.rank and not extra:
        return x
    return b.Tile(unsqueezed(b, x, range(extra)), b.sizes(*[1] * -extra, times))


@lowers("concat")
def concat(b: Builder, tensors: list[Value], axis: Value) -> Value:
    return b.Concat(*tensors, axis=known_axis(b, axis, tensors[0].rank))


def _columns(b: Builder, tensors: list[Value], start: int, length: int) -> list[Value]:
    """A negative length means all that follow."""
    stop = END if length < 0 or start < 0 <= start + length else start + length
    return [part(b, x, start, stop, axis=1) for x in tensors]


@lowers("partial_concat")
def partial_concat(b: Builder, tensors: list[Value], *, start_index: int, length: int) -> Value:
    return b.Concat(*_columns(b, tensors, start_index, length), axis=1)


@lowers("partial_sum")
def partial_sum(b: Builder, tensors: list[Value], *, start_index: int, length: int) -> Value:
    return functools.reduce(b.Add, _columns(b, tensors, start_index, length))


@lowers("stack")
def stack(b: Builder, tensors: list[Value], *, axis: int) -> Value:
    return b.Concat(*(b.Unsqueeze(x, [axis]) for x in tensors), axis=axis)


@lowers("split")
def split(
    b: Builder, x: Value, sections: Integers, axis: Value, *, results: list[Type]
) -> list[Value]:
    along, sizes = known_axis(b, axis, x.rank), integers(b, sections)
    if sizes.constant is None or (sizes.constant < 0).any():
        sizes = b.Where(sizes < 0, b.size(x, along) - b.reduce("Sum", sizes) - 1, sizes)
    return b.node("Split", x, sizes, results=len(results[0].items), axis=along)


@lowers("split_with_num")
def split_with_num(b: Builder, x: Value, axis: Value, *, num: int) -> list[Value]:
    along = known_axis(b, axis, x.rank)
    return b.node("Split", x, b.Expand(b.size(x, along) / num, [num]), results=num, axis=along)


@lowers("flip")
def flip(b: Builder, x: Value, *, axis: list[int]) -> Value:
    return reversed_along(b, x, positive_axes(axis, x.rank)) if axis and x.rank else x


@lowers("roll")
def roll(b: Builder, x: Value, shifts: Integers, *, axis: list[int]) -> Value:
    y, distances = x if axis else flat(b, x), integers(b, shifts)
    for k, along in enumerate(axis or [0]):
        shift = b.Mod(b.Gather(distances, [k]), b.Max(b.size(y, along), 1))
        y = b.Concat(part(b, y, -shift, END, along), part(b, y, 0, -shift, along), axis=along)
    return y if axis else reshaped(b, y, b.Shape(x))


@lowers("repeat_interleave")
def repeat_interleave(b: Builder, x: Value, *, repeats: int, axis: int) -> Value:
    return b.Gather(x, b.arange(b.size(x, axis) * repeats) / max(repeats, 1), axis=axis)


@lowers("repeat_interleave_with_tensor_index")
def repeat_each(b: Builder, x: Value, repeats: Value, *, axis: int) -> Value:
    counts = b.Expand(repeats.to("int64"), b.sizes(b.size(x, axis)))
    sources = bisect(b, b.CumSum(counts, 0), b.arange(b.reduce("Sum", counts)), right=True)
    return b.Gather(x, sources, axis=axis)


@lowers("reverse")
def reverse(b: Builder, x: Value, axis: Integers) -> Value:
    return flip(b, x, axis=integers(b, axis).known("axis"))


@lowers("unbind", "unstack")
def unbind(b: Builder, x: Value, *, axis: int, results: list[Type]) -> list[Value]:
    return [b.Gather(x, k, axis=axis) for k in range(len(results[0].items))]


@lowers("assign", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d", "print")
def copy(b: Builder, x: Value) -> Value:
    return b.Identity(x)


@lowers("shape", "shape64")
def shape_of(b: Builder, x: Value, *, results: list[Type]) -> Value:
    return b.Shape(x).to(results[0].dtype)


@lowers("numel")
def numel(b: Builder, x: Value) -> Value:
    return b.Size(x)
