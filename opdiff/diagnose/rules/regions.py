"""Judge a user's ONNX file region by region. A region is the ops between two matched values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opdiff.diagnose.findings import Finding, Findings, rule, summarise
from opdiff.errors import OpdiffError
from opdiff.probe.onnx_file import ADVICE
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.program.graph import Graph


def _principal(graph: Graph, members: Sequence[int]) -> int:
    """The op that answers for a region: its first with weights, as fusions fold into that one."""
    constant = graph.constant_ops
    own = [k for k in members if k not in constant and k not in graph.from_shapes] or members
    weighted = (
        k
        for k in own
        if any(graph.ops[a].is_weight for a in graph.ancestors(set(graph.producers[k]) & constant))
    )
    return next(weighted, own[-1])


def _as_member(prober: Prober, op: int, end: int, region: Finding) -> Finding:
    member = Finding(op, "passed", note=f"It was checked in the region that ends in op {end}.")
    if not prober.recording.steps(op):
        return replace(member, status="not_executed")
    if region.status == "culprit":
        return replace(member, status="beside_culprit")
    return replace(member, status="unchecked") if region.status == "unchecked" else member


@rule
def judge_regions(
    prober: Prober, findings: Findings, whole: Whole, tried: Mapping[int, Sequence[Outcome]]
) -> None:
    """``tried`` holds the outcomes of each region, by the op that it ends in."""
    graph = prober.graph
    for end, outcomes in tried.items():
        finding = summarise(prober.recording, end, outcomes)
        members = sorted(k for k in whole.region([end]) if graph.is_computation(graph.ops[k]))
        if finding.status in ("culprit", "warning"):
            finding = replace(finding, op=_principal(graph, members), subgraph=tuple(members))
        for op in (inner for member in members for inner in graph.ops[member].walk()):
            if graph.is_computation(op) and op.id not in findings:
                findings.record(_as_member(prober, op.id, end, finding))
        if not findings.has(finding.op, "culprit"):
            findings.record(finding)


def refuse_another_models_file(findings: Findings, path: Path) -> None:
    """A file in which most weighted ops are wrong, or nothing matches, is another model's."""
    graph = findings.graph
    ops = [
        op.id
        for op in graph.program.body.ops
        if op.id in findings and op.id not in graph.constant_ops
    ]
    weighted = [k for k in ops if any(graph.ops[p].is_weight for p in graph.producers[k])]
    for group, what in ((weighted, "ops with weights"), (ops, "ops")):
        wrong = sum(findings[k].status in ("culprit", "beside_culprit") for k in group)
        if wrong >= 3 and wrong > 0.6 * len(group):
            raise OpdiffError(
                f"{path} is an export of a different model, or of other weights: only "
                f"{len(group) - wrong} of the Paddle model's {len(group)} {what} have a "
                f"counterpart in it that agrees. {ADVICE}"
            )
