"""Account for every difference at the outputs, or say that some is left."""

import functools
from collections.abc import Collection, Sequence

from opdiff.diagnose.findings import Findings, rule
from opdiff.diagnose.rules.context import escaping, examine_tap, set_aside, tap_is_bad
from opdiff.judge import rules
from opdiff.limits import MAX_SEARCH_ROUNDS
from opdiff.probe.locate import find_root, run_ends
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.program.graph import reach
from opdiff.report.schema import Confirmation


def account_for_outputs(
    prober: Prober, findings: Findings, whole: Whole, ends: Sequence[Outcome], *, may_search: bool
) -> Confirmation | None:
    """``ends`` are the outcomes of the untouched export. A healthy one needs no confirmation."""
    agree = bool(ends) and all(o.good for o in ends) and not prober.recording.random_ops
    if not agree or findings.having("culprit"):
        known = len(findings.warnings)
        ends, aside = bisect_remaining(prober, findings, whole, may_search=may_search)
        if agree:
            # Only the values that were put in can have been amplified.
            del findings.warnings[known:]
        if not agree and all(outcome.good for outcome in ends):
            weigh_warnings(prober, findings, whole, aside)
    rounded = [(o, name) for o in ends if o.status == "rounding" for name in o.differences]
    if rounded:
        outcome, name = max(rounded, key=lambda found: found[0].differences[found[1]].error)
        findings.notes.append(
            f"At the outputs {outcome.describe(name)}. That is rounding: Paddle's own result is "
            "about as far from a float64 run."
        )
    wrong = next((outcome for outcome in ends if not outcome.good), None)
    return _confirmation(bool(findings.having("culprit")), wrong)


def _confirmation(has_culprits: bool, wrong: Outcome | None) -> Confirmation | None:
    if wrong is None:
        message = "With Paddle's values put in at the culprits, the outputs agree."
        return Confirmation(outputs_agree=True, message=message) if has_culprits else None
    if wrong.status == "unknown":
        return Confirmation(
            outputs_agree=None, message=f"The outputs could not be compared. {wrong.problem}"
        )
    lead = "The culprits found do not explain it all" if has_culprits else "No cause was found"
    return Confirmation(
        outputs_agree=False, message=f"{lead}: the outputs still differ. {wrong.problem}"
    )


def bisect_remaining(
    prober: Prober, findings: Findings, whole: Whole, *, may_search: bool
) -> tuple[list[Outcome], set[int]]:
    """Put Paddle's values in at all that is known to differ, and bisect for whatever remains.

    Returns the last outcomes at the outputs, and the ops that were set aside to get them.
    """
    examined: set[int] = set()
    while True:
        known = set_aside(prober, findings)
        aside = known | examined
        outcomes = run_ends(prober, whole, aside, "putting Paddle's values in at the culprits")
        wrong = next((outcome for outcome in outcomes if outcome.bad), None)
        if not (wrong and wrong.trial and may_search and len(examined) < MAX_SEARCH_ROUNDS):
            return outcomes, aside
        sample, replaced = wrong.trial.sample, whole.replacing(aside)
        is_bad = functools.partial(tap_is_bad, prober, findings, whole, sample, replaced)
        root = find_root(whole, wrong, replaced, is_bad, lambda op: findings.has(op, "passed"))
        if root is None:
            return outcomes, aside
        examine_tap(prober, findings, whole, sample, replaced, root)
        now, explained = set_aside(prober, findings), root in findings.warned("amplified")
        if now == known and not explained:
            return outcomes, aside
        if explained or root not in whole.replacing(now):
            examined.add(root)


def _broken(prober: Prober, whole: Whole, without: Collection[int]) -> Outcome | None:
    outcomes = run_ends(prober, whole, without, "weighing warnings")
    return next((o for o in outcomes if o.status == "failed" or o.misshapen), None)


@rule
def weigh_warnings(prober: Prober, findings: Findings, whole: Whole, aside: set[int]) -> None:
    """A difference is excused only if it leaves the outputs alone. Else it is a culprit."""
    graph, guilty = prober.graph, set(findings.having("culprit"))
    pending = [
        op for op in escaping(findings) if findings[op].excuse != "amplified" or findings[op].causes
    ]

    def harm(ops: Collection[int]) -> Outcome | None:
        tops = {graph.program.top(graph.ops[op]).id for op in ops}
        keep = {k for k in aside if k in guilty or graph.program.top(graph.ops[k]).id not in tops}
        causes = [k for op in ops for k in findings[op].causes or [op]]
        slight = all(findings[k].excuse == "approximation" for k in causes)
        for outcome in run_ends(prober, whole, keep, "weighing warnings"):
            limit = rules.tolerance_for(prober.options, None)
            beyond = [outcome.differences[name] for name in outcome.beyond]
            harmless = slight and beyond and all(rules.is_tiny(d, limit, 1.0) for d in beyond)
            if outcome.bad and not harmless:
                return outcome
        # Paddle's value at a culprit downstream would hide a wrong rank too, so those stay in.
        left_in = {k for k in guilty if findings[k].only_values_differ}
        if not left_in or not any(findings[op].misshapen for op in ops):
            return None
        if _broken(prober, whole, aside - left_in):
            return None
        return _broken(prober, whole, keep - left_in)

    if not pending or harm(pending) is None:
        return
    harmful = {op: outcome for op in pending if (outcome := harm([op]))}
    misshapen = {op for op, found in findings.accumulated.items() if found.issue == "shape"}
    for op, outcome in harmful.items():
        # Paddle's value at one op hides a wrong rank upstream that would pass through it.
        feeding = reach([op], lambda k: misshapen.intersection(graph.producers[k]))
        for k in sorted(feeding.intersection(pending)):
            if k == op or findings[k].excuse == "cosmetic":
                findings.revoke_excuse(k, f"it changes the outputs. {outcome.problem}")
    # Paddle's value at one op can also hide the harm of another. Then the earlier is to blame.
    rest = [op for op in pending if findings.has(op, "warning") and op not in harmful]
    while rest[1:] and (joint := harm(rest)):
        needed = rest
        for op in rest:
            if needed[1:] and harm(fewer := [k for k in needed if k != op]):
                needed = fewer
        first = [op for op in needed if graph.ancestors([op]).isdisjoint(set(needed) - {op})]
        for op in first or needed:
            findings.revoke_excuse(op, f"it changes the outputs. {joint.problem}")
        rest = [op for op in rest if findings.has(op, "warning") and op not in (first or needed)]
