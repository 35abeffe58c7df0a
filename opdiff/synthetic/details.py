"""The details of an op's results that must be right, since a later op tells them apart.

Elsewhere, 0 is as good as 1e-28 or -0.0, and 2.9999998 is as good as 3. These tables only make some
comparisons stricter.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, get_args

import numpy as np

from opdiff.program.graph import Graph, reach
from opdiff.program.literals import literal_value
from opdiff.program.model import WHILE, YIELD, Op
from opdiff.program.weights import Array
from opdiff.synthetic.ranges import KEEPING, short_name

Detail = Literal["tiny values", "signs of zeros", "whole numbers"]
_READERS: dict[Detail, set[str]] = {
    "tiny values": {
        "all", "any", "argmin", "ceil", "digamma", "floor", "gammaln", "heaviside", "lgamma", "log",
        "log10", "log2", "logical_and", "logical_not", "logical_or", "logical_xor", "logit", "mode",
        "nonzero", "reciprocal", "rsqrt", "sign", "unique",
    },
    "signs of zeros": {"angle", "atan2", "copysign"},
    "whole numbers": {"ceil", "floor", "trunc"},
}  # fmt: skip
_COMPARISONS = {"equal", "greater_equal", "greater_than", "less_equal", "less_than", "not_equal"}
# The results of these are elements of their operands.
_PASSING = KEEPING | {
    "abs", "amax", "amin", "concat", "expand_as", "flip", "masked_select", "pad", "pad3d", "roll",
    "split_with_num", "stack", "strided_slice", "take_along_axis", "unbind", "unstack", "where",
}  # fmt: skip
# So are those of these. But a constant bound is there to remove the values near zero.
_BOUNDING = {"clip", "fmax", "fmin", "maximum", "minimum"}
# The results of these approach zero. The tiny results of a sum are only rounding.
_FADING = {
    "fused_softmax_mask", "gelu", "logsigmoid", "mish", "sigmoid", "silu", "softmax", "softplus",
    "swiglu", "swish",
}  # fmt: skip
# Near these operands, one way to compute such an op has reached zero, and another has not.
FADING_AT = (5.0, 7.0, 8.0, 15.0)
# A tiny value may be off by this share, and by this multiple of its type's least normal number.
_SHARE, _LEAST = 0.01, 10
# A comparison with a number under this one tells tiny values apart.
_TINY = 1e-6
# A number up to this one may be added as an epsilon. No tolerance would notice its loss.
_EPSILON = 1e-4
# Above this, too many results are whole numbers by chance.
_LARGEST_WHOLE = 256


def _is_tiny_literal(graph: Graph, op: int) -> bool:
    if graph.ops[op].name != "pd_op.full":
        return False
    return bool((np.abs(literal_value(graph.ops[op])) < _TINY).all())


def _leaves_read(graph: Graph, op: Op, detail: Detail) -> Iterable[int]:
    """The operands in which this op tells the detail apart."""
    name, reads = short_name(op), graph.reads[op.id]
    if name == "cast":
        wanted = {"tiny values": "bool", "whole numbers": "int"}.get(detail)
        return reads if wanted and wanted in op.attributes["dtype"] else ()
    if detail == "tiny values" and name == "divide":
        return graph.leaves[op.operands[1]]
    if detail == "tiny values" and name in _COMPARISONS:
        return reads if any(_is_tiny_literal(graph, k) for k in graph.producers[op.id]) else ()
    return reads if name in _READERS[detail] else ()


def _writers(graph: Graph, op: Op, leaves: Iterable[int]) -> Iterator[int]:
    """Of those operands that are neither integers nor flags."""
    sources = graph.sources[op.id]
    inexact = (k for k in leaves if any(t in graph.types[k].dtype for t in ("float", "complex")))
    return (sources[leaf] for leaf in inexact if leaf in sources)


def _passed_on(graph: Graph, detail: Detail, number: int) -> Iterator[int]:
    """The ops whose results an op passes on with this detail."""
    op, reads = graph.ops[number], graph.reads[number]
    yield from (block.ops[-1].id for block in op.blocks if block.ops)
    keeps = detail == "whole numbers" or not any(map(graph.is_constant, reads))
    if op.name == WHILE:
        yield from _writers(graph, op, graph.flat(op.operands))
    elif op.name == YIELD or short_name(op) in _PASSING or (keeps and short_name(op) in _BOUNDING):
        yield from _writers(graph, op, reads)


def _adds_epsilon(op: Op) -> bool:
    """It is there for the operand 0, whatever reads the result. paddle2onnx 2.0.1 drops it."""
    bias = op.attributes.get("bias")
    return short_name(op) == "scale" and isinstance(bias, float) and 0 < abs(bias) <= _EPSILON


def details_read(graph: Graph) -> dict[int, tuple[Detail, ...]]:
    """For each op that has some, the details that must be right."""
    found = defaultdict[int, tuple[Detail, ...]](tuple)
    for detail in get_args(Detail):
        read = (k for op in graph.ops for k in _writers(graph, op, _leaves_read(graph, op, detail)))
        for number in reach(read, functools.partial(_passed_on, graph, detail)):
            if detail != "tiny values" or short_name(graph.ops[number]) in _FADING:
                found[number] += (detail,)
    for op in filter(_adds_epsilon, graph.ops):
        found[op.id] += ("tiny values",)
    return dict(found)


def _is_whole(array: Array) -> Array:
    return np.asarray(array == np.round(array))


def difference_in(
    detail: Detail, operands: Iterable[Array], expected: Array, got: Array
) -> str | None:
    """In words, for results that agree in all else. Whole numbers count if the operands are so."""
    if expected.dtype.kind != "f" or expected.shape != got.shape:
        return None
    if detail == "signs of zeros":
        wrong = (expected == 0) & (got == 0) & (np.signbit(expected) != np.signbit(got))
    elif detail == "tiny values":
        wrong = ~np.isclose(got, expected, _SHARE, _LEAST * float(np.finfo(expected.dtype).tiny))
    else:
        counts = all(_is_whole(array).all() for array in operands if array.dtype.kind == "f")
        wrong = _is_whole(expected) & (np.abs(expected) <= _LARGEST_WHOLE) & (got != expected)
        wrong &= counts
    if not wrong.any():
        return None
    values = f"Paddle gives {expected[wrong][0]!s} and ONNX {got[wrong][0]!s}"
    return f"{values}, which a later op can tell apart."
