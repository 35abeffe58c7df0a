"""Export the whole model, or all of it but some ops."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import structs

from opdiff import limits
from opdiff.engine.engine import Engine
from opdiff.jobs.export import Conversion, Export, ExportModel, JoinWeights, Recipe
from opdiff.jobs.failure import Failure
from opdiff.probe.model import Model
from opdiff.probe.prober import Prober
from opdiff.probe.whole import Whole, downstream_until
from opdiff.program.cut import Cut, cut
from opdiff.program.graph import Graph
from opdiff.program.names import export_names
from opdiff.program.read import read_program
from opdiff.report.files import writing_to


def _convert(engine: Engine, model: Model, job: Conversion, label: str) -> Export | Failure:
    """The converter may have failed only because it was not given some weight as a constant."""
    export, size = engine.one(job, label), model.weight_bytes
    spared = limits.MAX_CONVERTED_WEIGHT_BYTES < size <= limits.MAX_INLINE_WEIGHT_BYTES
    if spared and isinstance(export, Failure) and export.kind != "unsupported":
        return engine.one(structs.replace(job, converted_bytes=None), label)
    return export


def export_model(engine: Engine, model: Model, recipe: Recipe) -> Export | Failure:
    job = ExportModel(model.program, model.weights_file, model.weights_digest, recipe)
    return _convert(engine, model, job, "exporting the model")


def as_whole(prober: Prober, export: Export) -> Whole:
    """Pair the converter's export of the whole model with Paddle's values."""
    program = prober.graph.program
    inputs = {op.attributes["name"]: op.results[0] for op in program.inputs}
    outputs = {op.id: op.attributes["name"] for op in program.outputs}
    if len(export.outputs) == len(outputs) and not set(export.outputs) >= {*outputs.values()}:
        # The converter renames an output that has the name of an input.
        outputs = dict(zip(outputs, export.outputs, strict=True))
    return Whole(prober, export, export_names(prober.graph, outputs), inputs, outputs)


def export_whole(prober: Prober, recipe: Recipe) -> Whole | Failure:
    export = export_model(prober.engine, prober.recording.model, recipe)
    return export if isinstance(export, Failure) else as_whole(prober, export)


def export_part(
    prober: Prober, ops: Iterable[int], leaves: Iterable[int], recipe: Recipe
) -> tuple[Cut, Export | Failure]:
    graph = prober.graph
    members = [graph.ops[k] for k in sorted(ops) if graph.is_computation(graph.ops[k])]
    part = cut(graph, members, leaves, bake="weights")
    job = prober.export_job(part, (), recipe)
    return part, _convert(prober.engine, prober.recording.model, job, "exporting part of the model")


def removable(graph: Graph, ops: Iterable[int]) -> set[int]:
    """The main-block ops to leave out, so that these are gone and only tensors stand in."""

    def yields_tensors(op: int) -> bool:
        return not graph.is_literal(graph.ops[op]) and all(
            graph.types[leaf].is_portable and graph.definer.get(leaf) == op
            for leaf in graph.writes[op]
        )

    return downstream_until(graph, ops, yields_tensors)


def stand_in(prober: Prober, absent: set[int], recipe: Recipe) -> Whole | Failure | None:
    """Export the model with inputs in place of some ops. None if nothing is left of it."""
    graph = prober.graph
    kept = {op.id for op in graph.program.body.ops if graph.is_computation(op)} - absent
    leaves = {
        leaf: None
        for reader in graph.program.body.ops
        if reader.id not in kept
        for leaf, source in graph.sources[reader.id].items()
        if source in kept and graph.types[leaf].kind == "tensor"
    }
    if not leaves:
        return None
    part, export = export_part(prober, kept, leaves, recipe)
    if isinstance(export, Failure):
        return export
    exported = Graph(read_program(part.text))
    spelled = export_names(exported)
    names = {
        leaf: spelled[new]
        for value, number in part.values.items()
        if value in graph.leaves
        for leaf, new in zip(graph.leaves[value], exported.leaves[number], strict=True)
        if graph.definer.get(leaf) in kept and new in spelled
    } | {port.leaf: port.name for port in part.outputs}
    fetched = {port.leaf: port.name for port in part.outputs}
    outputs = {
        fetch.id: fetched[leaf]
        for fetch in graph.program.outputs
        for leaf in graph.reads[fetch.id]
        if leaf in fetched
    }
    return Whole(prober, export, names, {p.name: p.leaf for p in part.inputs}, outputs, absent)


def save_exports(engine: Engine, exports: Mapping[str, Export], folder: Path) -> None:
    """Copy exports out of the store as NAME.onnx. Only one over 2 GB has external data."""
    for name, export in exports.items():
        engine.provide("objects", objects := export.objects)
        size = sum(engine.store.path("objects", part).stat().st_size for part in objects)
        if objects[1:] and size <= limits.MAX_INLINE_WEIGHT_BYTES:
            joined = engine.one(JoinWeights(objects), "joining an export's weights")
            objects = objects if isinstance(joined, Failure) else tuple(joined.objects)
            engine.provide("objects", objects)
        for target, source in zip([f"{name}.onnx", *objects[1:]], objects, strict=True):
            with writing_to(folder):
                shutil.copyfile(engine.store.object_path(source), folder / target)
