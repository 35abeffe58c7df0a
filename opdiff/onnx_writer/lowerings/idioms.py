"""What the general tensor ops share, much of it a way round a gap in ONNX Runtime's kernels."""

from collections.abc import Callable, Sequence
from typing import Any

from opdiff.onnx_writer.lowerings.builder import Builder, Value

# An operand of whole numbers, such as a shape. A translated program may give it as a list.
Integers = Value | list[Value]
END = 2**63 - 1
WORD = 2**32


def is_float(x: Value) -> bool:
    return "float" in x.dtype


def widened(x: Value) -> Value:
    """In a type for which every arithmetic op has a kernel."""
    if x.dtype in ("bool", "int8", "uint8", "int16"):
        return x.to("int32")
    return x.to("float32") if x.dtype in ("float16", "bfloat16") else x


def scalar(b: Builder, x: Value, dtype: str = "int64") -> Value:
    """An operand of one element as a 0-d tensor."""
    if x.constant is not None:
        return b.constant(x.constant.reshape(()), dtype)
    return b.Reshape(x.to(dtype), [])


def integers(b: Builder, x: Integers) -> Value:
    """As a 1-d int64 operand, with its declared length and its constant."""
    parts = x if isinstance(x, list) else [x]
    constants = [part.constant for part in parts if part.constant is not None]
    if len(constants) == len(parts):
        return b.constant([item for constant in constants for item in constant.flat], "int64")
    length = len(x) if isinstance(x, list) else x.shape[0] if x.rank else 1
    return Value(b, b.sizes(*parts).name, "int64", (length,))


def known_axis(b: Builder, axis: Value, rank: int) -> int:
    return int(integers(b, axis).known("axis")[0]) % max(rank, 1)


def positive_axes(axes: Sequence[int], rank: int) -> list[int]:
    """No axes means all. ONNX Runtime ignores a negative axis when it reduces an empty tensor."""
    return sorted({axis % rank for axis in axes}) if axes and rank else list(range(rank))


def flat(b: Builder, x: Value) -> Value:
    return b.Reshape(x, [-1])


def part(b: Builder, x: Value, start: int | Value, stop: int | Value, axis: int = 0) -> Value:
    bounds = [b.sizes(bound) if isinstance(bound, Value) else [bound] for bound in (start, stop)]
    return b.Slice(x, *bounds, [axis])


def reversed_along(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.Slice(x, [-1] * len(axes), [-END] * len(axes), list(axes), [-1] * len(axes))


def reshaped(b: Builder, x: Value, shape: Value) -> Value:
    """To a shape without -1, in which 0 means 0 and not "as the input"."""
    if b.opset >= 14:
        return b.Reshape(x, shape, allowzero=1)
    if x.declared is not None and min(x.shape, default=1) > 0:
        return b.Reshape(x, shape)
    # The input first gets a size of 0 wherever the shape has one.
    zeros_or_ones = b.Concat((shape > 0).to("int64"), [1], axis=0)
    return b.Reshape(b.Expand(flat(b, x), zeros_or_ones), shape)


def transposed(b: Builder, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else b.Transpose(x, perm=list(order))


def swapped(b: Builder, x: Value, rank: int, first: int = -2, second: int = -1) -> Value:
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return transposed(b, x, order)


def count_along(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """The number of elements that a reduction over these axes takes in."""
    if len(axes) < 2:
        return b.size(x, axes[0]) if axes else b.constant(1, "int64")
    return b.reduce("Prod", b.Gather(b.Shape(x), list(axes)))


def as_rows(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """An operand with these axes, in this order, merged into a last one."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    moved = transposed(b, x, [*kept, *axes])
    if len(axes) == 1:
        return moved
    return reshaped(b, moved, b.sizes(*(b.size(x, k) for k in kept), count_along(b, x, axes)))


def unsqueezed(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.Unsqueeze(x, list(axes)) if axes else x


def appended(b: Builder, x: Value, fill: Any) -> Value:
    """With one more element on the last axis."""
    column = b.full(b.sizes(part(b, b.Shape(x), 0, -1), 1), fill, x.dtype)
    return b.Concat(x, column, axis=-1)


def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """For bool and int16 too."""
    return b.Where(condition, widened(x), widened(y)).to(x.dtype)


def is_nan(b: Builder, x: Value) -> Value:
    return b.IsNaN(x) if is_float(x) else b.full(b.Shape(x), False, "bool")


def any_along(b: Builder, mask: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    return b.reduce("Sum", mask.to("float32"), axes, keepdims) > 0


def true_at(b: Builder, mask: Value) -> list[Value]:
    """For each axis of an operand, the coordinates at which it holds."""
    found = b.NonZero(mask)
    return [b.Gather(found, axis) for axis in range(mask.rank)]


def exact_sum(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Integers keep their low bits, and wrap as they do in Paddle."""
    if is_float(x) or not b.has_quirk("integers_reduced_as_doubles"):
        return b.reduce("Sum", widened(x), axes, keepdims).to(x.dtype)
    if x.dtype != "int64":
        return b.reduce("Sum", x.to("int64"), axes, keepdims).to(x.dtype)
    high = x / WORD
    low = b.reduce("Sum", x - high * WORD, axes, keepdims)
    return b.reduce("Sum", high, axes, keepdims) * WORD + low


def matrix_product(b: Builder, x: Value, y: Value) -> Value:
    """ONNX Runtime 1.22 fuses a Transpose into a MatMul, then has no kernel for that in float64.

    A Sum of one term keeps the two apart, also where the Transpose belongs to an earlier op.
    """
    return b.MatMul(b.Sum(x), b.Sum(y)) if x.dtype == "float64" else b.MatMul(x, y)


def cosine(b: Builder, x: Value) -> Value:
    """ONNX Runtime 1.22 has only Sin in float64. The quotient is more exact near the zeros."""
    if x.dtype != "float64":
        return b.Cos(x)
    size, half = b.Abs(x), b.Sin(x / 2)
    return b.Where((size > 1) & (size < 1e300), b.Sin(2 * x) / (2 * b.Sin(x)), 1 - 2 * half * half)


def bit_length(b: Builder, count: Value) -> Value:
    return b.reduce("Sum", (count >= [2**k for k in range(48)]).to("int64"))


def repeated(x: Value, times: int, multiply: Callable[[Value, Value], Value]) -> Value:
    """A power of at least 1, by squaring."""
    if times == 1:
        return x
    half = repeated(x, times // 2, multiply)
    square = multiply(half, half)
    return multiply(square, x) if times % 2 else square
