"""Finish a stitched model: name its outputs, drop what is dead, store it and check it."""

from collections.abc import Collection, Iterable, Mapping, MutableSequence

import numpy as np
import onnx
from msgspec import structs
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from opdiff import __version__
from opdiff.jobs.failure import FailedError
from opdiff.jobs.repair import Renamed, RenameData, Stitch, Stitched
from opdiff.messages import tidy
from opdiff.onnx_writer.lowerings.builder import element_type
from opdiff.onnx_writer.stitch.canvas import Canvas, rename
from opdiff.onnx_writer.stitch.wiring import Wiring
from opdiff.program.model import Type
from opdiff.program.weights import raw_bytes
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.workspace import Workspace

# Smaller tensors stay in the model, where shape inference can read them.
_EXTERNAL_BYTES = 1024
_PAGE = 4096
_LOWEST_IR_VERSION = 7


def _port(name: str, declared: Type) -> ValueInfoProto:
    sizes = [size if size >= 0 else f"{name}_{axis}" for axis, size in enumerate(declared.shape)]
    return helper.make_tensor_value_info(name, element_type(declared.dtype), sizes)


def _name_outputs(canvas: Canvas, values: Mapping[str, str]) -> dict[str, str]:
    """Give values their outputs' names. One that has a name for good gets an Identity."""
    made, renamed = {name for node in canvas.nodes for name in node.output}, dict[str, str]()
    for output, value in values.items():
        if value in made and value not in renamed:
            renamed[value] = output
        elif value != output:
            canvas.nodes.append(
                helper.make_node("Identity", [value], [output], canvas.fresh(output))
            )
    for node in canvas.nodes:
        rename(node, lambda name: renamed.get(name, name))
    return renamed


def _prune(nodes: MutableSequence[NodeProto], outputs: Iterable[str]) -> set[str]:
    """Drop the nodes that no output needs, and give the names that the others read."""
    needed = set(outputs)
    for position in reversed(range(len(nodes))):
        if needed.isdisjoint(nodes[position].output):
            del nodes[position]
            continue
        needed.update(filter(None, nodes[position].input))
        for graph in graphs.subgraphs(nodes[position]):
            needed |= _prune(graph.node, (value.name for value in graph.output))
    return needed


def _store_tensors(
    workspace: Workspace, model: ModelProto, canvas: Canvas, needed: Collection[str], external: bool
) -> list[str]:
    """Add the tensors in use, and give the name of their external file if there is one."""
    path = workspace.file("weights.data")
    with path.open("wb") as file:
        for name in (name for name in canvas.tensors if name in needed):
            array = np.asarray(canvas.tensors[name]())
            kind = element_type(array.dtype.name)
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=kind)
            if not external or array.nbytes < _EXTERNAL_BYTES:
                tensor.raw_data = bytes(raw_bytes(array))
                continue
            file.write(bytes(-file.tell() % _PAGE))
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": path.name, "offset": file.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(raw_bytes(array))
    stored = [workspace.store.put_object(path)] if path.stat().st_size else []
    graphs.relocate(model, dict(zip([path.name], stored, strict=False)))
    path.unlink()
    return stored


def stitch(workspace: Workspace, job: Stitch) -> Stitched:
    graph = workspace.graph(job.program).with_types(dict(job.types))
    wiring = Wiring(workspace, graph, job)
    wiring.write(graph.program.body)
    fetches = zip(job.outputs, graph.program.outputs, strict=True)
    leaves = {name: graph.reads[op.id][0] for name, op in fetches}
    canvas, values = wiring.canvas, {name: wiring.name(leaf) for name, leaf in leaves.items()}
    if job.quantisers:
        _prune(canvas.nodes, values.values())
        wiring.int8.finish(values.values())
    renamed = _name_outputs(canvas, values)
    needed = _prune(canvas.nodes, job.outputs)

    opsets = [helper.make_opsetid("", job.opset)]
    version = max(helper.find_min_ir_version_for(opsets), _LOWEST_IR_VERSION)
    model = ModelProto(ir_version=version, producer_name="opdiff", producer_version=__version__)
    model.opset_import.extend(opsets)
    helper.set_model_props(model, job.metadata)
    model.graph.name = "model"
    model.graph.node.extend(canvas.nodes)
    model.graph.input.extend(_port(*port) for port in graph.program.signature.items())
    model.graph.output.extend(_port(name, graph.types[leaf]) for name, leaf in leaves.items())
    large = sum(weight.slot.size for weight in job.weights.values()) > job.inline_bytes
    external = _store_tensors(workspace, model, canvas, needed, large)

    objects = [workspace.store.put_object(model.SerializeToString()), *external]
    try:
        onnx.checker.check_model(workspace.store.path("objects", objects[0]))
    except onnx.checker.ValidationError as error:
        raise FailedError(
            "invalid_graph", f"ONNX's checker refuses it: {tidy(str(error))}"
        ) from None
    # An op that only passes a value on has no name of its own.
    owners = {name: leaf for leaf, name in reversed(wiring.names.items())}
    names = [(leaf, renamed.get(name, name)) for name, leaf in owners.items()]
    described = graphs.describe(model, objects, holds_weights=True)
    return Stitched(**structs.asdict(described), names=sorted(names), levels=wiring.int8.levels)


def rename_data(workspace: Workspace, job: RenameData) -> Renamed:
    model = onnx.load_from_string(workspace.store.get_object(job.export[0]))
    graphs.relocate(model, {job.export[1]: job.name})
    return Renamed([workspace.store.put_object(model.SerializeToString())], holds_weights=True)
