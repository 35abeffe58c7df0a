"""The report of a check: a pure function of its diagnosis and of the work done."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence

from opdiff import __version__
from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.diagnose.effects import effects_of
from opdiff.jobs.builds import builds, conflicts
from opdiff.jobs.export import Export
from opdiff.judge import rules
from opdiff.judge.roots import victims
from opdiff.probe.recording import Recording
from opdiff.probe.screening import Comparison
from opdiff.probe.trial import Outcome
from opdiff.program.model import Op
from opdiff.report import schema
from opdiff.report.text import some
from opdiff.store.keys import array_key

_CHECKED = ("passed", "warning", "culprit", "holds_culprit", "beside_culprit", "tapped")
_HALVES = {"float16", "bfloat16"}
_APART = ("unchecked", "plumbing", "not_executed", "skipped", "idle")


def build_report(
    diagnosis: Diagnosis, work: schema.Counts, reruns: list[schema.Rerun], providers: list[str]
) -> schema.Report:
    """``providers`` are those that really ran the exports."""
    first, prober, failure = diagnosis.first, diagnosis.first.prober, diagnosis.export_failure
    model, options, onnx = diagnosis.recording.model, prober.options, diagnosis.request.onnx
    roots = _roots(diagnosis)
    rows = _op_results(diagnosis, roots)
    versions = {name: found.version for name, found in builds(prober.target.library).items()}
    verdict, summary = diagnosis.verdict()
    kind = "legacy" if model.files.legacy else f"PIR {model.graph.program.header['version']}"
    return schema.Report(
        verdict=verdict, summary=summary, culprits=diagnosis.culprits,
        warnings=_warnings(diagnosis), counts=_counts(rows, work), ops=rows, roots=roots,
        inputs=inputs(diagnosis.recording), unvaried_axes=unvaried_axes(diagnosis.recording),
        model=schema.ModelInfo(
            path=str(model.files.program), format=kind, digest=model.digest,
            source=diagnosis.request.origins.get(str(diagnosis.request.model)),
        ),
        export=schema.ExportInfo(
            opset_requested=options.opset, opset=prober.recipe.opset, optimize=options.optimize,
            fp16=options.fp16, onnx=str(onnx) if onnx else None,
            failure=failure.message if failure else None,
            optimized=first.export.optimized if isinstance(first.export, Export) else None,
        ),
        runtime=schema.RuntimeInfo(
            provider=options.provider, providers_used=providers, device=prober.target.device,
            tf32=prober.target.tf32,
            failure=next((o.problem for o in first.ends if o.status == "failed"), None),
        ),
        versions={"opdiff": __version__, **versions},
        options=options.model_dump(mode="json"), outputs=outputs(first.ends),
        proof=diagnosis.confirmation, search=diagnosis.search, matching=first.matching,
        instability=diagnosis.unstable, reruns=reruns, notes=_notes(diagnosis),
        effects=effects_of(prober, first.ends, first.screened), images=_images(diagnosis.recording),
        screening=screening(diagnosis.recording, first.screened),
    )  # fmt: skip


def _warnings(diagnosis: Diagnosis) -> list[schema.Notice]:
    found, runtime = list(diagnosis.warnings), diagnosis.first.prober.target.runtime
    for finding in diagnosis.findings.values():
        op = diagnosis.recording.graph.ops[finding.op]
        notice = functools.partial(schema.Notice, id=op.id, op=op.name, occurrence=op.occurrence)
        if finding.status == "warning" and (kind := finding.excuse):
            lead = f"{runtime} approximates it, harmlessly here. " * (kind == "approximation")
            found.append(notice(kind=kind, message=lead + finding.message))
        for text in finding.converter_warnings(op.name):
            found.append(notice(kind="converter", message=f"paddle2onnx warns: {text}"))
    unique = {(warning.id, warning.message): warning for warning in found}
    blamed = set(diagnosis.having("culprit"))
    return sorted((w for w in unique.values() if w.id not in blamed), key=lambda w: w.id)


def _roots(diagnosis: Diagnosis) -> list[schema.Root]:
    limit = rules.tolerance_for(diagnosis.first.prober.options, "")
    diverging = {op for op, d in diagnosis.accumulated.items() if not rules.passes(d, limit)}
    excused = {w.id for w in diagnosis.warnings if w.kind != "misread"}
    excused.update(diagnosis.having("warning"))
    starts = {*diagnosis.having("culprit"), *(excused & diverging)}
    found = victims(diagnosis.recording.graph, starts, diverging)
    return [schema.Root(id=root, victims=ops) for root, ops in found.items()]


def _status(diagnosis: Diagnosis, op: Op) -> tuple[schema.Status, str]:
    """An op's status, and the reason for any error that it lacks."""
    recording, finding = diagnosis.recording, diagnosis.findings.get(op.id)
    graph, steps = recording.graph, len(recording.steps(op.id))
    if finding is None and not graph.is_computation(op):
        if op.is_weight or graph.is_literal(op):
            return "constant", "It is a constant."
        return "plumbing", "It computes nothing."
    if finding.status == "not_executed" if finding else graph.writes[op.id] and not steps:
        if not graph.writes[op.id] and not op.blocks:
            return "plumbing", "It has no result."
        return "not_executed", "It was not executed on these inputs."
    if finding is None:
        if op.id in diagnosis.tapped:
            return "tapped", "The search tapped it, and did not probe it."
        return "skipped", "It was not chosen, or is not in the export."
    parts = [finding.message if finding.status in ("culprit", "warning") else "", finding.note]
    if (executed := recording.executions(op.id)) > steps:
        parts.append(f"{steps} of its {executed} executions were sampled.")
    if not diagnosis.accumulated:
        parts.append("No accumulated error: the model cannot run whole.")
    elif (difference := diagnosis.accumulated.get(op.id)) is None:
        cause = "it is inside a block" if op.parent is not None else "it has no tap"
        parts.append(f"No accumulated error: {cause}.")
    elif difference.issue == "shape":
        parts.append(f"In the whole model {rules.describe(difference)}.")
    return finding.status, " ".join(part.strip() for part in parts if part)


