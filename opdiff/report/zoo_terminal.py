"""The short answer for a sweep, and for a comparison of two runs."""

from pathlib import Path

from opdiff.report import facts, text
from opdiff.report.sweep import MODEL_FILE, Changes, ModelResult, Sweep, equal_faults
from opdiff.report.terminal import say, verdict
from opdiff.report.zoo_files import fault_line

_FAULTS_LISTED = 10


def show_changes(changes: Changes, in_detail: bool = True) -> None:
    ending = " (there is no earlier sweep)." if changes.first else "."
    say(("Faults: ", "bold"), changes.tally, ending)
    for line in changes.by_op:
        states = {"new": line.new, "fixed": line.fixed, "unchanged": line.unchanged}
        counted = ", ".join(f"{number} {state}" for state, number in states.items() if number)
        say(f"  {line.op} ({line.kind}): {counted}, in {text.some(line.models)}")
    for label, style, faults in (("new", "red", changes.new), ("fixed", "green", changes.fixed)):
        found = equal_faults(faults) if in_detail else []
        for first, *others in found[:_FAULTS_LISTED]:
            alike = f" Also in {text.count(len(others), 'more op')} of this type." if others else ""
            say((f"{label:<6}", style), f"{first.model}: {fault_line(first)}{alike}")
        if rest := sum(map(len, found[_FAULTS_LISTED:])):
            say((f"{label:<6}", style), f"and {rest} more")


def _detail(model: ModelResult, out: Path) -> str:
    """After a fix, the line is about the file, and paddle2onnx's export comes second."""
    ops = text.some(dict.fromkeys(fault.op for fault in model.faults), 3)
    if model.fix:
        file = f"wrote {out / model.name / MODEL_FILE}" if model.fix == "proved" else "no file"
        plain = f"; {model.plain_export}{ops and f' at {ops}'}" if model.plain_export else ""
        untried = f", not run on {' or '.join(model.not_run_on)}" if model.not_run_on else ""
        return file + untried + plain
    checked = f"{text.count(model.counts.checked, 'op')} checked"
    detail = "; ".join(filter(None, [checked, ops])) if model.conclusive else model.summary
    return detail + " (accepted)" * bool(model.faults and not model.failing)


def show_sweep(sweep: Sweep, out: Path) -> None:
    width = max((len(model.name) for model in sweep.models), default=0)
    for model in sweep.models:
        word = verdict(model.fix or model.verdict, 15)
        say(f"{model.name:<{width}}  ", word, f"  {_detail(model, out)}")
    say()
    for line in sweep.without_converter:
        say(line)
    show_changes(sweep.changes, in_detail=False)
    reasons = facts.reasons([rerun for model in sweep.models for rerun in model.reruns])
    why = f" Why: {reasons}." if reasons else ""
    say((facts.work(sweep.counts) + why, "dim"))
    say(sweep.sharing)
    if sweep.unfinished:
        say(("unfinished: ", "red"), sweep.unfinished)
    for warning in sweep.warnings:
        say(("warning: ", "yellow"), warning)
    say((f"The full report is {out / 'report.html'}.", "dim"))
