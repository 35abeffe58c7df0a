"""What the layers over images and volumes share: layouts, sizes and padding."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opdiff.onnx_writer.lowerings.builder import Builder, Value

# A number where it is known beforehand, and otherwise a 0-d int64 tensor.
Size: TypeAlias = int | Value
Margins: TypeAlias = tuple[Size, Size]


def quotient(size: Size, divisor: Size) -> Size:
    """Division that truncates towards zero, as Paddle's formulas for sizes do."""
    if isinstance(size, int) and isinstance(divisor, int):
        return int(size / divisor)
    return size / divisor  # type: ignore[return-value]


def at_least(b: Builder, size: Size, least: int) -> Size:
    return max(size, least) if isinstance(size, int) else b.Max(size, least)


def numbers(sizes: Sequence[Size]) -> list[int] | None:
    """The sizes, if all are known beforehand."""
    known = [size for size in sizes if isinstance(size, int)]
    return known if len(known) == len(sizes) else None


def elements(b: Builder, vector: Value, count: int) -> list[Size]:
    if vector.constant is not None:
        return [int(item) for item in vector.constant.flat]
    return [b.Gather(b.sizes(vector), k) for k in range(count)]


def extents(b: Builder, x: Value) -> list[Size]:
    """The sizes after batch and channels. Static ones save the padding and masks of others."""
    return [size if size >= 0 else b.size(x, axis) for axis, size in enumerate(x.shape[2:], 2)]


def is_channels_last(data_format: str) -> bool:
    return data_format.endswith("C") and data_format != "NC"


def permute(b: Builder, x: Value, order: Sequence[int]) -> Value:
    """Transpose an operand, and its declared shape with it."""
    moved = b.Transpose(x, perm=list(order))
    return Value(b, moved.name, x.dtype, tuple(x.shape[axis] for axis in order))


def channels_first(
    b: Builder, x: Value, data_format: str
) -> tuple[Value, Callable[[Value], Value]]:
    """The operand in ONNX's layout, and a function that takes a result back to Paddle's."""
    if not is_channels_last(data_format) or x.rank < 3:
        return x, lambda y: y
    first = permute(b, x, [0, x.rank - 1, *range(1, x.rank - 1)])
    return first, lambda y: b.Transpose(y, perm=[0, *range(2, x.rank), 1])


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A tensor whose first axis broadcasts against one axis of a tensor of this rank."""
    return b.Unsqueeze(vector, list(range(axis + 1 - rank, 0))) if axis + 1 < rank else vector


def margins(
    b: Builder,
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> list[Margins]:
    """The padding before and after each axis."""
    if algorithm == "VALID":
        return [(0, 0)] * len(sizes)
    if algorithm != "SAME":
        if len(paddings) == len(sizes):
            return [(padding, padding) for padding in paddings]
        return list(zip(paddings[::2], paddings[1::2], strict=True))
    found: list[Margins] = []
    for size, width, stride in zip(sizes, kernel, strides, strict=True):
        steps = quotient(size + (stride - 1), stride) - 1
        total = width - 1 if stride == 1 else at_least(b, steps * stride + width - size, 0)
        before = quotient(total, 2)
        found.append((before, total - before))
    return found


def flat(pairs: Sequence[Margins]) -> list[Size]:
    """In ONNX's order: all that go before, then all that go after."""
    return [pair[side] for side in (0, 1) for pair in pairs]


def padded(
    b: Builder, x: Value, pairs: Sequence[Margins], fill: Any = None, mode: str = "constant"
) -> Value:
    """Pad with a pair for every axis."""
    known = numbers(flat(pairs))
    if known is not None and not any(known):
        return x
    return b.Pad(x, known or b.sizes(*flat(pairs)), fill, mode=mode)