def _op_results(diagnosis: Diagnosis, roots: Sequence[schema.Root]) -> list[schema.OpResult]:
    recording, rows = diagnosis.recording, []
    graph, starts = recording.graph, {root.id for root in roots}
    affected = {k for root in roots for k in root.victims}
    for op in graph.ops:
        status, reason = _status(diagnosis, op)
        tap, finding = diagnosis.accumulated.get(op.id), diagnosis.findings.get(op.id)
        rows.append(
            schema.OpResult(
                id=op.id, op=op.name, occurrence=op.occurrence, status=status, reason=reason,
                local_error=finding.error if finding else None,
                accumulated_error=tap.error if tap and tap.issue != "shape" else None,
                layer=op.layer, block=graph.program.path(op), results=recording.result_types(op),
                producers=graph.producers[op.id], consumers=graph.consumers[op.id],
                role="root" if op.id in starts else "victim" if op.id in affected else None,
            )
        )  # fmt: skip
    return rows


def _counts(rows: Sequence[schema.OpResult], work: schema.Counts) -> schema.Counts:
    statuses = Counter[str](row.status for row in rows)
    ops = {
        "checked": sum(statuses[status] for status in _CHECKED),
        "constants": statuses["constant"],
        **{name: statuses[name] for name in _APART},
    }
    return work.model_copy(update=ops)


def inputs(recording: Recording) -> list[schema.Input]:
    return [
        schema.Input(
            source=sample.source,
            arrays={
                name: schema.Array(dtype=a.dtype.name, shape=list(a.shape), digest=array_key(a))
                for name, a in sample.arrays.items()
            },
        )
        for sample in recording.samples
    ]


def unvaried_axes(recording: Recording) -> list[schema.Axis]:
    found = recording.unvaried_axes().items()
    return [schema.Axis(input=name, axis=axis, size=size) for (name, axis), size in found]


def outputs(ends: Sequence[Outcome]) -> list[schema.Output]:
    """The model's own, less those of which only the shape was compared and is right."""
    return [
        schema.Output(
            name=name, sample=outcome.trial.sample, agrees=name not in outcome.beyond,
            error=None if difference.issue == "shape" else difference.error,
            message=outcome.describe(name) if name in outcome.beyond else "",
        )
        for outcome in ends
        if outcome.trial
        for name, difference in outcome.differences.items()
        if name not in outcome.trial.unreported or name in outcome.beyond
    ]  # fmt: skip


def screening(recording: Recording, screened: Sequence[Comparison]) -> schema.Screening | None:
    if not (samples := len(recording.answers)):
        return None
    return schema.Screening(samples=samples, compared=len(screened), probed=len(recording.probed))


def _images(recording: Recording) -> schema.Images | None:
    if (found := recording.preparation) is None:
        return None
    steps = [step.text for step in found.steps if not (step.sizes and recording.samples[0].painted)]
    return schema.Images(config=found.config, steps=steps, not_understood=list(found.unknown))


def _notes(diagnosis: Diagnosis) -> list[str]:
    graph, traces = diagnosis.recording.graph, diagnosis.recording.traces
    found = [*diagnosis.all_doubts(), *conflicts(), *diagnosis.notes]

    def named(ops: Iterable[int]) -> str:
        return some((f"op {k} ({graph.ops[k].name})" for k in ops), 4)

    if random := sorted(k for k in diagnosis.recording.random_ops if not graph.ops[k].blocks):
        found.append(
            f"The random draws of {named(random)} cannot be compared one by one; what follows was "
            "checked on Paddle's draws."
        )
    if widened := sorted({op for trace in traces for op in trace.widened}):
        types = sorted({graph.types[k].dtype for op in widened for k in graph.reads[op]} & _HALVES)
        found.append(
            f"Paddle has no {' or '.join(types) or 'suitable'} CPU kernel for {named(widened)}, "
            "so it computed in float32 there."
        )
    if any(n > len(t.by_op[op]) for t in traces for op, n in t.executions.items()):
        found.append(
            f"Past the first {diagnosis.request.options.iterations} executions of a block, "
            "iterations were sampled. --iterations raises that number."
        )
    return list(dict.fromkeys(found))
