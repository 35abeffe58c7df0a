"""Make fragments without paddle2onnx, and adjust those that it made."""

from collections.abc import Sequence

from onnx import ModelProto, helper

from opdiff.jobs.export import Export
from opdiff.jobs.failure import FailedError
from opdiff.jobs.repair import Fold, Lower, ToFloat16
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, OpsetError, Value, declare
from opdiff.onnx_writer.lowerings.lower import NoLoweringError, as_pairs, lower, model_of
from opdiff.onnx_writer.lowerings.registry import Lowering
from opdiff.program.graph import parse_graph
from opdiff.program.model import Type
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.workspace import Workspace


def stored(workspace: Workspace, model: ModelProto, holds_weights: bool) -> Export:
    objects = [workspace.store.put_object(model.SerializeToString())]
    return graphs.describe(model, objects, holds_weights)


def lower_cut(workspace: Workspace, job: Lower, given: Lowering | None = None) -> Export:
    graph, opset, constants = parse_graph(job.text), job.opset, workspace.values(job.constants)
    while True:
        try:
            model = lower(graph, opset, constants, job.targets, job.index, job.signed_zeros, given)
            return stored(workspace, model, bool(constants))
        except OpsetError as error:
            opset = error.opset
        except NoLoweringError as error:
            raise FailedError("unsupported", str(error)) from None
        except DeclinedError as error:
            raise FailedError("export_error", str(error)) from None


def fold(workspace: Workspace, job: Fold) -> Export:
    b = Builder(job.opset)
    values = {name: b.constant(as_pairs(a)) for name, a in workspace.values(job.outputs).items()}
    b.nodes += [helper.make_node("Identity", [v.name], [name]) for name, v in values.items()]
    outputs = [declare(name, value.dtype) for name, value in values.items()]
    return stored(workspace, model_of(b, [], outputs), holds_weights=True)


def conform(model: ModelProto, types: Sequence[Type]) -> None:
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


def to_float16(workspace: Workspace, job: ToFloat16) -> Export:
    from opdiff.onnx_writer import models
    from opdiff.onnx_writer.passes import float16

    model = models.load(workspace, job.export)
    if list(model.graph.subgraphs()):
        raise FailedError("export_error", "Its fragment holds a loop or a branch.")
    convert = float16.simulate_fragment if job.simulated else float16.convert_fragment
    return stored(workspace, models.to_proto(convert(model)), job.holds_weights)
