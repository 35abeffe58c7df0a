"""Export a cut with paddle2onnx, with a step before or after."""

import onnx
from msgspec import structs

from opdiff.jobs.export import Export
from opdiff.jobs.failure import FailedError
from opdiff.jobs.repair import Adapt
from opdiff.messages import tidy
from opdiff.onnx_writer.fragments import conform, stored
from opdiff.program.graph import parse_graph
from opdiff.runtimes.onnx import converter
from opdiff.runtimes.paddle.decompose import decompose
from opdiff.runtimes.workspace import Workspace


def adapt(workspace: Workspace, job: Adapt) -> Export:
    cut = job.export
    if job.decomposed:
        cut = structs.replace(cut, text=decompose(workspace, cut.text))
    export = converter.export_cut(workspace, cut)
    model = onnx.load_from_string(workspace.store.get_object(export.objects[0]))
    if job.conformed:
        graph = parse_graph(cut.text)
        conform(model, [graph.types[op.operands[0]] for op in graph.program.outputs])
    if job.opset and export.opset < job.opset:
        try:
            model = onnx.version_converter.convert_version(model, job.opset)
        except (RuntimeError, IndexError, onnx.version_converter.ConvertError) as error:
            text = f"ONNX cannot convert it to opset {job.opset}: {tidy(str(error))}"
            raise FailedError("export_error", text) from None
    return stored(workspace, model, export.holds_weights)
