"""Have the chosen fragments stitched into one model."""

import json
from collections.abc import Mapping

from opdiff import __version__
from opdiff.jobs.failure import Failure
from opdiff.jobs.repair import Fragment, Stitch
from opdiff.probe.prober import Prober
from opdiff.probe.probes import cut_for
from opdiff.probe.whole import Whole
from opdiff.program.arrays import array_types
from opdiff.program.graph import Graph
from opdiff.program.model import Type
from opdiff.repair.candidates import plain
from opdiff.repair.search import Attempt
from opdiff.report.schema import Repair


def output_names(graph: Graph) -> dict[int, str]:
    """Each fetch op's name. Like paddle2onnx, opdiff renames one that an input has."""
    taken, names = set(graph.program.signature), dict[int, str]()
    for op in graph.program.outputs:
        name = op.attributes["name"]
        while name in taken:
            name = f"p2o.{name}"
        taken.add(name)
        names[op.id] = name
    return names


def _fragment(prober: Prober, op: int, attempt: Attempt) -> Fragment:
    alone = attempt.trial.cut
    if attempt.finding.op != op or alone is None:
        alone = cut_for(prober.recording, plain(prober, op), None, prober.index)
    return Fragment(op, attempt.trial.export.objects[0], alone.inputs, alone.outputs)


def stitch(
    prober: Prober,
    chosen: Mapping[int, Attempt],
    types: Mapping[int, Type],
    outputs: dict[int, str],
    repairs: list[Repair],
) -> Whole | Failure:
    graph, model = prober.graph, prober.recording.model
    listed = [repair.model_dump(include={"id", "op", "by"}) for repair in repairs]
    job = Stitch(
        program=model.program,
        weights_file=model.weights_file,
        weights=model.weights,
        fragments=tuple(_fragment(prober, op, attempt) for op, attempt in sorted(chosen.items())),
        types=tuple(sorted({**types, **array_types(graph)}.items())),
        outputs=tuple(outputs.values()),
        opset=prober.recipe.opset,
        metadata={"opdiff.version": __version__, "opdiff.repairs": json.dumps(listed)},
        inline_bytes=prober.recipe.inline_bytes,
    )
    stitched = prober.engine.one(job, "stitching")
    if isinstance(stitched, Failure):
        return stitched
    inputs = {op.attributes["name"]: op.results[0] for op in graph.program.inputs}
    return Whole(prober, stitched, dict(stitched.names), inputs, outputs)
