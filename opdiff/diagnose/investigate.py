"""Apply the rules, in order, to what the first pass measured."""

from dataclasses import replace
from pathlib import Path

from opdiff.diagnose import strategies
from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.diagnose.explain.explain import explain
from opdiff.diagnose.findings import Findings
from opdiff.diagnose.first_pass import FirstPass, measure_export
from opdiff.diagnose.request import Request
from opdiff.diagnose.rules import (
    context,
    control,
    declarations,
    flaws,
    instability,
    outputs,
    reference,
    regions,
    unexportable,
)
from opdiff.jobs.failure import Failure
from opdiff.probe.original import original_doubts
from opdiff.probe.stepping import stepping_doubts
from opdiff.probe.taps import start_taps
from opdiff.probe.untaken_draws import with_wrong_draws
from opdiff.probe.whole import Whole
from opdiff.report.schema import Confirmation, Search


def investigate(request: Request, first: FirstPass, notes: tuple[str, ...]) -> Diagnosis:
    """``notes`` are those of the earlier stages."""
    if forced := not request.onnx and with_wrong_draws(first.prober, list(first.tried)):
        note = (
            "opdiff also ran the branches that no input takes, since one holds a wrong random op."
        )
        again = measure_export(forced, first.export, first.chosen)
        first, notes = replace(again, screened=first.screened), (*notes, note)
    prober, findings = first.prober, Findings(first.prober.graph)
    findings.accumulated.update(first.accumulated)
    findings.notes += [*notes, *prober.recording.notes, *first.notes]
    findings.doubts += [*prober.recording.doubts, *first.doubts]
    try:
        if request.onnx:
            whole, confirmation, search = (
                first.whole,
                _judge_file(first, findings, request.onnx),
                None,
            )
        else:
            whole = _judge_ops(first, findings)
            confirmation, search = _judge_whole(first, findings, whole) if whole else (None, None)
    except control.UndersampledError:
        again = measure_export(prober.with_every_iteration(), first.export, first.chosen)
        return investigate(request, replace(again, screened=first.screened), notes)
    unstable = instability.find_unstable(prober, findings) if prober.options.repeat > 1 else []
    culprits = explain(prober, findings, request, whole, first.ends)
    flaws.mark_idle(prober, findings)
    return Diagnosis(
        request=request, first=first, whole=whole, findings=findings.all(), culprits=culprits,
        accumulated=findings.accumulated, tapped=tuple(findings.tapped),
        warnings=tuple(findings.warnings), notes=tuple(findings.notes),
        doubts=tuple(findings.doubts), confirmation=confirmation, search=search, unstable=unstable,
    )  # fmt: skip


def _judge_ops(first: FirstPass, findings: Findings) -> Whole | None:
    """Judge each op alone. Gives the whole export, or a stand-in for one that failed."""
    prober = first.prober
    if first.export is None:
        return None
    if first.strategy == "all":
        declarations.judge_ops(prober, findings, first.tried)
        control.settle_blocks(prober, findings)
        flaws.warn_of_misread_attributes(prober, findings)
        if prober.options.vary_shapes:
            flaws.warn_of_synthetic_cases(prober, findings)
    findings.doubts += stepping_doubts(prober)
    findings.doubts += original_doubts(prober)
    reference.check_symbolic_shapes(prober, findings)
    if not isinstance(first.export, Failure) or first.chosen or not prober.recording.complete:
        return first.whole
    if whole := unexportable.export_the_rest(prober, findings, first.export):
        findings.accumulated.update(start_taps(prober, whole)())
    return whole


def _judge_whole(
    first: FirstPass, findings: Findings, whole: Whole
) -> tuple[Confirmation | None, Search]:
    prober, search = first.prober, Search(strategy=first.strategy)
    context.confirm_in_whole(prober, findings, whole)
    if any(outcome.status == "failed" for outcome in first.ends):
        context.check_fetches(prober, findings, whole)
    context.inspect_jumps(prober, findings, whole)
    if first.strategy == "linear":
        strategies.linear(prober, findings, whole)
    elif first.strategy == "traverse":
        search = strategies.traverse(prober, findings, whole, first.chosen)
    confirmation = outputs.account_for_outputs(
        prober, findings, whole, first.ends, may_search=not first.chosen
    )
    search.taps = list(dict.fromkeys(findings.tapped))
    return confirmation, search


def _judge_file(first: FirstPass, findings: Findings, path: Path) -> Confirmation | None:
    if first.whole is None:
        return None
    regions.judge_regions(first.prober, findings, first.whole, first.tried)
    regions.refuse_another_models_file(findings, path)
    return outputs.account_for_outputs(
        first.prober, findings, first.whole, first.ends, may_search=True
    )
