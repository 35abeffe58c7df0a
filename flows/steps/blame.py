"""Probe ops and decide which are at fault. Before an op is blamed, its probe is doubted."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from opdiff.flows.steps import probes
from opdiff.flows.steps.assess import explain
from opdiff.flows.steps.case import BAD, EXCUSABLE, Case, Finding, Outcome
from opdiff.flows.steps.probes import Plan, try_plans
from opdiff.judge.shapes import Broken
from opdiff.limits import MAX_ARRAY_ELEMENTS
from opdiff.program.graph import reach
from opdiff.program.model import fits
from opdiff.program.narrow import has_doubles
from opdiff.tasks.job import Job

_SEVERITY = {"unknown": 2, **dict.fromkeys(BAD, 3), **dict.fromkeys(EXCUSABLE, 1)}


def summarise(case: Case, op: int, outcomes: Sequence[Outcome]) -> Finding:
    """One finding from all of an op's steps. The first of the worst outcomes speaks for it."""
    if not outcomes:
        note = f"It reads a tensor array of over {MAX_ARRAY_ELEMENTS:,} elements."
        return Finding(op, "unchecked", note=note)
    outcome = max(outcomes, key=lambda o: _SEVERITY.get(o.status, 0))
    errors = [
        difference.error
        for o in outcomes
        for name, difference in o.differences.items()
        if o.subject and name not in o.subject.loose
        if difference.issue != "shape" or difference.cosmetic
    ]
    finding = Finding(op, "passed", outcome, max(errors, default=None), note=outcome.note)
    if outcome.status in BAD:
        finding.status = "culprit"
        finding.kind = outcome.failure.kind if outcome.failure else "mismatch"
        finding.message = explain(outcome)
    elif outcome.status == "unknown":
        finding.status, finding.note = "unchecked", explain(outcome)
    elif outcome.status in EXCUSABLE:
        finding.status, finding.kind, finding.message = "warning", outcome.status, explain(outcome)
    elif not case.steps(op):
        finding.status = "not_executed"
    elif outcome.subject and outcome.subject.loose:
        finding.note = "It is random, so only shape and dtype were compared."
    elif any(o.status == "rounding" for o in outcomes):
        finding.note = "Beyond the tolerance, but as close to float64 as Paddle is."
    return finding


def retry(case: Case, plans: Sequence[Plan]) -> list[Finding]:
    outcomes = try_plans(case, plans)
    return [summarise(case, plan.op, found) for plan, found in zip(plans, outcomes, strict=True)]


def probe_ops(case: Case, ops: Iterable[int], *, show: bool = False) -> None:
    """Add a finding for each op."""
    ops = sorted(ops)
    tried = try_plans(case, [Plan(op) for op in ops], show=show)
    for op, outcomes in zip(ops, tried, strict=True):
        case.findings[op] = summarise(case, op, outcomes)
        if case.findings[op].status == "passed":
            _check_onnx_inference(case, op, outcomes)
    for doubt in (_join_complex, _bake_constants, _check_literals, _add_producers):
        doubt(case, [op for op in ops if _is_suspect(case, op)])


def warn_of_misread_attributes(case: Case) -> None:
    """An export that changes when doubles are stored as floats was right only by luck."""
    graph = case.graph
    tried: dict[str, tuple[int, list[str], Job]] = {}
    for op in map(graph.ops.__getitem__, case.with_status("passed")):
        outcome = case.findings[op.id].outcome
        subject = outcome.subject if outcome else None
        wide = any(graph.types[leaf].dtype == "float64" for leaf in graph.writes[op.id])
        if op.name in tried or op.blocks or wide or not has_doubles(op.raw):
            continue
        if subject and subject.cut:
            plan = Plan(op.id, settings=replace(case.settings, narrowed=(op.name,)))
            job = probes.export_job(case, plan, subject.cut)
            tried[op.name] = op.id, subject.export.objects, job
    results = case.engine.run([job for _, _, job in tried.values()], "exporting with floats")
    for (first, objects, _), result in zip(tried.values(), results, strict=True):
        if result.get("objects", objects) != objects:
            text = (
                "The converter misreads the float64 attributes of this type of op. That does no "
                "harm in this export, but another export of the model may be wrong."
            )
            case.warn(first, "misread", text)


def _is_suspect(case: Case, op: int) -> bool:
    finding = case.findings[op]
    if any(is_culprit(case, inner.id) for inner in list(case.graph.ops[op].walk())[1:]):
        return False
    return finding.kind == "cosmetic" or (finding.status == "culprit" and finding.kind != "timeout")


def is_culprit(case: Case, op: int) -> bool:
    return op in case.findings and case.findings[op].status == "culprit"


def is_refused(case: Case, op: int) -> bool:
    """Whether an op is a culprit that does not export."""
    outcome = case.findings[op].outcome if is_culprit(case, op) else None
    return outcome is not None and outcome.subject is None


