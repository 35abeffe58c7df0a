"""The short answer for a sweep, and for a comparison of two runs."""

from pathlib import Path

from opdiff.report import facts, text
from opdiff.report.sweep import MODEL_FILE, Changes, Sweep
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
        for fault in faults[:_FAULTS_LISTED] if in_detail else ():
            say((f"{label:<6}", style), f"{fault.model}: {fault_line(fault)}")
        if in_detail and faults[_FAULTS_LISTED:]:
            say((f"{label:<6}", style), f"and {len(faults) - _FAULTS_LISTED} more")


def show_sweep(sweep: Sweep, out: Path) -> None:
    width = max((len(model.name) for model in sweep.models), default=0)
    for model in sweep.models:
        ops = text.some(dict.fromkeys(fault.op for fault in model.faults), 3)
        accepted = " (accepted)" if model.faults and not model.failing else ""
        if model.fix:
            proved = f"wrote {out / model.name / MODEL_FILE}"
            accepted = f"; {proved if model.fix == 'proved' else f'the fix is {model.fix}'}"
        checked = f"{text.count(model.counts.checked, 'op')} checked"
        detail = model.summary if not model.conclusive else "; ".join(filter(None, [checked, ops]))
        say(f"{model.name:<{width}}  ", verdict(model.verdict, 15), f"  {detail}{accepted}")
    say()
    show_changes(sweep.changes, in_detail=False)
    counts = sweep.counts
    reasons = facts.reasons([rerun for model in sweep.models for rerun in model.reruns])
    ran = f"{text.count(counts.exports_run, 'export')} and {text.count(counts.probes_run, 'probe')}"
    why = f" Why: {reasons}." if reasons else ""
    say((f"Ran {ran}; {counts.probes_cached:,} probes came from the store.{why}", "dim"))
    say(sweep.sharing)
    if sweep.unfinished:
        say(("unfinished: ", "red"), sweep.unfinished)
    for warning in sweep.warnings:
        say(("warning: ", "yellow"), warning)
    say((f"The full report is {out / 'report.html'}.", "dim"))
