"""Write a program as one ONNX model, run the passes over it, check it and store it."""

import importlib
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir
from msgspec import structs

from opdiff import __version__
from opdiff.jobs.failure import FailedError
from opdiff.jobs.repair import FINAL_PASSES, PASSES, TARGET_PASSES, Levels, Stitch, Stitched
from opdiff.messages import tidy
from opdiff.onnx_writer import models
from opdiff.onnx_writer.passes import draws, quantise
from opdiff.onnx_writer.passes.fold import STORE_ALL
from opdiff.onnx_writer.passes.int8 import LEVELS
from opdiff.onnx_writer.passes.subnormals import FLUSHED
from opdiff.onnx_writer.stitch.program_writer import LEAF, ProgramWriter
from opdiff.program.weights import varint
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.workspace import Workspace

# Smaller tensors stay in the model, where shape inference can read them.
_EXTERNAL_BYTES = 1024
_PAGE = 4096
_PASS_ORDER = (*PASSES, *FINAL_PASSES, *TARGET_PASSES)
# In protobuf's encoding, this begins a model's graph: the field's number, and "a length follows".
_GRAPH_TAG = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | 2


def _take_tensors(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    """Leave empty ones in place of the large, so that the model is checked without reading them."""
    tensors = dict(model.graph.initializers.tensor_items())
    for name, tensor in tensors.items():
        if tensor.nbytes >= _EXTERNAL_BYTES:
            empty = ir.Tensor(np.empty(0, tensor.dtype.numpy()))
            model.graph.initializers[name].const_value = empty
    return tensors


def _store_apart(workspace: Workspace, tensors: dict[str, ir.TensorProtocol]) -> list[str]:
    """Make the large tensors one object of external data, and give its name if there is one."""
    large = {name: tensor for name, tensor in tensors.items() if tensor.nbytes >= _EXTERNAL_BYTES}
    if not large:
        return []
    path = workspace.file("weights.data")
    written = ir.external_data.convert_tensors_to_external(
        list(large.values()), path.parent, path.name, alignment=_PAGE, align_threshold=0
    )
    stored = workspace.store.put_object(path)
    path.unlink()
    for name, t in zip(large, written, strict=True):
        tensors[name] = ir.ExternalTensor(
            stored, t.offset, t.length, t.dtype, shape=t.shape, name=name
        )
    return [stored]


def _serialise(proto: onnx.ModelProto, tensors: Mapping[str, ir.TensorProtocol]) -> memoryview:
    """The model with these initializers. All at once, protobuf would hold them three times."""
    proto.graph.ClearField("initializer")
    content = bytearray(proto.graph.SerializeToString())
    for name, tensor in tensors.items():
        if not isinstance(tensor, ir.ExternalTensor):
            tensor = ir.Tensor(tensor.numpy(), name=name)
        ir.serde.serialize_tensor_into((part := onnx.GraphProto()).initializer.add(), tensor)
        content += part.SerializeToString()
    proto.ClearField("graph")
    content[:0] = proto.SerializeToString() + varint(_GRAPH_TAG) + varint(len(content))
    return memoryview(content)


def _name_axes(graph: ir.Graph, names: Mapping[str, Mapping[int, str]]) -> None:
    """This follows the passes, so that none can take axes of one name to be equal."""
    for value in (*graph.inputs, *graph.outputs):
        if value.shape is not None and (own := names.get(value.name or "")):
            sizes = enumerate(value.shape)
            value.shape = ir.Shape([n if isinstance(n, int) else own.get(k, n) for k, n in sizes])


def stitch(workspace: Workspace, job: Stitch) -> Stitched:
    version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", job.opset)])
    model = ir.Model(
        (writer := ProgramWriter(workspace, job)).write(),
        ir_version=version,
        producer_name="opdiff",
        producer_version=__version__,
        metadata_props=job.metadata,
    )
    model.meta[STORE_ALL] = job.stores_all
    model.meta[quantise.ASKED] = job.int8 and quantise.Quantisation(job.int8, workspace.values)
    model.meta[draws.MARKS] = draws.Marks(job.draw_ports, writer.random_nodes, job.paddles_draws)
    for name in sorted((*job.passes, *FINAL_PASSES), key=_PASS_ORDER.index):
        model = importlib.import_module(f"opdiff.onnx_writer.passes.{name}").apply(model)
    _name_axes(model.graph, job.axes)
    weighted, tensors = quantise.weighted(model), _take_tensors(model)
    try:
        onnx.checker.check_model(proto := models.to_proto(model))
    except onnx.checker.ValidationError as error:
        text = f"ONNX's checker refuses it: {tidy(str(error))}"
        raise FailedError("invalid_graph", text) from None
    fields = structs.asdict(graphs.describe(proto, [], holds_weights=True))
    large = sum(tensor.nbytes for tensor in tensors.values()) > job.inline_bytes
    data = _store_apart(workspace, tensors) if large else []
    fields["objects"] = workspace.store.put_object(_serialise(proto, tensors)), *data
    metas = {value.name: value.meta for node in model.graph for value in node.outputs if value.name}
    return Stitched(
        **fields,
        weighted=weighted,
        flushed=sum(model.meta.get(FLUSHED, {}).values()),
        names=sorted((meta[LEAF], name) for name, meta in metas.items() if LEAF in meta),
        levels=[Levels(name, *meta[LEVELS]) for name, meta in metas.items() if LEVELS in meta],
    )
