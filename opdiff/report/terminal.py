"""The short answer for one model, and the view of one op."""

from pathlib import Path

from rich.console import Console
from rich.text import Text

from opdiff.command_line import command_line
from opdiff.report import facts, groups, text
from opdiff.report.schema import Culprit, Effect, OpResult, Report, Screening

STYLES = {
    "match": "bold green",
    "proved": "bold green",
    "inconclusive": "bold yellow",
    "error": "bold yellow",
}
_IN_FULL = 2
_IN_BRIEF = 8
_LISTED = 3
_VARIES = {"export": "its export varies", "paddle": "varies in Paddle", "onnx": "varies in ONNX"}


def say(*parts: str | tuple[str, str]) -> None:
    """Print one line. No part is read as markup or as an escape sequence."""
    spans = [(p, "") if isinstance(p, str) else p for p in parts]
    line = Text.assemble(*((text.printable(content), style) for content, style in spans))
    Console(highlight=False).print(line, soft_wrap=True)


def verdict(word: str, width: int = 0) -> tuple[str, str]:
    return word.replace("_", " ").upper().ljust(width), STYLES.get(word, "bold red")


def _show_group(culprits: list[Culprit], brief: bool) -> None:
    first, title = culprits[0], (groups.title(culprits), "bold")
    error = f", relative error {text.error(first.error)}" if first.error else ""
    if brief:
        say(title, f" ({first.kind}{error}) {first.layer}".rstrip())
        return
    say()
    say(title, f" ({first.kind}{error})")
    for label, value in facts.group_facts(culprits):
        say((f"  {label:<11}", "dim"), value)


def show_culprits(report: Report) -> None:
    """Equal culprits are shown once, and only the first groups in full."""
    found = groups.culprits(report)
    for number, group in enumerate(found[: _IN_FULL + _IN_BRIEF]):
        if number == _IN_FULL:
            say()
        _show_group(group, brief=number >= _IN_FULL)
    if rest := [culprit for group in found[_IN_FULL + _IN_BRIEF :] for culprit in group]:
        say(f"More culprits: {groups.ids(rest, 20)}.")


def listed(label: str, lines: list[str], style: str = "yellow") -> None:
    for line in lines[:_LISTED]:
        say((f"{label}: ", style), line)
    if lines[_LISTED:]:
        say((f"{label}: ", style), f"{len(lines) - _LISTED} more in the report")


def show_effects(effects: list[Effect], label: str = "output") -> None:
    """The outputs that differ come first."""
    ordered = sorted(effects, key=lambda effect: not effect.samples_differing)
    listed(label, list(map(facts.meaning, ordered)), "dim")


def show_inputs(report: Report, screening: Screening | None) -> None:
    for line in filter(None, [facts.images(report), facts.screening(screening)]):
        say(line)


def show_report(report: Report, out: Path | None) -> None:
    say(verdict(report.verdict), f"  {report.summary}")
    if not report.culprits and (failure := report.export.failure or report.runtime.failure):
        say(failure)
    show_effects(report.effects)
    show_culprits(report)
    say()
    if report.proof:
        say(report.proof.message)
    if report.search and report.search.strategy == "traverse":
        say(f"Error op ids: {report.search.errors}")
        say(f"Excluded op ids: {report.search.excluded}")
    listed("warning", [f"{groups.title(own)}: {own[0].message}" for own in groups.warnings(report)])
    unchecked = (op for op in report.ops if op.status == "unchecked")
    alike = groups.grouped(unchecked, lambda op: (op.op, op.reason))
    listed("unchecked", [f"{groups.title(own)}: {own[0].reason}" for own in alike])
    unstable = [
        f"op {u.id} {u.op}: {_VARIES[u.side]}{' (it is random)' * u.random}"
        for u in report.instability
    ]
    listed("unstable", unstable)
    listed("time-out", report.timeouts)
    listed("note", report.notes)
    if report.unvaried_axes and not report.culprits:
        advice = "" if report.options["vary_shapes"] else " --vary-shapes tries others."
        say(("note: ", "yellow"), facts.unvaried(report.unvaried_axes) + advice)
    show_inputs(report, report.screening)
    say(" ".join(filter(None, [facts.coverage(report), facts.matching(report)])))
    say((facts.setting(report), "dim"))
    reasons = f" Why: {facts.reasons(report.reruns)}." if report.reruns else ""
    say((facts.work(report.counts) + reasons, "dim"))
    if out:
        why = report.culprits and command_line(
            ["opdiff", "why", str(out), str(report.culprits[0].id)]
        )
        more = f"; `{why}` shows one op" if why else ""
        say((f"The full report is {out / 'report.html'}{more}.", "dim"))
    if outlook := facts.outlook(report):
        say(outlook)


def _row(op: OpResult) -> str:
    local, accumulated = text.error(op.local_error), text.error(op.accumulated_error)
    errors = f"relative error: local {local}, accumulated {accumulated}"
    measured = op.local_error is not None or op.accumulated_error is not None
    state = ", ".join(filter(None, [op.status, op.role, errors * measured]))
    return f"op {op.id} {op.op} {text.some(op.results, 2)} ({state})"


def show_why(report: Report, op_id: int) -> None:
    op, ops = report.ops[op_id], report.ops
    say((_row(op), "bold"))
    culprit = next((c for c in report.culprits if c.id == op_id), None)
    plain = [("layer", op.layer), ("block", " > ".join(op.block)), ("reason", op.reason)]
    warnings = [("warning", w.message) for w in report.warnings if w.id == op_id]
    for label, value in [*(facts.culprit_facts(culprit) if culprit else plain), *warnings]:
        if value:
            say((f"  {label:<11}", "dim"), value)
    for root in report.roots:
        if root.id == op_id:
            say(
                f"It is a root of divergence. Its victims: {text.some(root.victims, 16) or 'none'}."
            )
        elif op_id in root.victims:
            say(f"It is a victim of op {root.id} {ops[root.id].op}.")
    for title, ids in (("Depends on", op.producers), ("Affects", op.consumers)):
        say((f"{title}:", "bold"), "" if ids else " nothing")
        for k in ids:
            say(f"  {_row(ops[k])}")
    path = [f"{k} {ops[k].op.partition('.')[2]}" for k in facts.path_to_output(report, op_id)]
    shown = path if len(path) <= 14 else [*path[:8], f"({len(path) - 12} more)", *path[-4:]]
    say(("Path to an output: ", "bold"), " -> ".join(shown) or "none")
