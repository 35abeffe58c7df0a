"""Have the chosen fragments stitched into one model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from opdiff import __version__
from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.jobs.repair import Fragment, Quantiser, Stitch
from opdiff.probe.prober import Prober
from opdiff.probe.probes import cut_for
from opdiff.probe.whole import Whole
from opdiff.program.arrays import array_types
from opdiff.program.graph import Graph
from opdiff.program.model import Type
from opdiff.repair.candidates import plain
from opdiff.repair.search import Attempt
from opdiff.report.schema import Repair


def _output_names(graph: Graph) -> dict[int, str]:
    """Each fetch op's name. Like paddle2onnx, opdiff lengthens one that another value has."""
    taken: dict[str, int | None] = {op.attributes["name"]: op.id for op in graph.program.inputs}
    names = {}
    for op in graph.program.outputs:
        name, (source,) = op.attributes["name"], graph.sources[op.id].values()
        names[op.id] = (
            name if taken.get(name, source) == source else f"{name}.p2o.{op.name}.{op.occurrence}"
        )
        taken[name] = None
    return names


@dataclass(frozen=True)
class Blueprint:
    """All that a file is made of. ``halves`` and ``quantisers`` replace some fragments."""

    chosen: Mapping[int, Attempt]
    types: Mapping[int, Type]
    repairs: list[Repair]
    halves: Mapping[int, Export] = field(default_factory=dict)
    quantisers: tuple[Quantiser, ...] = ()


def _fragment(prober: Prober, plan: Blueprint, op: int) -> Fragment:
    trial = plan.chosen[op].trial
    alone = trial.cut if trial.op == op else None
    alone = alone or cut_for(prober.recording, plain(prober, op), None, prober.index)
    export = plan.halves.get(op, trial.export)
    return Fragment.of(op, export, alone, op in plan.halves)


def stitch(prober: Prober, plan: Blueprint) -> Whole | Failure:
    graph, model, outputs = prober.graph, prober.recording.model, _output_names(prober.graph)
    listed = [repair.model_dump(include={"id", "op", "by"}) for repair in plan.repairs]
    job = Stitch(
        program=model.program,
        weights_file=model.weights_file,
        weights=model.weights,
        fragments=tuple(_fragment(prober, plan, op) for op in sorted(plan.chosen)),
        types=tuple(sorted({**plan.types, **array_types(graph)}.items())),
        outputs=tuple(outputs.values()),
        opset=prober.recipe.opset,
        metadata={"opdiff.version": __version__, "opdiff.repairs": json.dumps(listed)},
        inline_bytes=prober.recipe.inline_bytes,
        quantisers=plan.quantisers,
        ranked=prober.target.needs_ranks,
    )
    stitched = prober.engine.one(job, "stitching")
    if isinstance(stitched, Failure):
        return stitched
    inputs = {op.attributes["name"]: op.results[0] for op in graph.program.inputs}
    return Whole(prober, stitched, dict(stitched.names), inputs, outputs)
