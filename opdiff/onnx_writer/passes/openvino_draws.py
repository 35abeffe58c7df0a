"""Keep OpenVINO from making random nodes draw alike, or the same numbers on each run."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from opdiff.onnx_writer.folding.editing import set_inputs
from opdiff.onnx_writer.passes.seeds import RANDOM


def _add_zero(node: ir.Node, source: ir.Value) -> None:
    """Add to a node's result a zero that is computed from one element of the source."""

    def before(role: str, op_type: str, inputs: Sequence[Any], **attributes: Any) -> ir.Value:
        result = ir.Value(name=f"{node.name}.{role}")
        node.prepend(ir.node(op_type, inputs, attributes, outputs=[result], name=result.name))
        return result

    rest, start, end = (
        before(f"at_{n}", "Constant", [], value=ir.tensor([n], ir.DataType.INT64))
        for n in (-1, 0, 1)
    )
    first = before("first", "Slice", [before("flat", "Reshape", [source, rest]), start, end])
    number = before("number", "Cast", [first], to=int(ir.DataType.FLOAT))
    never = before("never", "Less", [number, number])
    zeros = before("zeros", "Cast", [never], to=node.attributes.get_int("dtype", ir.DataType.FLOAT))
    zero = before("zero", "ReduceSum", [zeros], keepdims=0)
    drawn = before("drawn", node.op_type, node.inputs, **node.attributes)
    node.op_type = "Add"
    node.attributes.clear()
    set_inputs(node, drawn, zero)


def apply(model: ir.Model) -> ir.Model:
    """Nodes without a seed draw alike there, so only the first has none.

    And OpenVINO stores ``1 - x`` as a constant, if the draw x depends on no input.
    """
    drawing = [node for node in model.graph.all_nodes() if node.op_type in RANDOM]
    for number, node in enumerate(drawing):
        if number:
            node.attributes.add(ir.AttrFloat32("seed", float(number)))
        if node.op_type != "Multinomial" and model.graph.inputs:
            _add_zero(node, model.graph.inputs[0])
    return model
