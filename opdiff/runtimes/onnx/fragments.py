"""Make fragments by other means than a plain export."""

from collections.abc import Sequence

import onnx
from msgspec import structs
from onnx import ModelProto, helper

from opdiff.jobs.export import Export
from opdiff.jobs.failure import FailedError
from opdiff.jobs.messages import tidy
from opdiff.jobs.repair import Adapt, Fold, Lower
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, OpsetError, Value, declare
from opdiff.onnx_writer.lowerings.lower import as_pairs, lower, model_of
from opdiff.program.graph import parse_graph
from opdiff.program.model import Type
from opdiff.runtimes.onnx import converter, graphs
from opdiff.runtimes.paddle.decompose import decompose
from opdiff.runtimes.workspace import Workspace


def _stored(workspace: Workspace, model: ModelProto, holds_weights: bool) -> Export:
    objects = [workspace.store.put_object(model.SerializeToString())]
    return graphs.describe(model, objects, holds_weights)


def lower_cut(workspace: Workspace, job: Lower) -> Export:
    graph, opset, constants = parse_graph(job.text), job.opset, workspace.values(job.constants)
    while True:
        try:
            return _stored(workspace, lower(graph, opset, constants), bool(constants))
        except OpsetError as error:
            opset = error.opset
        except DeclinedError as error:
            raise FailedError("export_error", str(error)) from None


def fold(workspace: Workspace, job: Fold) -> Export:
    b = Builder(job.opset)
    values = {name: b.constant(as_pairs(a)) for name, a in workspace.values(job.outputs).items()}
    b.nodes += [helper.make_node("Identity", [v.name], [name]) for name, v in values.items()]
    outputs = [declare(name, value.dtype) for name, value in values.items()]
    return _stored(workspace, model_of(b, [], outputs), holds_weights=True)


def _conform(model: ModelProto, types: Sequence[Type]) -> None:
    b = Builder(model.opset_import[0].version)
    for output, declared in zip(model.graph.output, types, strict=True):
        if declared.shape.count(-1) > 1:
            raise FailedError("export_error", "Its result has several dynamic axes.")
        name = output.name
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = [f"{name}.raw" if other == name else other for other in names]
        result = b.Reshape(Value(b, f"{name}.raw", "").to(declared.dtype), list(declared.shape))
        b.nodes.append(helper.make_node("Identity", [result.name], [name]))
        output.CopyFrom(declare(name, declared.dtype))
    model.graph.node.extend(b.nodes)


def adapt(workspace: Workspace, job: Adapt) -> Export:
    cut = job.export
    if job.decomposed:
        cut = structs.replace(cut, text=decompose(workspace, cut.text))
    export = converter.export_cut(workspace, cut)
    model = onnx.load_from_string(workspace.store.get_object(export.objects[0]))
    if job.conformed:
        graph = parse_graph(cut.text)
        _conform(model, [graph.types[op.operands[0]] for op in graph.program.outputs])
    if job.opset and export.opset < job.opset:
        try:
            model = onnx.version_converter.convert_version(model, job.opset)
        except (RuntimeError, IndexError, onnx.version_converter.ConvertError) as error:
            text = f"ONNX cannot convert it to opset {job.opset}: {tidy(str(error))}"
            raise FailedError("export_error", text) from None
    return _stored(workspace, model, export.holds_weights)
