"""Describe each culprit, then add all that further experiments show about it."""

from collections.abc import Sequence

from opdiff.diagnose.explain import components, dropped_attributes, impact, remedies
from opdiff.diagnose.findings import Finding, Findings
from opdiff.diagnose.request import Request
from opdiff.probe.prober import Prober
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.program.model import FETCH, INPUTS, Op
from opdiff.report.schema import Culprit, Operand


def explain(
    prober: Prober,
    findings: Findings,
    request: Request,
    whole: Whole | None,
    ends: Sequence[Outcome],
) -> list[Culprit]:
    recording = prober.recording
    culprits = {op: _describe(recording, findings, op) for op in findings.having("culprit")}
    if not culprits:
        return []
    impact.detail(prober, findings, culprits)
    if whole and ends:
        impact.weigh(prober, findings, whole, ends, culprits)
    lasting = {op: c for op, c in culprits.items() if c.kind != "timeout" and c.op != FETCH}
    components.name_components(prober, findings, lasting, in_file=request.onnx is not None)
    impact.name_overflows(prober, findings, lasting)
    if prober.options.remedies and recording.complete:
        if not request.onnx:
            remedies.find_remedies(prober, findings, lasting, request.out)
        elif not prober.no_converter:
            remedies.try_fresh_export(prober, findings, lasting)
        steady = {op: c for op, c in lasting.items() if not findings[op].flaw}
        dropped_attributes.find_dropped(prober, findings, steady)
    return list(culprits.values())


def _describe(recording: Recording, findings: Findings, op_id: int) -> Culprit:
    op, finding = recording.graph.ops[op_id], findings[op_id]
    outcome = finding.outcome or Outcome("failed")
    trial = outcome.trial if outcome.trial and outcome.trial.expect else None
    idle = "It was not executed on these inputs, but is part of the export."
    assert finding.kind is not None
    return Culprit(
        id=op.id, op=op.name, occurrence=op.occurrence, kind=finding.kind,
        message=finding.message.strip(), note=finding.note if recording.steps(op.id) else idle,
        layer=op.layer, block=recording.graph.program.path(op),
        attributes={k: v for k, v in op.attributes.items() if k != "place"},
        operands=_operands(recording, op, finding), results=recording.result_types(op),
        error=finding.error, signal=outcome.failure.signal if outcome.failure else None,
        sample=trial.sample if trial else None, iteration=list(trial.iteration) if trial else [],
        trips=_trips(findings, op), subgraph=list(finding.subgraph),
        onnx_nodes=list(outcome.nodes), constants_baked=finding.baked, cause=finding.flaw,
        converter_warnings=finding.converter_warnings(op.name),
    )  # fmt: skip


def _operands(recording: Recording, op: Op, finding: Finding) -> list[Operand]:
    graph, trial = recording.graph, finding.trial
    step = recording.traces[trial.sample].step(op.id, trial.iteration) if trial else None
    step = step or next(iter(recording.steps(op.id)), None)
    found = []
    for leaf in graph.reads[op.id]:
        producer = graph.sources[op.id].get(leaf)
        source = "the loop's state"
        if producer is not None and leaf in graph.definer:
            origin = graph.ops[producer]
            source = f"op {origin.id} {origin.name}"
            if origin.is_weight or origin.name in INPUTS:
                source = f"{'weight' if origin.is_weight else 'input'} {origin.attributes['name']}"
            elif graph.is_literal(origin):
                value = origin.attributes.get("value", origin.attributes.get("values"))
                source = f"constant {value!s:.40}"
        shown = str(step.reads[leaf] if step else graph.types[leaf])
        found.append(Operand(type=shown, producer=producer, source=source))
    return found


def _trips(findings: Findings, op: Op) -> dict[str, int] | None:
    """The trip counts of the nearest loop, this op or one around it, where they differ."""
    while True:
        outcome = findings[op.id].outcome if op.id in findings else None
        paddle = outcome.trial.trips if outcome and outcome.trial else None
        if outcome and paddle is not None and outcome.trips not in (None, paddle):
            return {"loop": op.id, "paddle": paddle, "onnx": outcome.trips or 0}
        if op.parent is None:
            return None
        op = findings.graph.ops[op.parent]
