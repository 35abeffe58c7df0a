"""Compute the marked nodes in float16, with casts where they meet the others.

Only a value that passes from one op to another has a dtype here. Within an op's nodes, whatever was
float32 becomes float16 by itself.
"""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from opdiff.onnx_writer.passes import clean

# The key in a node's meta that asks for float16.
MARK = "float16"
_FLOAT32, _FLOAT16 = ir.DataType.FLOAT, ir.DataType.FLOAT16
Uses = set[tuple[ir.Node, int]]


def _feeds(node: ir.Node, uses: Uses) -> bool:
    return any(value.type is None and not uses.isdisjoint(value.uses()) for value in node.outputs)


def _float32_uses(nodes: Sequence[ir.Node], opset: int) -> Uses:
    """The inputs that must be float32, such as a Resize's scales, and those that lead to them."""
    uses = Uses()
    for node in reversed(nodes):
        if _feeds(node, uses) and node.op_type != "Shape":
            uses.update((node, k) for k in range(len(node.inputs)))
        else:
            formal = onnx.defs.get_schema(node.op_type, opset).inputs
            uses.update((node, k) for k, p in enumerate(formal) if p.types == {"tensor(float)"})
    return uses


def _float32_inputs(node: ir.Node, kept: Uses) -> list[tuple[int, ir.Value]]:
    inputs = ((k, value) for k, value in enumerate(node.inputs) if (node, k) not in kept)
    return [(k, value) for k, value in inputs if value and value.dtype == _FLOAT32]


def _narrowed(tensor: ir.TensorProtocol) -> ir.LazyTensor:
    def read() -> ir.TensorProtocol:
        with np.errstate(over="ignore"):
            return ir.Tensor(tensor.numpy().astype(np.float16))

    return ir.LazyTensor(read, _FLOAT16, ir.Shape(tensor.shape.numpy()))


def _cast(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Value:
    """The node goes at the end of the value's graph, which must be sorted later."""
    result = ir.val(name, dtype)
    ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=name, graph=value.graph)
    return result


def _in_float16(value: ir.Value) -> ir.Value:
    name = f"{value.name}.fp16"
    if value.const_value is None or value.graph is None:
        return _cast(value, _FLOAT16, name)
    value.graph.register_initializer(
        result := ir.val(name, const_value=_narrowed(value.const_value))
    )
    return result


def _cast_back(value: ir.Value) -> ir.Value:
    """Give the readers of a result float32 again. If all of them take float16, the cast is dead."""
    name, value.name = value.name or "", f"{value.name}.fp16"
    result = _cast(value, _FLOAT32, name)
    result.shape = value.shape
    result.meta.update(value.meta)
    value.meta.clear()
    value.replace_all_uses_with(result, replace_graph_outputs=True)
    cast = result.producer()
    assert cast is not None
    cast.replace_input_with(0, value)
    value.type = ir.TensorType(_FLOAT16)
    return result


def apply(model: ir.Model) -> ir.Model:
    if not (nodes := [node for node in model.graph.all_nodes() if node.meta.get(MARK)]):
        return model
    kept, narrow = _float32_uses(nodes, model.opset_imports[""]), dict[ir.Value, ir.Value]()
    for node in [node for node in nodes if not _feeds(node, kept)]:
        for k, value in _float32_inputs(node, kept):
            if value not in narrow:
                narrow[value] = _in_float16(value)
            node.replace_input_with(k, narrow[value])
        for name, attribute in list(node.attributes.items()):
            if name in ("to", "dtype") and attribute.value == _FLOAT32:
                node.attributes[name] = ir.AttrInt64(name, _FLOAT16)
            elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _FLOAT32:
                node.attributes[name] = ir.AttrTensor(name, _narrowed(attribute.value))
        narrow |= {_cast_back(value): value for value in node.outputs if value.dtype == _FLOAT32}
    model.graph.sort()
    return model


def convert_fragment(model: ir.Model) -> ir.Model:
    """A fragment as the pass would write it, with float16 inputs and outputs."""
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.dtype == _FLOAT32 and not value.is_initializer():
            value.dtype = _FLOAT16
    for node in model.graph:
        node.meta[MARK] = True
    return clean.apply(apply(model))


def simulate_fragment(model: ir.Model) -> ir.Model:
    """Round every value to float16, and compute in float32.

    A CPU computes a run of float16 nodes in float32, which hides an overflow between them.
    """
    nodes = list(model.graph)
    kept = _float32_uses(nodes, model.opset_imports[""])
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    for number, node in enumerate(nodes):
        for k, value in _float32_inputs(node, kept):
            rounded = _cast(value, _FLOAT16, f"rounded.{number}.{k}")
            node.replace_input_with(k, _cast(rounded, _FLOAT32, f"{rounded.name}.fp32"))
    model.graph.sort()
    return model