def convict(case: Case, op: int, reason: str) -> None:
    """Make a culprit of an op with a warning, or of those inside it that cause its warning."""
    for cause in case.findings[op].causes or [op]:
        finding = case.findings[cause]
        declared = finding.message.startswith("The result is declared")
        finding.status, finding.kind = "culprit", "shape" if declared else "mismatch"
        finding.note = f"It would be excused, but {reason}"
        parent = case.graph.ops[cause].parent
        while parent is not None and parent >= op:
            if parent in case.findings:
                case.findings[parent].status = "holds_culprit"
            parent = case.graph.ops[parent].parent


def _check_onnx_inference(case: Case, op: int, outcomes: Sequence[Outcome]) -> None:
    for subject in (outcome.subject for outcome in outcomes if outcome.subject):
        for name in (port.name for port in subject.outputs if port.item is None):
            ref, inferred = subject.expect[name], subject.export.inferred.get(name)
            if inferred is not None and not fits(tuple(inferred), ref.shape):
                source = "ONNX's shape inference gives"
                case.warn(
                    op, "shape", f"{Broken(op, source, str(inferred), str(list(ref.shape)))}."
                )
                return


def _join_complex(case: Case, suspects: list[int]) -> None:
    """Complex values cannot enter or leave an export, so the ops between reals are tried as one."""
    graph = case.graph

    def carriers(op: int) -> list[int]:
        sources = graph.sources[op].items()
        return [k for leaf, k in sources if graph.types[leaf].dtype.startswith("complex")]

    def is_real(op: int) -> bool:
        return all(graph.types[leaf].is_portable for leaf in graph.writes[op])

    for end in (op for op in suspects if carriers(op) and is_real(op) and not graph.ops[op].blocks):
        chain = [k for k in sorted(reach([end], carriers)) if graph.is_computation(graph.ops[k])]
        if any(graph.ops[k].parent != graph.ops[end].parent for k in chain):
            continue
        (joint,) = retry(case, [Plan(end, tuple(chain[:-1]))])
        refused = [k for k in chain if is_refused(case, k)]
        for op in (k for k in chain if k in case.findings and k not in refused):
            if refused:
                note = f"It shares complex values with op {refused[0]}, which does not export."
                case.findings[op] = Finding(op, "unchecked", note=note)
            elif op == end:
                case.findings[op] = replace(joint, subgraph=chain)
            else:
                status = "beside_culprit" if joint.status == "culprit" else joint.status
                note = f"Its result is complex, so it was checked as part of op {end}."
                case.findings[op] = Finding(
                    op, "passed" if status == "warning" else status, note=note
                )


def _bake_constants(case: Case, suspects: list[int]) -> None:
    """Some converters need a constant where the probe has an input."""
    plans = [probes.baked(case, op) for op in suspects if not case.findings[op].subgraph]
    plans = [plan for plan in plans if not any(is_culprit(case, k) for k in plan.others)]
    for finding in retry(case, [plan for plan in plans if probes.can_bake(case, plan)]):
        finding.baked = True
        case.findings[finding.op] = finding


def _check_literals(case: Case, suspects: list[int]) -> None:
    """A constant that is exported wrongly is the culprit, not the op that reads it."""
    graph = case.graph
    literals = {
        op: [
            k
            for leaf, k in graph.sources[op].items()
            if graph.is_literal(graph.ops[k]) and leaf not in probes.placeholders(case, op)
        ]
        for op in suspects
    }
    unseen = sorted({k for found in literals.values() for k in found} - set(case.findings))
    plans = [Plan(k, tuple(graph.ancestors([k]) - {k})) for k in unseen]
    case.findings.update({f.op: f for f in retry(case, plans) if f.status == "culprit"})
    victims = [op for op in suspects if any(is_culprit(case, k) for k in literals[op])]
    for finding in retry(case, [Plan(op, bake="nothing") for op in victims]):
        if finding.outcome and finding.outcome.failure:
            finding = Finding(
                finding.op, "unchecked", note="It needs a constant that is a culprit."
            )
        case.findings[finding.op] = finding


def _add_producers(case: Case, suspects: list[int]) -> None:
    """The converter may look at an operand's producer, so a refusal must survive their company."""
    graph, plans = case.graph, []
    for op in suspects:
        outcome = case.findings[op].outcome
        if outcome is None or outcome.failure is None or outcome.failure.kind == "unsupported":
            continue
        company = [
            k
            for k in graph.producers[op]
            if k in case.findings and case.findings[k].status == "passed"
            if graph.ops[k].parent == graph.ops[op].parent and not graph.ops[k].blocks
            if not any(step.random for step in case.steps(k))
        ]
        if company:
            base = probes.baked(case, op) if case.findings[op].baked else Plan(op)
            plans.append(replace(base, others=(*base.others, *company)))
    for finding in retry(case, plans):
        if finding.status != "culprit":
            finding.note = "Its probe works only together with its producers."
            case.findings[finding.op] = finding
