"""Judge `while` and `if` ops, which are culprits only when nothing inside them is."""

import sys
from dataclasses import replace

from opdiff.flows.steps import blame, declarations, loading, probes
from opdiff.flows.steps.assess import assess, differences, tolerance
from opdiff.flows.steps.case import Case, Finding, Subject
from opdiff.judge.rules import WHOLE_FACTOR, passes
from opdiff.program.cut import Port
from opdiff.program.model import Json
from opdiff.program.trace import ARRAY
from opdiff.runtimes.failure import Failure
from opdiff.tasks import infer_onnx, infer_paddle

# Before a sampled loop is blamed, every iteration is checked, up to this many steps in all.
_MAX_FULL_STEPS = 50_000


def inside(case: Case, op: int) -> list[int]:
    return [inner.id for inner in case.graph.ops[op].walk() if inner.id != op]


def settle(case: Case) -> None:
    """Innermost first, move blame from control-flow ops to their contents."""
    controls = [op.id for op in reversed(case.graph.ops) if op.blocks and op.id in case.findings]
    for op in controls:
        finding = case.findings[op]
        if finding.status == "culprit" and not _holds_culprit(case, op):
            _check_every_iteration(case, op)
        if _holds_culprit(case, op) and not _fails_by_itself(case, finding):
            finding.status, finding.note = "holds_culprit", finding.message
        elif finding.status in ("culprit", "warning") and (causes := _wrong_ranks(case, op)):
            finding.causes = causes
            if finding.status == "culprit":
                blame.convict(case, op, f"it breaks op {op}, which holds it. {finding.message}")
        elif finding.status == "culprit" and _contents_explain(case, finding):
            finding.status, finding.kind = "warning", "amplified"
            finding.message = f"A small difference inside it is amplified. {finding.message}"
            finding.causes = _wrong_values(case, op)
        elif finding.status == "warning" and not finding.misshapen:
            finding.causes = _wrong_values(case, op)
        elif finding.status == "passed":
            _warn_of_trips(case, finding)
    for op in reversed(controls):
        _drop_artefacts(case, op)


def _warn_of_trips(case: Case, finding: Finding) -> None:
    outcome = finding.outcome
    if outcome and outcome.subject and outcome.trips not in (None, outcome.subject.trips):
        trips = f"{outcome.subject.trips} trips in Paddle and {outcome.trips} in ONNX"
        case.warn(finding.op, "trips", f"The loop makes {trips}, with results that agree.")


def _holds_culprit(case: Case, op: int) -> bool:
    return any(blame.is_culprit(case, k) for k in inside(case, op))


def _fails_by_itself(case: Case, finding: Finding) -> bool:
    """Wrong values inside a block cannot keep it from exporting or loading."""
    outcome = finding.outcome
    if finding.status != "culprit" or outcome is None or outcome.failure is None:
        return False
    guilty = [case.findings[k] for k in inside(case, finding.op) if blame.is_culprit(case, k)]
    if not all(inner.only_values_differ for inner in guilty):
        return False
    if outcome.subject is None:
        return outcome.failure.kind != "timeout"
    idle = replace(outcome.subject, inputs=(), outputs=(), feeds={}, expect={}, trips=None)
    return assess(case, [idle], "loading a block")[0].status == "failed"


def _excused(case: Case, op: int) -> list[Finding]:
    members = set(inside(case, op))
    warned = [k for k in case.with_status("warning") if k in members]
    return [case.findings[k] for k in warned if not case.graph.ops[k].blocks]


def _wrong_ranks(case: Case, op: int) -> list[int]:
    """The inner ops whose excusable shapes spoil a block: it is right once they are reshaped."""
    graph = case.graph
    suspects = [finding.op for finding in _excused(case, op) if finding.misshapen]

    def cured_by(ops: list[int]) -> bool:
        leaves = frozenset(leaf for k in ops for leaf in graph.used(graph.ops[k]))
        plan = probes.baked(case, op) if case.findings[op].baked else probes.Plan(op)
        (now,) = blame.retry(case, [replace(plan, reshaped=leaves)])
        return now.status == "passed" or (_holds_culprit(case, op) and now.only_values_differ)

    if not suspects or not cured_by(suspects):
        return []
    for suspect in list(suspects):
        if len(suspects) > 1 and cured_by(fewer := [k for k in suspects if k != suspect]):
            suspects = fewer
    return suspects


def _wrong_values(case: Case, op: int) -> list[int]:
    """The inner ops that break a tie otherwise or, failing those, that are approximated."""
    excused = [finding for finding in _excused(case, op) if not finding.misshapen]
    return [f.op for f in excused if f.kind == "cosmetic"] or [f.op for f in excused]


