"""The shape of a node's result, where ONNX's own inference knows too little or too much."""

import functools
from collections.abc import Callable, Sequence
from itertools import zip_longest

import onnx_ir as ir

from opdiff.onnx_writer.folding.facts import Elements, Fact, Size, product, quotient
from opdiff.onnx_writer.folding.nodes import is_given

# An end of a slice from here on means "to the end". Paddle's programs often use this very number.
TO_THE_END = 2**31 - 1
Rule = Callable[[ir.Node, Sequence[Fact]], Elements | None]


def optional(facts: Sequence[Fact], position: int) -> Fact:
    return facts[position] if position < len(facts) else Fact()


def common(first: Elements | None, second: Elements | None) -> Elements | None:
    """The sizes on which two shapes agree."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def _concat(node: ir.Node, facts: Sequence[Fact]) -> Elements | None:
    """ONNX takes the other axes to be equal, but in ONNX Runtime an empty part may differ."""
    shapes: list[Elements | None] = [fact.shape for fact in facts]
    if not (agreed := functools.reduce(common, shapes)):
        return None
    axis = node.attributes["axis"].as_int() % len(agreed)
    return *agreed[:axis], None, *agreed[axis + 1 :]


def _reshape(node: ir.Node, facts: Sequence[Fact]) -> Elements | None:
    """A size that is 0 at run time copies the operand's, so a dynamic one is not taken as it is."""
    old, wanted = facts[0].shape, facts[1].elements
    if wanted is None:
        return None
    literal = node.attributes.get_int("allowzero", 0)
    new: list[Size | None] = []
    for axis, size in enumerate(wanted):
        own = old[axis] if old and axis < len(old) else None
        if isinstance(size, int) and size < 0:
            new.append(None)
        elif literal or (isinstance(size, int) and size > 0) or (old and axis >= len(old)):
            new.append(size)
        else:
            new.append(own if size in (0, own) else None)
    if old is not None and new.count(None) == 1:
        others = product(size for size in new if size is not None)
        # If the others may be 0, the number of elements says nothing about a size that is given.
        if isinstance(others, int) or wanted[new.index(None)] == -1:
            new[new.index(None)] = quotient(product(old), others)
    return tuple(new)


def _broadcast(first: Size | None, second: Size | None) -> Size | None:
    if first in (1, second) or second == 1:
        return second if first == 1 else first
    return next((size for size in (first, second) if isinstance(size, int)), None)


def _expand(node: ir.Node, facts: Sequence[Fact]) -> Elements | None:
    if facts[0].shape is None or facts[1].elements is None:
        return None
    pairs = zip_longest(facts[0].shape[::-1], facts[1].elements[::-1], fillvalue=1)
    return tuple(_broadcast(*pair) for pair in pairs)[::-1]


def _range(node: ir.Node, facts: Sequence[Fact]) -> Elements | None:
    return facts[1].elements if (facts[0].numbers, facts[2].numbers) == ([0], [1]) else None


def _resize(node: ir.Node, facts: Sequence[Fact]) -> Elements | None:
    if {"axes", "keep_aspect_ratio_policy"} & node.attributes.keys():
        return None
    scales, shape = optional(facts, 2).array, facts[0].shape
    if scales is None or not scales.size or shape is None or facts[0].count is not None:
        return optional(facts, 3).elements or None
    return tuple(
        product([size, int(scale)]) if scale.is_integer() else None
        for size, scale in zip(shape, scales.tolist(), strict=False)
    )


def slices(node: ir.Node, facts: Sequence[Fact]) -> dict[int, Elements] | None:
    """The start, end and step of a Slice for each axis that it names."""
    shape, starts, ends = facts[0].shape, facts[1].elements, facts[2].elements
    if not shape or starts is None or ends is None:
        return None
    axes = facts[3].numbers if is_given(node, 3) else range(len(starts))
    steps = facts[4].elements if is_given(node, 4) else (1,) * len(starts)
    if axes is None or steps is None:
        return None
    parts = zip(starts, ends, steps, strict=False)
    return {axis % len(shape): part for axis, part in zip(axes, parts, strict=False)}


def _sliced(size: Size, start: Size | None, end: Size | None, step: Size | None) -> Size | None:
    is_whole = end == size or (isinstance(end, int) and end >= TO_THE_END)
    if (start, step) == (0, 1) and is_whole:
        return size
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[start:end:step]) if isinstance(step, int) and step > 0 else None
    return None


def _slice(node: ir.Node, facts: Sequence[Fact]) -> Elements | None:
    if (parts := slices(node, facts)) is None:
        return None
    return tuple(
        _sliced(size, *parts[axis]) if axis in parts else size
        for axis, size in enumerate(facts[0].shape or ())
    )


def _tile(node: ir.Node, facts: Sequence[Fact]) -> Elements | None:
    if facts[0].shape is None or facts[1].elements is None:
        return None
    pairs = zip(facts[0].shape, facts[1].elements, strict=False)
    return tuple(None if times is None else product([size, times]) for size, times in pairs)


def _flatten(node: ir.Node, facts: Sequence[Fact]) -> Elements | None:
    shape, axis = facts[0].shape, node.attributes.get_int("axis", 1)
    return None if shape is None else (product(shape[:axis]), product(shape[axis:]))


RULES: dict[str, Rule] = {
    "Concat": _concat,
    "ConstantOfShape": lambda _, facts: facts[0].elements,
    "Expand": _expand,
    "Flatten": _flatten,
    "GroupNormalization": lambda _, facts: facts[0].shape,
    "NonZero": lambda _, facts: (len(facts[0].shape or ()) or None, None),
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Tile": _tile,
}


def without_doubtful_windows(node: ir.Node, facts: Sequence[Fact], new: Elements) -> Elements:
    """With ``ceil_mode``, runtimes disagree about a last window that starts in the padding."""
    if not node.attributes.get_int("ceil_mode", 0) or (old := facts[0].shape) is None:
        return new
    strides = node.attributes.get_ints("strides", [1] * len(old))
    pads = node.attributes.get_ints("pads", [0] * len(old))
    spatial = zip(old[2:], new[2:], strides, pads, strict=False)
    return *new[:2], *(
        n if isinstance(n, int) and isinstance(size, int) and (n - 1) * step < size + pad else None
        for size, n, step, pad in spatial
    )
