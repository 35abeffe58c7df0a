"""The short answer of `opdiff fix`."""

import textwrap
from collections import defaultdict
from pathlib import Path

from opdiff.report import facts, text
from opdiff.report.schema import Fix, Report, Unmended
from opdiff.report.terminal import listed, say, show_effects, show_inputs, verdict

_GROUPS = 12
_PROBLEM_WIDTH = 160


def _ops(ids: list[int], name: str) -> tuple[str, str]:
    return f"op{'s' * bool(ids[1:])} {text.some(ids)} {name}", "bold"


def show_repairs(report: Report) -> None:
    """Ops of one type that were mended in one way are shown once, with the worst of them."""
    groups = defaultdict(list)
    for repair in report.repairs:
        groups[repair.op, repair.by].append(repair)
    for (name, by), repairs in list(groups.items())[:_GROUPS]:
        worst = max(repairs, key=lambda repair: repair.error_before or 0)
        say(_ops([repair.id for repair in repairs], name), f": by {by}{facts.errors(worst)}")
        say(("  was  ", "dim"), textwrap.shorten(worst.problem, _PROBLEM_WIDTH))
    if len(groups) > _GROUPS:
        say(f"The report has {len(groups) - _GROUPS} more kinds of repair.")


def _show_unmended(report: Report, fix: Fix) -> None:
    groups = defaultdict[tuple[str, str], list[Unmended]](list)
    for op in report.unmended:
        groups[op.op, repr(op.tried)].append(op)
    for (name, _), ops in list(groups.items())[:_GROUPS]:
        say()
        say(_ops([op.id for op in ops], name), f" {ops[0].layer}".rstrip())
        by_problem = defaultdict(list)
        for tried in ops[0].tried:
            by_problem[tried.problem].append(tried.by)
        for problem, candidates in by_problem.items():
            say((f"  {'; '.join(candidates)}: ", "dim"), problem)
    if report.unmended and fix.status == "unmendable":
        say()
        say(facts.ways_out(report))


def _show_precision(fix: Fix) -> None:
    if fix.float16_ops or fix.float32_ops:
        say()
        say(f"{text.count(fix.float16_ops, 'op')} in float16, {len(fix.float32_ops)} in float32.")
    groups = defaultdict(list)
    for op in fix.float32_ops:
        groups[op.op].append(op)
    for name, ops in list(groups.items())[:_GROUPS]:
        say(
            _ops([op.id for op in ops], name),
            f": {textwrap.shorten(ops[0].reason, _PROBLEM_WIDTH)}",
        )


def show_fix(report: Report, out: Path | None) -> None:
    assert report.fix is not None
    fix, (word, summary) = report.fix, facts.headline(report)
    say(verdict(word), f"  {summary}")
    show_effects(fix.effects)
    if report.repairs:
        say()
        show_repairs(report)
    _show_unmended(report, fix)
    _show_precision(fix)
    say()
    if fix.status == "proved":
        say(facts.proof(fix))
        listed("tolerance", facts.loosened_tolerance(fix))
        listed("limit", facts.limits(fix))
        listed("note", facts.caveats(fix))
    listed("time-out", report.timeouts)
    show_inputs(report, fix.screening)
    say((f"Opset {fix.opset}. {fix.opset_reason}".rstrip() + f" {facts.work(report)}", "dim"))
    if out:
        say((f"The full report is {out / 'report.html'}.", "dim"))
