"""What each value of a program can hold, so that no case is spent on what cannot happen.

These tables only narrow the cases. An op that is in none of them can give anything.
"""

import math
from dataclasses import dataclass, replace

from opdiff.program.graph import Graph
from opdiff.program.model import Op

Bounds = tuple[float, float]
_ANY, _POSITIVE, _UNIT = (-math.inf, math.inf), (0, math.inf), (0, 1)
_SIZES = {"shape", "shape64", "numel"}
_POSITIONS = {"argmax", "argmin", "argsort", "topk", "nonzero", "searchsorted"}
_BOUNDS: dict[str, Bounds] = {
    **dict.fromkeys(("sigmoid", "hardsigmoid", "softmax"), _UNIT),
    **dict.fromkeys(("tanh", "sin", "cos", "erf", "sign"), (-1, 1)),
    **dict.fromkeys(("relu", "relu6", "abs", "exp", "sqrt", "square", "p_norm"), _POSITIVE),
}
# The results of these lie within the bounds of their first operand.
KEEPING = {
    "assign", "cast", "expand", "flatten", "gather", "gather_nd", "index_select", "max", "mean",
    "min", "reshape", "slice", "split", "squeeze", "tile", "transpose", "unsqueeze",
}  # fmt: skip
# The sizes of these ops' results depend on the values of their operands, and can be zero.
_FILTERS = {
    "distribute_fpn_proposals", "generate_proposals", "masked_select", "matrix_nms",
    "multiclass_nms3", "nms", "nonzero", "unique", "unique_consecutive",
}  # fmt: skip
_IMAGE_ATTRIBUTES = {"strides", "padding_mode"}


@dataclass(frozen=True)
class Range:
    """``huge`` integers follow from the user's own, such as ids or times, and not from sizes.

    A value that ``can_be_empty`` follows from a filter, or from an input that may have no elements.
    One that is ``from_content`` follows from an input that always has some.
    """

    bounds: Bounds = _ANY
    huge: bool = False
    can_be_empty: bool = False
    from_content: bool = False


def short_name(op: Op) -> str:
    return op.name.removeprefix("pd_op.").rstrip("_")


def _inputs_before_joins(graph: Graph, readers: set[int]) -> list[str]:
    """The inputs that reach these ops. A cache is joined to something first."""
    joins = {op.id for op in graph.ops if op.name == "pd_op.concat"}
    feeding = graph.ancestors(readers - joins, stop=joins)
    return [op.attributes["name"] for op in graph.program.inputs if op.id in feeding]


def _weighted(graph: Graph) -> set[int]:
    return {k for op in graph.ops if op.is_weight for k in graph.consumers[op.id]}


def inputs_with_weights(graph: Graph) -> list[str]:
    return _inputs_before_joins(graph, _weighted(graph))


def content_inputs(graph: Graph) -> list[str]:
    """The inputs that hold an image, a text or the like, and so are not meant to be empty.

    They meet weights, a sliding window or a sampling grid.
    """
    sliding = {op.id for op in graph.ops if _IMAGE_ATTRIBUTES & op.attributes.keys()}
    return _inputs_before_joins(graph, _weighted(graph) | sliding)


def _result(op: Op, leaf: int, dtype: str, first: Range, joined: Range) -> Range:
    """``first`` is the range of the op's first operand, and ``joined`` covers all of them."""
    name, integer = short_name(op), "int" in dtype
    if name in _FILTERS:
        joined = replace(joined, can_be_empty=True, from_content=False)
    if dtype == "bool":
        return replace(joined, bounds=_UNIT, huge=False)
    if name in _SIZES or (name in _POSITIONS and leaf == op.results[-1]):
        return replace(joined, bounds=_POSITIVE, huge=False)
    bounds = first.bounds if name in KEEPING else _BOUNDS.get(name, _ANY)
    return replace(joined, bounds=bounds, huge=integer and joined.huge)


def ranges(graph: Graph) -> dict[int, Range]:
    """The range of each leaf."""
    found, content = dict[int, Range](), content_inputs(graph)
    for op in graph.program.inputs:
        (leaf,), filled = op.results, op.attributes["name"] in content
        found[leaf] = Range(_ANY, "int" in graph.types[leaf].dtype, not filled, filled)
    for op in graph.ops:
        operands = [found.get(leaf, Range()) for leaf in graph.reads[op.id]] or [Range()]
        joined = Range(
            huge=any(each.huge for each in operands),
            can_be_empty=any(each.can_be_empty for each in operands),
            from_content=any(each.from_content for each in operands),
        )
        for leaf in graph.flat(op.results):
            # What is written in place later can be anything.
            steady = not graph.overwriters.get(graph.home(leaf))
            dtype = graph.types[leaf].dtype
            own = _result(op, leaf, dtype, operands[0], joined) if steady else joined
            found.setdefault(leaf, own)
        found |= dict.fromkeys(
            graph.flat(k for block in op.blocks for k in block.arguments), joined
        )
    return found
