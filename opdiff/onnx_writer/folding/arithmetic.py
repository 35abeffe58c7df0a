"""Follow the elements of shapes through the nodes that compute with them."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from opdiff.onnx_writer.folding.facts import Dynamic, Elements, Fact, Size, product, quotient
from opdiff.onnx_writer.folding.nodes import RESHAPING
from opdiff.onnx_writer.folding.shapes import optional, slices


def _less(a: Size, b: Size) -> bool | None:
    if isinstance(a, int):
        return a < b if isinstance(b, int) else a < 0 or None
    return False if a == b or (isinstance(b, int) and b <= 0) else None


def _equal(a: Size, b: Size) -> bool | None:
    return False if _less(a, b) or _less(b, a) else a == b or None


def _larger(a: Size, b: Size) -> Size | None:
    return a if _less(a, b) is False else b if _less(b, a) is False else None


def _sum(a: Size, b: Size) -> Size | None:
    return a + b if isinstance(a, int) and isinstance(b, int) else {a: b, b: a}.get(0)


def _difference(a: Size, b: Size) -> Size | None:
    return _sum(a, -b) if isinstance(b, int) else None


_BINARY: dict[str, Callable[[Size, Size], Size | None]] = {
    "Add": _sum,
    "Div": lambda a, b: None if isinstance(b, Dynamic) else quotient(a, b),
    "Equal": _equal,
    "Greater": lambda a, b: _less(b, a),
    "Less": _less,
    "Max": _larger,
    "Mul": lambda a, b: product([a, b]),
    "Sub": _difference,
}


def _elementwise(node: ir.Node, operands: list[Elements], count: int) -> Elements | None:
    rows = list(zip(*(own * count if len(own) == 1 else own for own in operands), strict=False))
    if node.op_type == "Where":
        return tuple(None if flag is None else a if flag else b for flag, a, b in rows)
    if len(operands) != 2 or (rule := _BINARY.get(node.op_type)) is None:
        return None
    return tuple(None if a is None or b is None else rule(a, b) for a, b in rows)


def elements_of(node: ir.Node, facts: Sequence[Fact], result: Fact) -> Elements | None:
    """For a result that is a short integer tensor. A size is taken to fit in 32 bits."""
    kind, first = node.op_type, optional(facts, 0)
    if kind == "Shape" and first.shape is not None:
        return first.shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
    if kind == "Size" and first.shape is not None:
        return (product(first.shape),)
    if (own := first.elements) is None:
        return None
    if kind in RESHAPING or (kind == "Cast" and result.dtype != ir.DataType.BOOL):
        return tuple(int(n) if isinstance(n, bool) else n for n in own)
    if kind == "Gather" and (indices := facts[1].numbers) is not None:
        return tuple(own[k] if -len(own) <= k < len(own) else None for k in indices)
    if kind == "Slice" and (parts := slices(node, facts)):
        start, end, step = parts[0]
        if isinstance(start, int) and isinstance(end, int) and step == 1:
            return own[start:end]
    operands = [fact.elements for fact in facts if fact.elements is not None]
    if len(operands) < len(facts):
        return None
    if kind == "Concat":
        return tuple(element for each in operands for element in each)
    return _elementwise(node, operands, result.count or 0)
