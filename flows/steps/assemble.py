"""Turn a finished case into the parts of its report."""

from collections import Counter
from collections.abc import Sequence

from opdiff.flows.steps.assess import explain
from opdiff.flows.steps.case import Case, Outcome
from opdiff.judge import rules
from opdiff.judge.roots import victims
from opdiff.program.model import INPUTS, Op
from opdiff.report import schema
from opdiff.store.keys import array_key
from opdiff.tasks.export import EXPORT
from opdiff.tasks.infer_onnx import INFER_ONNX

_CHECKED = ("passed", "warning", "culprit", "holds_culprit", "beside_culprit")


def _operands(case: Case, op: Op, outcome: Outcome | None) -> list[schema.Operand]:
    graph, subject = case.graph, outcome.subject if outcome else None
    step = case.traces[subject.sample].step(op.id, subject.iteration) if subject else None
    step = step or next(iter(case.steps(op.id)), None)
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
        found.append(schema.Operand(type=shown, producer=producer, source=source))
    return found


def _results(case: Case, op: Op) -> list[str]:
    step = next(iter(case.traces[0].by_op.get(op.id, ())), None)
    leaves = case.graph.used(op)
    return [
        str(step.writes[k] if step and k in step.writes else case.graph.types[k]) for k in leaves
    ]


def culprits(case: Case) -> dict[int, schema.Culprit]:
    graph, found = case.graph, {}
    for op in map(graph.ops.__getitem__, case.with_status("culprit")):
        finding = case.findings[op.id]
        outcome = finding.outcome or Outcome("failed")
        subject = outcome.subject if outcome.subject and outcome.subject.expect else None
        found[op.id] = schema.Culprit(
            id=op.id, op=op.name, occurrence=op.occurrence, kind=finding.kind,
            message=finding.message.strip(), note=finding.note, layer=op.layer,
            block=graph.program.path(op),
            attributes={k: v for k, v in op.attributes.items() if k != "place"},
            operands=_operands(case, op, outcome), results=_results(case, op), error=finding.error,
            signal=outcome.failure.signal if outcome.failure else None,
            sample=subject.sample if subject else None,
            iteration=list(subject.iteration) if subject else [],
            trips=_trips(case, op), subgraph=finding.subgraph, onnx_nodes=outcome.nodes,
            constants_baked=finding.baked,
        )  # fmt: skip
        if not case.steps(op.id):
            found[op.id].note = "It was not executed on these inputs, but is part of the export."
    return found


def _trips(case: Case, op: Op) -> dict[str, int] | None:
    """The trip counts of the nearest loop, this op or one around it, where they differ."""
    while True:
        outcome = case.findings[op.id].outcome if op.id in case.findings else None
        paddle = outcome.subject.trips if outcome and outcome.subject else None
        if outcome and paddle is not None and outcome.trips not in (None, paddle):
            return {"loop": op.id, "paddle": paddle, "onnx": outcome.trips or 0}
        if op.parent is None:
            return None
        op = case.graph.ops[op.parent]


def warnings(case: Case) -> list[schema.Notice]:
    texts = {"approximation": "ONNX Runtime approximates it, harmlessly here. "}
    for op in case.with_status("warning"):
        finding = case.findings[op]
        case.warn(op, finding.kind, texts.get(finding.kind, "") + finding.message)
    unique = {(warning.id, warning.message): warning for warning in case.warnings}
    blamed = set(case.with_status("culprit"))
    return sorted((w for w in unique.values() if w.id not in blamed), key=lambda w: w.id)


def roots(case: Case) -> list[schema.Root]:
    limit = rules.tolerance_for(case.options, "")
    diverging = {op for op, d in case.accumulated.items() if not rules.passes(d, limit)}
    excused = {w.id for w in case.warnings if w.kind != "misread"} | set(
        case.with_status("warning")
    )
    starts = {*case.with_status("culprit"), *(excused & diverging)}
    return [schema.Root(id=k, victims=v) for k, v in victims(case.graph, starts, diverging).items()]


