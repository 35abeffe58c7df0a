"""Open a user's ONNX file, and find Paddle's values in it."""

from dataclasses import replace
from pathlib import Path

from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import Align
from opdiff.jobs.load import ImportOnnx
from opdiff.probe.model import Model
from opdiff.probe.prober import Prober
from opdiff.probe.whole import Whole
from opdiff.program.external_data import with_external_data
from opdiff.program.locate import head
from opdiff.program.model import Op
from opdiff.program.names import export_names
from opdiff.program.trace import ARRAY
from opdiff.report.schema import Matching

ADVICE = "Give the ONNX file that was exported from this model."
# Two values count as one up to this error. Whether that error is a fault is judged afterwards.
_SAME, _SAME_IN_FLOAT16 = 1e-4, 5e-3


def open_file(engine: Engine, model: Model, path: Path) -> Export:
    """Take the file in. It must have as many inputs and outputs as the model."""
    head(path, "the ONNX file")
    engine.watch(with_external_data(path))
    export = engine.one(ImportOnnx(str(path.absolute())), "reading the ONNX file")
    if isinstance(export, Failure):
        raise OpdiffError(f"Cannot read {path}: {export.message} {ADVICE}")
    program = model.graph.program
    for what, ops, names in (
        ("inputs", program.inputs, export.inputs),
        ("outputs", program.outputs, export.outputs),
    ):
        if len(ops) != len(names):
            raise OpdiffError(
                f"{path} is an export of a different model: it has the {what} {names}, and the "
                f"Paddle model has {[op.attributes['name'] for op in ops]}. {ADVICE}"
            )
    return export


def _paired(ops: list[Op], names: list[str]) -> list[tuple[Op, str]]:
    """By name, or else by order."""
    own = [op.attributes["name"] for op in ops]
    return list(zip(ops, own if set(own) == set(names) else names, strict=True))


def _hints(model: Model, export: Export) -> dict[str, int]:
    hints = {name: leaf for leaf, name in export_names(model.graph).items()} | model.variables
    present = set(export.values)
    return {name: leaf for name, leaf in hints.items() if name in present}


def match_file(prober: Prober, export: Export) -> tuple[Whole, Matching, Failure | None]:
    """Where matching fails, only the file's inputs and outputs are paired with Paddle's."""
    graph, recording = prober.graph, prober.recording
    inputs = {name: op.results[0] for op, name in _paired(graph.program.inputs, export.inputs)}
    outputs = {op.id: name for op, name in _paired(graph.program.outputs, export.outputs)}
    hints = _hints(recording.model, export)
    ends = {name: graph.reads[fetch][0] for fetch, name in outputs.items()}
    known = {
        leaf: ref
        for leaf, ref in recording.traces[0].first.items()
        if ref.dtype != ARRAY and graph.ops[graph.definer[leaf]].parent is None
        if graph.definer[leaf] not in graph.constant_ops
    }
    trial = Whole(prober, export, {}, inputs, outputs).ends(0, ())
    run = recording.onnx_run(replace(trial, target=replace(prober.target, rewrite_graph=False)))
    same = _SAME_IN_FLOAT16 if prober.options.fp16 else _SAME
    job = Align(run, recording.model.program, known, hints | inputs | ends, same)
    result = prober.engine.one(job, "matching the ONNX file's values")
    names: dict[int, str] = {}
    for name, leaf in () if isinstance(result, Failure) else result.matches.items():
        if leaf not in names or hints.get(name) == leaf:
            names[leaf] = name
    names |= {leaf: name for name, leaf in ends.items()}
    whole = Whole(prober, export, names, inputs, outputs)
    ops = [op.id for op in graph.program.body.ops if graph.is_computation(op)]
    tapped = [op for op in ops if whole.taps(op)]
    named = sum(any(hints.get(p.name) == p.leaf for p in whole.taps(op)) for op in tapped)
    merged = len({k for op in tapped for k in whole.region([op])}.intersection(ops)) - len(tapped)
    matching = Matching(ops=len(ops), by_name=named, by_value=len(tapped) - named, merged=merged)
    return whole, matching, result if isinstance(result, Failure) else None
