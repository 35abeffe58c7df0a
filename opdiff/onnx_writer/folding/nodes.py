"""Plain questions about a node."""

from collections.abc import Hashable

import onnx_ir as ir

from opdiff.onnx_writer.passes.seeds import RANDOM

# These ops change only the shape.
RESHAPING = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# The type of the nodes that passes/draws.py removes. Each passes its one input on.
DRAW_MARK = "DrawMark"
_UNREPEATABLE = RANDOM | {"Bernoulli", "Dropout", DRAW_MARK}


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [a.value for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def operands(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and the outer values that its subgraphs read."""
    found = [value for value in node.inputs if value]
    for body in bodies(node):
        found += [value for inner in body for value in operands(inner) if value.graph is not body]
    return found


def is_repeatable(node: ir.Node) -> bool:
    """Whether it draws no random numbers."""
    inside = (inner for body in bodies(node) for inner in body)
    return node.op_type not in _UNREPEATABLE and all(map(is_repeatable, inside))


def is_given(node: ir.Node, position: int) -> bool:
    return position < len(node.inputs) and node.inputs[position] is not None


def _comparable(attribute: ir.Attr) -> Hashable:
    content = attribute.value
    if attribute.type == ir.AttributeType.TENSOR:
        return content.dtype, content.shape.numpy(), content.tobytes()
    return content if attribute.type == ir.AttributeType.GRAPH else repr(content)


def operation(node: ir.Node) -> Hashable:
    """It is equal for two nodes that do the same with their inputs."""
    attributes = ((name, _comparable(a)) for name, a in sorted(node.attributes.items()))
    return node.op_type, *attributes, tuple(bool(value.name) for value in node.outputs)


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that gives a value, if it is of such a type."""
    node = value.producer() if value else None
    return node if node and node.op_type in op_types else None


def read_once_from(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node of such a type that gives a value which only one node reads."""
    alone = value and len(value.uses()) == 1 and not value.is_graph_output()
    return producer(value, *op_types) if alone else None
