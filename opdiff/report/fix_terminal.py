"""The short answer of `opdiff fix`."""

import textwrap
from pathlib import Path

from opdiff.report import deployment, facts, groups, precision
from opdiff.report.schema import Fix, Report
from opdiff.report.summary import show_summary
from opdiff.report.terminal import listed, say, show_effects, show_inputs, verdict

_GROUPS = 12
_PROBLEM_WIDTH = 160


def show_repairs(report: Report) -> None:
    """Ops of one type that were mended in one way are shown once, with the worst of them."""
    found = groups.repairs(report)
    for own in found[:_GROUPS]:
        before, after = facts.errors(own)
        errors = (
            f"; largest relative error {before and f'was {before}, '}now {after}" if after else ""
        )
        say((groups.title(own), "bold"), f": mended by {own[0].by}{errors}")
        say(("  fault  ", "dim"), textwrap.shorten(own[0].problem, _PROBLEM_WIDTH))
    if found[_GROUPS:]:
        say(f"The report has {len(found) - _GROUPS} more kinds of repair.")


def _show_unmended(report: Report, fix: Fix) -> None:
    for own in groups.unmended(report)[:_GROUPS]:
        say()
        say((groups.title(own), "bold"), f" {own[0].layer}".rstrip(), ": not mended")
        for candidates, problem in facts.tried(own[0]):
            say((f"  {candidates}: ", "dim"), problem)
    if fix.ways_out:
        say()
        say(deployment.ways_out(fix))


def _show_targets(fix: Fix) -> None:
    width = max((len(row.runtime) for row in fix.targets), default=0)
    say()
    for row in fix.targets:
        say((f"  {row.runtime:{width}}  ", "bold"), deployment.suitability(row))
    say()


def _show_precision(fix: Fix) -> None:
    if lines := precision.details(fix):
        say()
    for line in lines:
        say(line)
    for own in groups.kept_in_float32(fix.float32_ops)[:_GROUPS]:
        say((groups.title(own), "bold"), f": {textwrap.shorten(own[0].reason, _PROBLEM_WIDTH)}")


def show_fix(report: Report, out: Path | None) -> None:
    assert report.fix is not None
    fix, (word, summary) = report.fix, facts.headline(report)
    say(verdict(word), f"  {summary}")
    show_effects(fix.effects, "output" if fix.status == "proved" else "refused file's output")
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
        _show_targets(fix)
    listed("time-out", report.timeouts)
    show_inputs(report, fix.screening)
    say((facts.work(report.counts), "dim"))
    if out:
        say((f"The full report is {out / 'report.html'}.", "dim"))
    if fix.status == "proved":
        say()
        say(("opset   ", "dim"), facts.opset(fix))
    if fix.summary:
        show_summary(fix.summary, report)
