"""The paddle2onnx command that makes the export of a recipe."""

import shutil
from pathlib import Path

from opdiff.command_line import command_line
from opdiff.jobs.export import Recipe
from opdiff.probe.model import Model
from opdiff.program.narrow import narrow
from opdiff.report.files import REMEDY, TRANSLATED, writing_to
from opdiff.store.store import Store

_TO_FLOAT16 = (
    "import paddle2onnx.paddle2onnx_cpp2py_export as c; "
    "c.convert_to_fp16('model.onnx', 'model_fp16.onnx', False)"
)


def paddle2onnx_command(store: Store, model: Model, recipe: Recipe, out: Path | None) -> str:
    """A program that had to be rewritten or translated is saved under out, for it to read."""
    program, weights = model.files.program, model.files.weights
    if out and (recipe.narrowed or not model.exports_as_saved):
        program = out / (REMEDY if recipe.narrowed else TRANSLATED) / "inference.json"
        weights = program.with_suffix(".pdiparams") if model.weights_file else None
        with writing_to(program.parent):
            program.write_bytes(narrow(store.get_object(model.program), recipe.narrowed).encode())
            if model.weights_file and weights:
                shutil.copyfile(model.weights_file, weights)
    words = ["paddle2onnx", "--model_dir", str(program.parent), "--model_filename", program.name]
    if weights:
        beside = weights.parent == program.parent
        words += ["--params_filename", weights.name if beside else str(weights.absolute())]
    optimizer = "None" if recipe.optimizer == "none" else recipe.optimizer
    words += ["--save_file", "model.onnx", "--opset_version", str(recipe.opset)]
    then = f' && python -c "{_TO_FLOAT16}"' if recipe.fp16 else ""
    return command_line([*words, "--optimize_tool", optimizer]) + then
