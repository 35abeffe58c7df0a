"""Turn a fragment into one that computes in float16."""

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from opdiff.jobs.export import Export
from opdiff.jobs.failure import FailedError
from opdiff.jobs.repair import Halve
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.workspace import Workspace

_FLOAT, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16


def _kept_wide(graph: GraphProto, opset: int) -> set[str]:
    """What must be float32, such as the scales of a Resize, and all that it comes from."""
    wide: set[str] = set()
    for node in reversed(graph.node):
        formal = onnx.defs.get_schema(node.op_type, opset).inputs
        fixed = (
            name
            for name, p in zip(node.input, formal, strict=False)
            if p.types == {"tensor(float)"}
        )
        wide.update(
            node.input if wide.intersection(node.output) and node.op_type != "Shape" else fixed
        )
    return wide


def _halve_tensor(tensor: TensorProto) -> None:
    if tensor.data_type == _FLOAT:
        with np.errstate(over="ignore"):
            half = numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(numpy_helper.from_array(half, tensor.name))


def _halve(graph: GraphProto, opset: int) -> None:
    wide = _kept_wide(graph, opset)
    graph.ClearField("value_info")
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == _FLOAT:
            value.type.tensor_type.elem_type = _HALF
    for tensor in (tensor for tensor in graph.initializer if tensor.name not in wide):
        _halve_tensor(tensor)
    for node in (node for node in graph.node if wide.isdisjoint(node.output)):
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype") and attribute.i == _FLOAT:
                attribute.i = _HALF
            elif attribute.HasField("t"):
                _halve_tensor(attribute.t)


def _round_every_value(model: onnx.ModelProto) -> None:
    """A CPU computes a run of float16 nodes in float32, which hides an overflow between them."""
    graph, nodes = model.graph, list[NodeProto]()
    inferred = onnx.shape_inference.infer_shapes(model).graph
    typed = (*inferred.value_info, *inferred.input, *inferred.output)
    floats = {value.name for value in typed if value.type.tensor_type.elem_type == _FLOAT}
    floats -= _kept_wide(graph, model.opset_import[0].version)
    for node in graph.node:
        for position, name in enumerate(node.input):
            if name in floats:
                half, wide = (f"{name}.{kind}.{len(nodes)}" for kind in ("half", "wide"))
                nodes.append(helper.make_node("Cast", [name], [half], to=_HALF))
                nodes.append(helper.make_node("Cast", [half], [wide], to=_FLOAT))
                node.input[position] = wide
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def halve(workspace: Workspace, job: Halve) -> Export:
    model = onnx.load_from_string(workspace.store.get_object(job.export))
    if any(any(graphs.subgraphs(node)) for node in model.graph.node):
        raise FailedError("export_error", "Its fragment holds a loop or a branch.")
    if job.simulated:
        _round_every_value(model)
    else:
        _halve(model.graph, model.opset_import[0].version)
    objects = [workspace.store.put_object(model.SerializeToString())]
    return graphs.describe(model, objects, job.holds_weights)
