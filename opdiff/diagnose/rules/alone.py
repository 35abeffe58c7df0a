"""Judge each op by its probe. Before an op is blamed, its probe is doubted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.diagnose.findings import Finding, Findings, retry, rule, summarise
from opdiff.judge.shapes import Broken
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe, baked, can_bake, placeholders
from opdiff.probe.trial import Outcome
from opdiff.program.graph import reach
from opdiff.program.model import fits


@rule
def judge_probes(
    prober: Prober, findings: Findings, tried: Mapping[int, Sequence[Outcome]]
) -> None:
    """Add a finding for each op, from the outcomes of its plain probe."""
    for op, outcomes in tried.items():
        findings.record(summarise(prober.recording, op, outcomes))
        if findings.has(op, "passed"):
            _check_onnx_inference(findings, op, outcomes)
    for doubt in (join_complex, bake_constants, check_literals, add_producers):
        doubt(prober, findings, [op for op in tried if _is_suspect(findings, op)])


def _is_suspect(findings: Findings, op: int) -> bool:
    finding = findings[op]
    blamed = finding.status == "culprit" and finding.kind != "timeout"
    return (blamed or finding.excuse == "cosmetic") and not findings.holds_culprit(op)


def _check_onnx_inference(findings: Findings, op: int, outcomes: Sequence[Outcome]) -> None:
    for trial in (outcome.trial for outcome in outcomes if outcome.trial):
        for name in (port.name for port in trial.outputs if port.item is None):
            ref, inferred = trial.expect[name], trial.export.inferred.get(name)
            if inferred is not None and not fits(tuple(inferred), ref.shape):
                source = "ONNX's shape inference gives"
                broken = Broken(op, source, str(inferred), str(list(ref.shape)))
                findings.warn(op, "shape", f"{broken}.")
                return


@rule
def join_complex(prober: Prober, findings: Findings, suspects: list[int]) -> None:
    """Complex values cannot enter or leave an export, so the ops between reals are tried as one.

    If they fail, each is tried alone, with its complex values passed as the converter holds them.
    """
    graph = prober.graph

    def carriers(op: int) -> list[int]:
        sources = graph.sources[op].items()
        return [k for leaf, k in sources if graph.types[leaf].dtype.startswith("complex")]

    def is_real(op: int) -> bool:
        return all(graph.types[leaf].is_portable for leaf in graph.writes[op])

    for end in (op for op in suspects if carriers(op) and is_real(op) and not graph.ops[op].blocks):
        chain = [k for k in sorted(reach([end], carriers)) if graph.is_computation(graph.ops[k])]
        if any(graph.ops[k].parent != graph.ops[end].parent for k in chain):
            continue
        (joint,) = retry(prober, [Probe(end, tuple(chain[:-1]))])
        own = [k for k in chain if k in findings]
        apart = (
            retry(prober, [Probe(k, paired=True) for k in own]) if joint.status == "culprit" else []
        )
        if any(finding.status == "culprit" for finding in apart):
            for finding in apart:
                findings.record(replace(finding, paired=True))
            continue
        for op in own:
            if op == end:
                findings.record(replace(joint, subgraph=tuple(chain)))
            else:
                status = "beside_culprit" if joint.status == "culprit" else joint.status
                note = f"Its result is complex, so it was checked as part of op {end}."
                findings.record(Finding(op, "passed" if status == "warning" else status, note=note))


@rule
def bake_constants(prober: Prober, findings: Findings, suspects: list[int]) -> None:
    """Some converters need a constant where the probe has an input."""
    probes = [
        baked(prober.graph, op)
        for op in suspects
        if not (findings[op].subgraph or findings[op].paired)
    ]
    wrong = {
        k for k, found in findings.all().items() if found.status == "culprit" or found.misshapen
    }
    probes = [probe for probe in probes if wrong.isdisjoint(probe.others)]
    for finding in retry(prober, [probe for probe in probes if can_bake(prober.recording, probe)]):
        findings.record(replace(finding, baked=True))


@rule
def check_literals(prober: Prober, findings: Findings, suspects: list[int]) -> None:
    """A constant that is exported wrongly is the culprit, not the op that reads it."""
    graph = prober.graph
    literals = {
        op: [
            k
            for leaf, k in graph.sources[op].items()
            if graph.is_literal(graph.ops[k]) and leaf not in placeholders(prober.recording, op)
        ]
        for op in suspects
    }
    unseen = sorted({k for found in literals.values() for k in found if k not in findings})
    for finding in retry(prober, [Probe(k, tuple(graph.ancestors([k]) - {k})) for k in unseen]):
        if finding.status == "culprit":
            findings.record(finding)
    victims = [op for op in suspects if any(findings.has(k, "culprit") for k in literals[op])]
    for finding in retry(prober, [Probe(op, bake="nothing") for op in victims]):
        if finding.outcome and finding.outcome.failure:
            finding = Finding(
                finding.op, "unchecked", note="It needs a constant that is a culprit."
            )
        findings.record(finding)


@rule
def add_producers(prober: Prober, findings: Findings, suspects: list[int]) -> None:
    """The converter may look at an operand's producer, so a refusal must survive their company."""
    graph, probes = prober.graph, []
    for op in suspects:
        outcome = findings[op].outcome
        failure = outcome.failure if outcome and not findings[op].paired else None
        if failure is None or failure.kind == "unsupported":
            continue
        company = [
            k
            for k in graph.producers[op]
            if findings.has(k, "passed") and k not in prober.recording.random_ops
            if graph.ops[k].parent == graph.ops[op].parent and not graph.ops[k].blocks
        ]
        if company:
            base = baked(graph, op) if findings[op].baked else Probe(op)
            probes.append(replace(base, others=(*base.others, *company)))
    for finding in retry(prober, probes):
        if finding.status != "culprit":
            note = "Its probe works only together with its producers."
            findings.record(replace(finding, note=note))
