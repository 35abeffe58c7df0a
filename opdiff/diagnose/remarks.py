"""What users must know about the whole export, whatever its verdict."""

from collections.abc import Iterator
from pathlib import Path

from opdiff.diagnose.explain.commands import paddle2onnx_command
from opdiff.engine.engine import Engine
from opdiff.jobs.export import Export, ExportFiles, Recipe, WrittenSize
from opdiff.jobs.failure import Failure
from opdiff.probe.model import Model


def remarks(
    engine: Engine, model: Model, whole: Export | Failure, recipe: Recipe, out: Path | None
) -> Iterator[str]:
    if why := _why_translated(engine, model):
        command = paddle2onnx_command(engine.store, model, recipe, out) if out else None
        yield (
            f"{why} opdiff checked its export of the translated model"
            + (f": {command}" if command else ", which `opdiff fix` writes.")
        )
    if isinstance(whole, Failure):
        return
    if whole.objects[1:] and whole.attached:
        yield (
            "paddle2onnx needs five times the weights in memory, and cannot write over 2 GB. So "
            "the large weights were exported as inputs, and attached as ONNX external data."
        )
    if whole.optimized is False:
        yield f"paddle2onnx skipped {recipe.optimizer} and kept its plain export."


def _why_translated(engine: Engine, model: Model) -> str | None:
    """Why paddle2onnx is not given the model's own files."""
    if model.upgrade:
        return "The program holds old ops, which opdiff upgraded and paddle2onnx does not."
    if not model.files.has_usual_name and _writes_nothing(engine, model):
        return (
            f"Given a file named {model.files.program.name}, paddle2onnx writes an empty file, "
            "though it exits with 0."
        )
    return None


def _writes_nothing(engine: Engine, model: Model) -> bool:
    files = model.files
    weights = str(files.weights.absolute()) if files.weights else None
    job = ExportFiles(str(files.program.absolute()), weights, model.digest)
    written = engine.one(job, "exporting the files as they are named")
    return isinstance(written, WrittenSize) and not written.size
