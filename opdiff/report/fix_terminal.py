"""The short answer of `opdiff fix`."""

from collections import defaultdict
from pathlib import Path

from opdiff.report import facts, text
from opdiff.report.schema import Fix, Report, Unmended
from opdiff.report.terminal import listed, say, verdict

_GROUPS = 12


def _ops(ids: list[int], name: str) -> tuple[str, str]:
    return f"op{'s' * bool(ids[1:])} {text.some(ids)} {name}", "bold"


def show_repairs(report: Report) -> None:
    """Ops of one type that were mended in one way are shown once, with the worst of them."""
    groups = defaultdict(list)
    for repair in report.repairs:
        groups[repair.op, repair.by].append(repair)
    for (name, by), repairs in list(groups.items())[:_GROUPS]:
        worst = max(repairs, key=lambda repair: repair.error_before or 0)
        say(_ops([repair.id for repair in repairs], name), f": by {by} ({facts.errors(worst)})")
        say(("  was  ", "dim"), worst.problem)
    if len(groups) > _GROUPS:
        say(f"The report has {len(groups) - _GROUPS} more kinds of repair.")


def _show_unmended(report: Report, fix: Fix) -> None:
    groups = defaultdict[tuple[str, str], list[Unmended]](list)
    for op in report.unmended:
        groups[op.op, repr(op.tried)].append(op)
    for (name, _), ops in list(groups.items())[:_GROUPS]:
        say()
        say(_ops([op.id for op in ops], name), f" {ops[0].layer}".rstrip())
        for tried in ops[0].tried:
            say((f"  {tried.by}: ", "dim"), tried.problem)
    if report.unmended and fix.status == "unmendable":
        say()
        say(facts.ways_out(report))


def show_fix(report: Report, out: Path | None) -> None:
    assert report.fix is not None
    fix, (word, summary) = report.fix, facts.headline(report)
    say(verdict(word), f"  {summary}")
    if report.repairs:
        say()
        show_repairs(report)
    _show_unmended(report, fix)
    say()
    if fix.status == "proved":
        say(facts.proof(fix))
        listed("note", [*filter(None, [facts.unvaried(fix.unvaried_axes)]), *fix.notes])
    say((f"Opset {fix.opset}. {fix.opset_reason}".rstrip() + f" {facts.work(report)}", "dim"))
    if out:
        say((f"The full report is {out / 'report.html'}.", "dim"))
