"""Judge `while` and `if` ops, which are culprits only when nothing inside them is."""

from dataclasses import replace

from opdiff.diagnose.findings import Finding, Findings, retry, rule, summarise
from opdiff.jobs.infer_onnx import Alter
from opdiff.judge.rules import WHOLE_FACTOR
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe, baked
from opdiff.program.graph import reach
from opdiff.program.origins import origins

# Before a sampled loop is blamed, every iteration is checked, up to this many steps in all.
_MAX_FULL_STEPS = 50_000


class UndersampledError(Exception):
    """A loop is wrong, and its fault may lie in an iteration that was not recorded."""


@rule
def settle_blocks(prober: Prober, findings: Findings) -> None:
    """Innermost first, move blame from control-flow ops to their contents."""
    controls = [op.id for op in reversed(prober.graph.ops) if op.blocks and op.id in findings]
    for op in controls:
        finding, holds = findings[op], findings.holds_culprit(op)
        if finding.status == "culprit" and not holds and _is_undersampled(prober, findings, op):
            raise UndersampledError
        differs = finding.status in ("culprit", "warning")
        if holds and not _fails_by_itself(prober, findings, finding):
            findings.record(replace(finding, status="holds_culprit", note=finding.message))
        elif differs and (causes := _wrong_ranks(prober, findings, op)):
            findings.record(replace(finding, causes=causes))
            if finding.status == "culprit":
                findings.revoke_excuse(op, f"it breaks op {op}, which holds it. {finding.message}")
        elif finding.status == "culprit" and _contents_explain(prober, findings, finding):
            message = f"A small difference inside it is amplified. {finding.message}"
            excused = replace(finding, status="warning", kind=None, excuse="amplified")
            findings.record(replace(excused, message=message, causes=_wrong_values(findings, op)))
        elif finding.status == "warning" and not finding.misshapen:
            findings.record(replace(finding, causes=_wrong_values(findings, op)))
        elif finding.status == "passed":
            _warn_of_trips(findings, finding)
    for op in reversed(controls):
        drop_artefacts(prober, findings, op)


def _is_undersampled(prober: Prober, findings: Findings, op: int) -> bool:
    recording, ops = prober.recording, [k for k in prober.graph.inside(op) if k in findings]
    recorded = sum(len(recording.steps(k)) for k in ops)
    return recorded < sum(map(recording.executions, ops)) <= _MAX_FULL_STEPS


def _warn_of_trips(findings: Findings, finding: Finding) -> None:
    outcome, trial = finding.outcome, finding.trial
    if outcome and trial and outcome.trips not in (None, trial.trips):
        trips = f"{trial.trips} trips in Paddle and {outcome.trips} in ONNX"
        findings.warn(finding.op, "trips", f"The loop makes {trips}, with results that agree.")


def _fails_by_itself(prober: Prober, findings: Findings, finding: Finding) -> bool:
    """Wrong values inside a block cannot keep it from exporting or loading."""
    outcome = finding.outcome
    if finding.status != "culprit" or outcome is None or outcome.failure is None:
        return False
    guilty = [findings[k] for k in prober.graph.inside(finding.op) if findings.has(k, "culprit")]
    if not all(inner.only_values_differ for inner in guilty):
        return False
    if outcome.trial is None:
        return outcome.failure.kind != "timeout"
    idle = replace(outcome.trial, inputs=(), outputs=(), feeds={}, expect={}, trips=None)
    return prober.assess_one(idle, "loading a block").status == "failed"


def _excused(findings: Findings, op: int) -> list[Finding]:
    graph = findings.graph
    warned = [k for k in graph.inside(op) if findings.has(k, "warning")]
    return [findings[k] for k in warned if not graph.ops[k].blocks]


def _wrong_ranks(prober: Prober, findings: Findings, op: int) -> tuple[int, ...]:
    """The inner ops whose excusable shapes spoil a block: it is right once they are reshaped."""
    graph = prober.graph
    suspects = [finding.op for finding in _excused(findings, op) if finding.misshapen]

    def cured_by(ops: list[int]) -> bool:
        leaves = frozenset(leaf for k in ops for leaf in graph.used(graph.ops[k]))
        probe = baked(graph, op) if findings[op].baked else Probe(op)
        (now,) = retry(prober, [replace(probe, reshaped=leaves)])
        return now.status == "passed" or (findings.holds_culprit(op) and now.only_values_differ)

    if not suspects or not cured_by(suspects):
        return ()
    needed = suspects
    for suspect in suspects:
        if len(needed) > 1 and cured_by(fewer := [k for k in needed if k != suspect]):
            needed = fewer

    # A reshape also hides a wrong rank that arrives from upstream, and would pass through.
    def feeding(k: int) -> set[int]:
        declared = {graph.types[leaf].shape for leaf in graph.used(graph.ops[k])}
        alike = [leaf for leaf in graph.reads[k] if graph.types[leaf].shape in declared]
        return {source for leaf in alike for source in origins(graph, leaf)} & set(suspects)

    return tuple(sorted(reach(needed, feeding)))


def _wrong_values(findings: Findings, op: int) -> tuple[int, ...]:
    """The inner ops that break a tie otherwise or, failing those, that are approximated."""
    excused = [finding for finding in _excused(findings, op) if not finding.misshapen]
    return tuple([f.op for f in excused if f.excuse == "cosmetic"] or [f.op for f in excused])


@rule
def drop_artefacts(prober: Prober, findings: Findings, op: int) -> None:
    """An inner op cannot be one that fails to export or run if its parent's probe did both."""
    outcome = findings[op].outcome
    if not findings.has(op, "holds_culprit") or outcome is None or outcome.failure:
        return
    for k in reversed(prober.graph.inside(op)):
        inner = findings[k].outcome if findings.has(k, "culprit") else None
        if inner is None or inner.failure is None:
            continue
        # Where the parent's values stray, it may never meet the operands that are refused.
        if outcome.good or inner.failure.kind != "refused":
            found = Finding(
                k, "passed", note=f"It cannot be probed alone, only as part of op {op}."
            )
            if not prober.recording.steps(k):
                found = replace(found, status="not_executed")
            elif findings.holds_culprit(k):
                found = replace(found, status="holds_culprit")
            elif not outcome.good:
                found = replace(found, status="unchecked")
            findings.record(found)
    if not findings.holds_culprit(op):
        findings.record(summarise(prober.recording, op, [outcome]))


def _contents_explain(prober: Prober, findings: Findings, finding: Finding) -> bool:
    """Whether the export equals its inner ops' healthy exports, chained by Paddle's own loop."""
    recording, outcome = prober.recording, finding.outcome
    if outcome is None or outcome.trial is None or outcome.failure:
        return False
    if outcome.trips is not None and outcome.trips == recording.loop_bound(outcome.trial):
        return False
    plain = replace(outcome.trial, target=replace(prober.target, rewrite_graph=False))
    if prober.assess_one(plain, "running a loop unoptimised").good:
        return False
    inner = [
        findings[k].trial
        for k in prober.graph.inside(finding.op)
        if k in findings and not (prober.graph.ops[k].blocks or findings[k].misshapen)
    ]
    overrides = (recording.override(replace(t, target=plain.target)) for t in inner if t)
    job = Alter(
        recording.onnx_run(plain), recording.paddle_run(plain), against_onnx=True,
        overrides=tuple(filter(None, overrides)), ops=(finding.op,),
    )  # fmt: skip
    limit = WHOLE_FACTOR * prober.referees.tolerance(plain)
    return prober.agrees(job, limit, "chaining a loop's probes")
