"""Confirm that a legacy model, upgraded and translated, gives what the old executor gives on it."""

from collections.abc import Iterator

from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import RunOriginal
from opdiff.jobs.load import Translate
from opdiff.judge import rules
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import supply_inputs
from opdiff.program.cut import Port
from opdiff.program.trace import ARRAY

_UNCONFIRMED = "The upgrade of the legacy program could not be confirmed"


def _variables(prober: Prober) -> dict[int, str]:
    """The legacy variable behind each fetch op, unless it is unknown."""
    graph, model = prober.graph, prober.recording.model
    inner = {leaf: name for name, leaf in model.variables.items()}
    found = {
        op.id: model.output_names.get(op.attributes["name"]) or inner.get(graph.reads[op.id][0])
        for op in graph.program.outputs
    }
    return {fetch: name for fetch, name in found.items() if name}


def _job(prober: Prober, files: Translate, variables: dict[int, str], sample: int) -> RunOriginal:
    """The old executor cannot repeat the recorded draws, so an upgraded program draws anew."""
    graph, recording = prober.graph, prober.recording
    drawn, expect, ports = graph.descendants(recording.random_ops), {}, []
    for fetch, name in variables.items():
        for leaf, ref in recording.traces[sample].by_op[fetch][0].reads.items():
            if ref.dtype != ARRAY and fetch not in drawn:
                expect[name] = ref.key
            elif ref.dtype != ARRAY and recording.model.upgrade:
                ports.append(Port(name, leaf))
    ops = [
        op.id for op in graph.program.body.ops if graph.is_computation(op) or graph.is_literal(op)
    ]
    drawing = recording.replay(ops, ports, sample, ()) if ports else None
    inputs = supply_inputs(prober.engine, given := recording.samples[sample])
    return RunOriginal(files, inputs, expect, drawing, fresh=given.doubtful)


def original_doubts(prober: Prober) -> Iterator[str]:
    """An upgrade must be confirmed, on every sample that the old executor accepts.

    Without one, the translation is Paddle's own: it is tried on the first sample, and only a
    difference counts against it.
    """
    recording, model = prober.recording, prober.recording.model
    if not (model.original and recording.complete):
        return
    variables = _variables(prober)
    if model.upgrade and len(variables) < len(prober.graph.program.outputs):
        yield f"{_UNCONFIRMED}: some outputs cannot be compared with the old executor's."
    drawn = (prober.graph.ops[op] for op in prober.graph.descendants(recording.random_ops))
    if model.upgrade and any(op.blocks for op in drawn):
        yield f"{_UNCONFIRMED}: random numbers reach a branch or a loop, so some paths go untried."
    samples = recording.samples[: None if model.upgrade else 1]
    jobs = [_job(prober, model.original, variables, k) for k in range(len(samples))]
    limit = rules.tolerance_for(prober.options, None)
    for sample, result in zip(
        samples, prober.engine.run(jobs, "running the old executor"), strict=True
    ):
        if isinstance(result, Failure) and result.kind == "refused":
            yield f"{_UNCONFIRMED}: it does not run whole on {sample.source}. {result.message}"
            return
        if isinstance(result, Failure):
            if model.upgrade and (result.is_undecided or not sample.variant):
                yield f"{_UNCONFIRMED}: the old executor fails on {sample.source}. {result.message}"
                return
        elif wrong := [n for n, d in result.differences.items() if not rules.passes(d, limit)]:
            yield (
                f"On {sample.source}, Paddle's old executor gives another {wrong[0]} than the "
                "program does once it is translated to the new IR."
            )
            return
