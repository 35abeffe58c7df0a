"""Write a program as one ONNX model, run the passes over it, store it and check it."""

import importlib

import onnx
import onnx_ir as ir
from msgspec import structs

from opdiff import __version__
from opdiff.jobs.failure import FailedError
from opdiff.jobs.repair import PASSES, Levels, Stitch, Stitched
from opdiff.messages import tidy
from opdiff.onnx_writer import models
from opdiff.onnx_writer.passes.int8 import LEVELS
from opdiff.onnx_writer.stitch.program_writer import LEAF, ProgramWriter
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.workspace import Workspace

# Smaller tensors stay in the model, where shape inference can read them.
_EXTERNAL_BYTES = 1024
_PAGE = 4096
_LOWEST_IR_VERSION = 7


def _store(workspace: Workspace, model: ir.Model, external: bool) -> Stitched:
    path, data = workspace.file("weights.data"), list[str]()
    if external:
        ir.external_data.unload_from_model(
            model, path.parent, path.name,
            size_threshold_bytes=_EXTERNAL_BYTES, alignment=_PAGE, align_threshold=0,
        )  # fmt: skip
        data = [workspace.store.put_object(path)] if path.stat().st_size else []
        path.unlink()
    proto = models.to_proto(model)
    if data:
        graphs.relocate(proto, {path.name: data[0]})
    objects = [workspace.store.put_object(proto.SerializeToString()), *data]
    values = {value.name: value.meta for node in model.graph for value in node.outputs}
    metas = [(name, meta) for name, meta in values.items() if name]
    return Stitched(
        **structs.asdict(graphs.describe(proto, objects, holds_weights=True)),
        names=sorted((meta[LEAF], name) for name, meta in metas if LEAF in meta),
        levels=[Levels(name, *meta[LEVELS]) for name, meta in metas if LEVELS in meta],
    )


def stitch(workspace: Workspace, job: Stitch) -> Stitched:
    version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", job.opset)])
    model = ir.Model(
        ProgramWriter(workspace, job).write(),
        ir_version=max(version, _LOWEST_IR_VERSION),
        producer_name="opdiff",
        producer_version=__version__,
        metadata_props=job.metadata,
    )
    for name in sorted(job.passes, key=PASSES.index):
        model = importlib.import_module(f"opdiff.onnx_writer.passes.{name}").apply(model)
    large = sum(weight.slot.size for weight in job.weights.values()) > job.inline_bytes
    stitched = _store(workspace, model, large)
    try:
        onnx.checker.check_model(workspace.store.path("objects", stitched.objects[0]))
    except onnx.checker.ValidationError as error:
        text = f"ONNX's checker refuses it: {tidy(str(error))}"
        raise FailedError("invalid_graph", text) from None
    return stitched