def _status(case: Case, op: Op, ran_whole: bool) -> tuple[str, str]:
    """An op's status, and the reason for any error that it lacks."""
    graph, finding = case.graph, case.findings.get(op.id)
    if finding is None and not graph.is_computation(op):
        constant = op.is_weight or graph.is_literal(op)
        return (
            ("constant", "It is a constant.") if constant else ("plumbing", "It computes nothing.")
        )
    if (finding and finding.status == "not_executed") or not (
        finding or case.steps(op.id) or not graph.writes[op.id]
    ):
        if not graph.writes[op.id] and not op.blocks:
            return "plumbing", "It has no result."
        return "not_executed", "It was not executed on these inputs."
    if finding is None:
        if op.id in case.tapped:
            return "tapped", "The search tapped it, and did not probe it."
        return "skipped", "It was not chosen, or is not in the export."
    parts = [finding.message if finding.status in ("culprit", "warning") else "", finding.note]
    executed = sum(trace.executions.get(op.id, 0) for trace in case.traces)
    if executed > len(case.steps(op.id)):
        parts.append(f"{len(case.steps(op.id))} of its {executed} executions were sampled.")
    if (difference := case.accumulated.get(op.id)) is None:
        cause = "it is inside a block" if op.parent is not None else "it has no tap"
        parts.append(
            f"No accumulated error: {cause if ran_whole else 'the model cannot run whole'}."
        )
    elif difference.issue == "shape":
        parts.append(f"In the whole model {rules.describe(difference)}.")
    return finding.status, " ".join(part.strip() for part in parts if part)


def op_results(case: Case, found: Sequence[schema.Root], ran_whole: bool) -> list[schema.OpResult]:
    graph = case.graph
    roles = {k: "victim" for root in found for k in root.victims} | {r.id: "root" for r in found}
    rows = []
    for op in graph.ops:
        status, reason = _status(case, op, ran_whole)
        tap = case.accumulated.get(op.id)
        rows.append(
            schema.OpResult(
                id=op.id, op=op.name, occurrence=op.occurrence, status=status, reason=reason,
                local_error=case.findings[op.id].error if op.id in case.findings else None,
                accumulated_error=tap.error if tap and tap.issue != "shape" else None,
                layer=op.layer, block=graph.program.path(op), results=_results(case, op),
                producers=graph.producers[op.id], consumers=graph.consumers[op.id],
                role=roles.get(op.id),  # type: ignore[arg-type]
            )
        )  # fmt: skip
    return rows


def counts(case: Case, rows: Sequence[schema.OpResult]) -> schema.Counts:
    statuses, engine = Counter(row.status for row in rows), case.engine
    ran = Counter(
        (job.stage, job.whole) for job in engine.ran.values() if job.call != "session.gpu"
    )
    cached = Counter(job.stage for job in engine.cached.values())
    return schema.Counts(
        checked=sum(statuses[status] for status in (*_CHECKED, "tapped")),
        unchecked=statuses["unchecked"], constants=statuses["constant"],
        plumbing=statuses["plumbing"], not_executed=statuses["not_executed"],
        skipped=statuses["skipped"],
        exports_run=ran[EXPORT, False] + ran[EXPORT, True], exports_cached=cached[EXPORT],
        probes_run=ran[INFER_ONNX, False] + ran[INFER_ONNX, True], probes_cached=cached[INFER_ONNX],
        model_exports_run=ran[EXPORT, True], model_probes_run=ran[INFER_ONNX, True],
        paddle_ops_run=engine.paddle_ops_run,
    )  # fmt: skip


def inputs(case: Case) -> list[schema.Input]:
    return [
        schema.Input(
            source=sample.source,
            arrays={
                name: schema.Array(dtype=a.dtype.name, shape=list(a.shape), digest=array_key(a))
                for name, a in sample.arrays.items()
            },
        )
        for sample in case.samples
    ]


def outputs(ends: Sequence[Outcome]) -> list[schema.Output]:
    return [
        schema.Output(
            name=name, sample=outcome.subject.sample, agrees=name not in outcome.beyond,
            error=None if difference.issue == "shape" else difference.error,
            message=rules.describe(difference) if name in outcome.beyond else "",
        )
        for outcome in ends
        if outcome.subject
        for name, difference in outcome.differences.items()
    ]  # fmt: skip


def notes(case: Case) -> list[str]:
    graph, found = case.graph, [*case.doubts, *case.notes]
    if random := sorted(k for k in case.random_ops() if not graph.ops[k].blocks):
        found.append(
            f"Random ops ({_ids(random)}) were compared by shape and dtype only; what follows "
            "them was checked on Paddle's draws."
        )
    if widened := sorted({op for trace in case.traces for op in trace.widened}):
        found.append(
            f"Paddle has no CPU kernel for the type of ops {_ids(widened)}; float32 stood in."
        )
    if any(n > len(t.by_op[op]) for t in case.traces for op, n in t.executions.items()):
        found.append(
            f"Past the first {case.options.iterations} executions of a block, iterations were "
            "sampled. --iterations raises that number."
        )
    return list(dict.fromkeys(found))


def _ids(ops: Sequence[int]) -> str:
    return ", ".join(map(str, ops[:8])) + (f" and {len(ops) - 8} more" if len(ops) > 8 else "")


def first_failure(ends: Sequence[Outcome]) -> str | None:
    return next((explain(outcome) for outcome in ends if outcome.status == "failed"), None)
