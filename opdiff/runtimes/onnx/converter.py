"""Export a program with paddle2onnx. It is imported late, as it may be absent or fail to load."""

import contextlib
import importlib
import io
from collections.abc import Callable
from pathlib import Path

import onnx
from msgspec import structs

from opdiff.jobs.export import (
    Export,
    ExportCut,
    ExportFiles,
    ExportModel,
    JoinedFile,
    JoinWeights,
    Recipe,
    TryConverter,
    WrittenSize,
)
from opdiff.jobs.failure import FailedError
from opdiff.jobs.load import ImportOnnx
from opdiff.messages import Wording, tidy
from opdiff.onnx_writer import external_data
from opdiff.program.narrow import narrow
from opdiff.program.weights import Slot, write_weights
from opdiff.runtimes.memory import filling_memory
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.workspace import Workspace

_ANY_OPSET = 17


def export_cut(workspace: Workspace, job: ExportCut) -> Export:
    program, weights = workspace.file("cut.json"), workspace.file("cut.pdiparams")
    write_weights(weights, (workspace.store.get_value(key)[0] for key in job.weights))
    text = job.text.encode()
    return _export(workspace, program, text, weights if job.weights else None, job)


def export_model(workspace: Workspace, job: ExportModel) -> Export:
    weights = Path(job.weights_file) if job.weights_file else None
    text = workspace.store.get_object(job.program)
    return _export(workspace, workspace.file("model.json"), text, weights, job)


def _to_detach(size: int, job: ExportCut | ExportModel) -> Callable[[Slot], bool] | None:
    """Which weights to keep from the converter, if any."""
    recipe, limit = job.recipe, job.converted_bytes
    if size > recipe.inline_bytes:
        return external_data.is_matrix
    # An optimiser, and the conversion to float16, work on the weights themselves.
    untouched = job.whole and recipe.optimizer == "none" and not recipe.fp16
    too_large = limit is not None and size > limit
    return external_data.is_large_and_plain if untouched and too_large else None


def _export(
    workspace: Workspace,
    program: Path,
    text: bytes,
    weights: Path | None,
    job: ExportCut | ExportModel,
) -> Export:
    recipe, store = job.recipe, workspace.store
    program.write_bytes(narrow(text, recipe.narrowed).encode() if recipe.narrowed else text)
    rest, detached = weights, {}
    if weights and (chosen := _to_detach(weights.stat().st_size, job)):
        rest = workspace.file("rest.pdiparams")
        detached = external_data.detach(program, weights, rest, chosen)
    content, optimized = _convert(workspace, program, rest, recipe)
    if not content:
        raise FailedError("export_error")
    content = _to_float16(workspace, content) if recipe.fp16 else content
    model = onnx.load_from_string(content)
    if recipe.paired:
        graphs.declare_pairs(model.graph)
    if weights and detached:
        external_data.attach(model, detached, weights, store)
    if weights and job.whole:
        external_data.move_out(model, store)
    external = graphs.external_files(model)
    content = model.SerializeToString() if external or recipe.paired else content
    export = graphs.describe(model, [store.put_object(content), *external], weights is not None)
    return structs.replace(export, optimized=optimized, attached=bool(detached))


def join_weights(workspace: Workspace, job: JoinWeights) -> JoinedFile:
    model = onnx.load_from_string(workspace.export(job.export))
    onnx.load_external_data_for_model(model, str(workspace.store.root / "objects"))
    return JoinedFile([workspace.store.put_object(model.SerializeToString())])


def _convert(
    workspace: Workspace, program: Path, weights: Path | None, recipe: Recipe
) -> tuple[bytes, bool | None]:
    """The export, and whether the optimiser's result was kept, if there is an optimiser."""
    import paddle2onnx

    saved, plain = workspace.file("model.onnx"), recipe.optimizer == "none"
    if recipe.optimizer == "polygraphy":
        # paddle2onnx tells Polygraphy to run pip, unless its settings were read beforehand.
        importlib.import_module("polygraphy.config")
    # Only its printed words tell that paddle2onnx gave up on the optimiser.
    printed = io.StringIO()
    try:
        with filling_memory(recipe.filler), contextlib.redirect_stdout(printed):
            content = paddle2onnx.export(
                workspace.for_paddle(program),
                workspace.for_paddle(weights) if weights else "",
                None if plain else str(saved),
                opset_version=recipe.opset,
                optimize_tool=recipe.optimizer,
            )
    except (SystemExit, UnboundLocalError):
        return b"", None
    finally:
        print(printed.getvalue(), end="")
    if plain:
        return content, None
    return saved.read_bytes(), not Wording.OPTIMIZER_SKIPPED.search(printed.getvalue())


def export_files(workspace: Workspace, job: ExportFiles) -> WrittenSize:
    weights = Path(job.weights) if job.weights else None
    return WrittenSize(len(_convert(workspace, Path(job.program), weights, Recipe(_ANY_OPSET))[0]))


def try_converter(workspace: Workspace, job: TryConverter) -> WrittenSize:
    (program := workspace.file("cut.json")).write_bytes(job.text.encode())
    if not (content := _convert(workspace, program, None, Recipe(_ANY_OPSET))[0]):
        raise FailedError("export_error")
    return WrittenSize(len(content))


def _to_float16(workspace: Workspace, content: bytes) -> bytes:
    """Use the converter's separate pass, as export's own switch has no effect on PIR."""
    import paddle2onnx

    wide, half = workspace.file("wide.onnx"), workspace.file("half.onnx")
    wide.write_bytes(content)
    paddle2onnx.paddle2onnx_cpp2py_export.convert_to_fp16(str(wide), str(half), False)
    return bytes(_with_types(onnx.load(half)).SerializeToString())


def _with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Note the types of inner values, which say where Paddle's must be cast to float16."""
    graphs.sort_nodes(model.graph)
    with contextlib.suppress(Exception):
        for value in onnx.shape_inference.infer_shapes(model).graph.value_info:
            if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
                value.type.tensor_type.ClearField("shape")
                model.graph.value_info.append(value)
    return model


def import_onnx(workspace: Workspace, job: ImportOnnx) -> Export:
    path, file = job.path, Path(job.path)
    try:
        model = onnx.load(path, load_external_data=False, format="protobuf")
    except Exception as error:
        text = f"{path} is not an ONNX model ({tidy(str(error))}). Copy it again."
        raise FailedError("input", text) from None
    if not model.graph.output:
        raise FailedError("input", f"{path} holds no ONNX graph. Give the exported .onnx file.")
    moved = {}
    for location in graphs.external_files(model):
        data = (file.parent / location).resolve()
        if not data.is_relative_to(file.parent.resolve()) or not data.is_file():
            text = f"{path} keeps weights in {location!r}, which is not beside it. Put it there."
            raise FailedError("input", text)
        moved[location] = workspace.store.put_object(data)
    if graphs.has_float16(model):
        model = _with_types(model)
    graphs.relocate(model, moved)
    graphs.sort_nodes(model.graph)
    objects = [workspace.store.put_object(model.SerializeToString()), *moved.values()]
    return graphs.describe(model, objects, holds_weights=True)