def _drop_artefacts(case: Case, op: int) -> None:
    """An inner op cannot be one that fails to export or run if its parent's probe did both."""
    finding = case.findings[op]
    outcome = finding.outcome
    if finding.status != "holds_culprit" or outcome is None or outcome.failure:
        return
    for k in reversed(inside(case, op)):
        inner = case.findings[k].outcome if blame.is_culprit(case, k) else None
        if inner is None or inner.failure is None:
            continue
        # Where the parent's values stray, it may never meet the operands that are refused.
        if outcome.good or inner.failure.kind != "refused":
            found = Finding(
                k, "passed", note=f"It cannot be probed alone, only as part of op {op}."
            )
            if not case.steps(k):
                found.status = "not_executed"
            elif _holds_culprit(case, k):
                found.status = "holds_culprit"
            elif not outcome.good:
                found.status = "unchecked"
            case.findings[k] = found
    if not _holds_culprit(case, op):
        case.findings[op] = blame.summarise(case, op, [outcome])


def _check_every_iteration(case: Case, op: int) -> None:
    ops = [k for k in inside(case, op) if k in case.findings]
    executed = sum(trace.executions.get(k, 0) for trace in case.traces for k in ops)
    if sum(len(case.steps(k)) for k in ops) < executed <= _MAX_FULL_STEPS:
        samples = enumerate(case.samples)
        case.traces = [loading.trace_sample(case, s, k, sys.maxsize) for k, s in samples]
        declarations.probe_and_settle(case, [k for k in ops if not case.graph.ops[k].blocks])


def override(case: Case, subject: Subject) -> Json | None:
    """Describe how to run a subject in its op's place. Tensor arrays cannot be passed so."""
    ports: tuple[Port, ...] = (*subject.inputs, *subject.outputs)
    if not subject.outputs or subject.loose or any(port.item is not None for port in ports):
        return None
    return {
        "op": subject.ops[-1],
        "trial": case.trial(replace(subject, trips=None)),
        "inputs": {port.name: port.leaf for port in subject.inputs},
        "outputs": {port.name: port.leaf for port in subject.outputs},
    }


def _contents_explain(case: Case, finding: Finding) -> bool:
    """Whether the export equals its inner ops' healthy exports, chained by Paddle's own loop."""
    outcome = finding.outcome
    if outcome is None or outcome.subject is None or outcome.failure:
        return False
    if outcome.trips is not None and outcome.trips == case.loop_bound(outcome.subject):
        return False
    plain = replace(outcome.subject, runtime=replace(case.runtime, optimise=False))
    if assess(case, [plain], "running a loop unoptimised")[0].good:
        return False
    inner = [
        case.findings[k].outcome
        for k in inside(case, finding.op)
        if k in case.findings and not (case.graph.ops[k].blocks or case.findings[k].misshapen)
    ]
    subjects = [replace(o.subject, runtime=plain.runtime) for o in inner if o and o.subject]
    overrides = [found for subject in subjects if (found := override(case, subject))]
    job = infer_onnx.altered(
        case.trial(plain),
        case.piece_of(plain),
        [finding.op],
        against_onnx=True,
        overrides=overrides,
    )
    found = differences(case.engine.run([job], "chaining a loop's probes")[0])
    limit = WHOLE_FACTOR * tolerance(case, plain)
    return bool(found) and all(passes(difference, limit) for difference in found.values())


def confirm_stepping(case: Case) -> None:
    """Where opdiff drove loops or in-place writes itself, let Paddle run the model natively too."""
    graph = case.graph
    if not (graph.overwriters or any(op.blocks for op in graph.ops)) or case.random_ops():
        return
    ops = [
        op.id for op in graph.program.body.ops if graph.is_computation(op) or graph.is_literal(op)
    ]
    for trace in case.traces:
        if trace.stopped or trace.widened:
            continue
        outputs = {
            f"output {fetch.id}.{leaf}": (leaf, ref)
            for fetch in graph.program.outputs
            for leaf, ref in trace.by_op[fetch.id][0].reads.items()
            if ref.dtype != ARRAY and graph.sources[fetch.id].get(leaf) in ops
            # Paddle's `if` passes an empty tensor on without its shape.
            if 0 not in ref.shape
        }
        if not outputs:
            continue
        ports = [Port(name, leaf) for name, (leaf, _) in outputs.items()]
        expect = {name: ref.key for name, (_, ref) in outputs.items()}
        job = infer_paddle.native(case.piece(ops, ports, trace.sample, ()), expect)
        (result,) = case.engine.run([job], "running Paddle natively")
        if failure := Failure.of(result):
            case.doubts.append(f"Paddle runs the model op by op, but not whole: {failure.message}")
        elif not all(passes(d, case.options.tolerance) for d in differences(result).values()):
            case.doubts.append(
                "Paddle gives other outputs when it runs the model whole than op by op."
            )
