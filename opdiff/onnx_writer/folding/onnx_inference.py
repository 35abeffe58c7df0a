"""Ask ONNX for the dtypes and shapes of one node's results."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import onnx
import onnx_ir as ir
from onnx import helper

from opdiff.onnx_writer.folding.facts import Dynamic, Elements, Fact
from opdiff.onnx_writer.folding.nodes import operation

# More floats than this are weights. Fewer may decide a shape, as the scales of a Resize do.
_TOLD_FLOATS = 8
# ONNX 1.17 infers nothing for these at some opsets. Each has the types of another op.
_ALIKE = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}
# A dynamic size is its name, which is empty if the size is a new one.
_Shape = tuple[int | str, ...] | None
_Old = TypeVar("_Old")
_New = TypeVar("_New")
_Operand = tuple[ir.DataType | None, _Shape, bytes | None]


def _renamed(
    shape: Sequence[int | _Old] | None, rename: Callable[[_Old], _New]
) -> tuple[int | _New, ...] | None:
    return None if shape is None else tuple(n if isinstance(n, int) else rename(n) for n in shape)


def _read(tensor: onnx.TypeProto.Tensor) -> tuple[ir.DataType | None, _Shape]:
    sizes = (d.dim_value if d.HasField("dim_value") else d.dim_param for d in tensor.shape.dim)
    return ir.DataType(tensor.elem_type) or None, tuple(sizes) if tensor.HasField("shape") else None


class OnnxInference:
    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._answers: dict[Hashable, list[tuple[ir.DataType | None, _Shape]]] = {}

    def results(
        self, node: ir.Node, facts: Sequence[Fact]
    ) -> list[tuple[ir.DataType | None, Elements | None]]:
        """Dynamic sizes are named in their order, so that equal layers share one answer."""
        names: dict[Dynamic, str] = {}

        def operand(fact: Fact) -> _Operand:
            shape = _renamed(fact.shape, lambda size: names.setdefault(size, f"size{len(names)}"))
            told = fact.elements is not None or (fact.count or 0) <= _TOLD_FLOATS
            return fact.dtype, shape, fact.content if told else None

        given = {f"input{k}": operand(facts[k]) for k, value in enumerate(node.inputs) if value}
        if (key := (operation(node), *given.items())) not in self._answers:
            self._answers[key] = self._ask(node, given)
        sizes = {name: size for size, name in names.items()}
        return [(dtype, _renamed(shape, sizes.get)) for dtype, shape in self._answers[key]]

    def _ask(
        self, node: ir.Node, given: dict[str, _Operand]
    ) -> list[tuple[ir.DataType | None, _Shape]]:
        inputs = [f"input{k}" if value else "" for k, value in enumerate(node.inputs)]
        outputs = [f"output{k}" for k in range(len(node.outputs))]
        op_type = _ALIKE.get(node.op_type, node.op_type)
        proto = onnx.NodeProto(op_type=op_type, input=inputs, output=outputs)
        proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
        types = {k: helper.make_tensor_type_proto(t, s) for k, (t, s, _) in given.items() if t}
        data = {
            name: onnx.TensorProto(data_type=dtype, dims=shape, raw_data=content)  # type: ignore[arg-type]
            for name, (dtype, shape, content) in given.items()
            if content is not None
        }
        found: dict[str, onnx.TypeProto] = {}
        # It raises errors of many kinds, for example in a branch that these sizes never take.
        with contextlib.suppress(Exception):
            found = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(op_type, self._opset), proto,
                types, data, opset_imports=[helper.make_opsetid("", self._opset)],
            )  # fmt: skip
        return [_read(found.get(name, onnx.TypeProto()).tensor_type) for name in outputs]
