"""Export a program with paddle2onnx."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path

import onnx
import paddle2onnx

from opdiff.program.model import Json
from opdiff.program.narrow import narrow
from opdiff.program.weights import write_weights
from opdiff.runtimes import large, onnx_graph
from opdiff.runtimes.failure import FailedError, tidy
from opdiff.runtimes.workspace import Workspace


def export_cut(workspace: Workspace, text: str, weights: list[str], settings: Json) -> Json:
    """Export a program given as text, with the stored values that it bakes in."""
    program, parameters = workspace.file("cut.json"), workspace.file("cut.pdiparams")
    program.write_text(text)
    write_weights(parameters, (workspace.store.get_value(key)[0] for key in weights))
    return _export(workspace, program, parameters if weights else None, **settings)


def export_model(workspace: Workspace, program: str, weights: str | None, settings: Json) -> Json:
    """Export a stored program with its weights file, as the paddle2onnx command would."""
    path = workspace.file("model.json")
    path.write_bytes(workspace.store.get_object(program))
    return _export(workspace, path, Path(weights) if weights else None, **settings)


def _export(
    workspace: Workspace,
    program: Path,
    weights: Path | None,
    opset: int,
    optimize: str,
    fp16: bool,
    narrowed: list[str],
    inline_bytes: int,
) -> Json:
    if narrowed:
        program.write_text(narrow(program.read_bytes(), narrowed))
    if optimize == "polygraphy":
        # paddle2onnx tells Polygraphy to run pip, unless its settings were read beforehand.
        importlib.import_module("polygraphy.config")
    saved, rest, detached = workspace.file("model.onnx"), weights, {}
    if weights and weights.stat().st_size > inline_bytes:
        detached = large.detach(program, weights, rest := workspace.file("rest.pdiparams"))
    try:
        content = paddle2onnx.export(
            str(program),
            str(rest or ""),
            None if optimize == "none" else str(saved),
            opset_version=opset,
            optimize_tool=optimize,
        )
    except (SystemExit, UnboundLocalError):
        content = None
    content = saved.read_bytes() if optimize != "none" and saved.exists() else content
    saved.unlink(missing_ok=True)
    if not content:
        # The converter has logged its reason; an empty message makes the host look there.
        raise FailedError("export_error", "")
    content = _to_float16(workspace, content) if fp16 else content
    model, external = onnx.load_from_string(content), []
    if weights and detached:
        external.append(workspace.store.put_object(weights))
        large.attach(model, detached, external[0])
        content = model.SerializeToString()
    return {
        "objects": [workspace.store.put_object(content), *external],
        "holds_weights": weights is not None,
        **onnx_graph.summary(model),
        "inferred": {} if weights else dict(_inferred_shapes(model)),
    }


def _to_float16(workspace: Workspace, content: bytes) -> bytes:
    """Use the converter's separate pass, as export's own switch has no effect on PIR."""
    wide, half = workspace.file("wide.onnx"), workspace.file("half.onnx")
    wide.write_bytes(content)
    paddle2onnx.paddle2onnx_cpp2py_export.convert_to_fp16(str(wide), str(half), False)
    return bytes(_with_types(onnx.load(half)).SerializeToString())


def _with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Note the types of inner values, which say where Paddle's must be cast to float16."""
    onnx_graph.sort_nodes(model.graph)
    with contextlib.suppress(Exception):
        for value in onnx.shape_inference.infer_shapes(model).graph.value_info:
            if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
                value.type.tensor_type.ClearField("shape")
                model.graph.value_info.append(value)
    return model


def _inferred_shapes(model: onnx.ModelProto) -> Iterator[tuple[str, list[int]]]:
    """What ONNX's own inference makes of each output, with the converter's claim removed."""
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    with contextlib.suppress(Exception):
        for output in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output:
            if output.type.tensor_type.HasField("shape"):
                dims = output.type.tensor_type.shape.dim
                yield output.name, [d.dim_value if d.HasField("dim_value") else -1 for d in dims]


def import_onnx(workspace: Workspace, path: str) -> Json:
    """Take a user's ONNX file, and its external data, into the store."""
    file = Path(path)
    try:
        model = onnx.load(path, load_external_data=False, format="protobuf")
    except Exception as error:
        cause = tidy(str(error))
        raise FailedError(
            "input", f"{path} is not an ONNX model ({cause}). Copy it again."
        ) from None
    if not model.graph.output:
        raise FailedError("input", f"{path} holds no ONNX graph. Give the exported .onnx file.")
    moved = {}
    for location in onnx_graph.external_files(model):
        data = (file.parent / location).resolve()
        if not data.is_relative_to(file.parent.resolve()) or not data.is_file():
            text = f"{path} keeps weights in {location!r}, which is not beside it. Put it there."
            raise FailedError("input", text)
        moved[location] = workspace.store.put_object(data)
    if onnx_graph.has_float16(model):
        model = _with_types(model)
    onnx_graph.relocate(model, moved)
    onnx_graph.sort_nodes(model.graph)
    objects = [workspace.store.put_object(model.SerializeToString()), *moved.values()]
    return {"objects": objects, "holds_weights": True, "inferred": {}, **onnx_graph.summary(model)}
