"""Decide whether approximate fragments may stay, by what they do to the file's outputs.

ONNX Runtime's sigmoid is off by 1e-7, which near 0 is more than its value. That is rounding where
it only reaches an output that goes up to 1. It is a fault where a later op magnifies it.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from opdiff.jobs.failure import Failure
from opdiff.jobs.repair import MeasureWithSlack
from opdiff.judge import rules
from opdiff.judge.measure import Difference
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.repair.attempts import WORTH_A_REPAIR
from opdiff.repair.proof import Conclusion, Proof, differs_slightly, judge_exactly, named

# Two of float32's steps at 1.
_ROUNDING_AT_ONE = 2**-22
# Errors within this factor are the same error, rounded differently.
_SAME_ERROR = 1.1


def slack_of(prober: Prober, ends: Collection[Outcome]) -> dict[str, float]:
    """For each output, the difference that is rounding beside its largest values, or beside 1."""
    samples, found = prober.recording.samples, dict[str, float]()
    for outcome in (o for o in ends if o.trial and not samples[o.trial.sample].extreme):
        for name, difference in outcome.differences.items():
            slack = _ROUNDING_AT_ONE * min(difference.magnitude, 1)
            found[name] = max(found.get(name, 0), slack)
    return found


def _beyond_slack(prober: Prober, ends: list[Outcome], limit: float) -> list[dict[str, Difference]]:
    """Each outcome's differences. Where one is over the limit, the slack is taken off them."""
    slack = slack_of(prober, ends)
    jobs = {
        outcome: MeasureWithSlack(prober.recording.onnx_run(outcome.trial), slack)
        for outcome in ends
        if outcome.trial
        if any(
            d.issue is None and d.absolute and not rules.passes(d, limit)
            for d in outcome.differences.values()
        )
    }
    results = prober.engine.run(list(jobs.values()), "measuring again") if jobs else []
    again = {o: r for o, r in zip(jobs, results, strict=True) if not isinstance(r, Failure)}
    return [again.get(outcome, outcome).differences for outcome in ends]


def _margin(prober: Prober, fragments: int) -> float:
    """The error that the rounding of so many ops explains."""
    return float(prober.options.tolerance * min(rules.WHOLE_FACTOR, fragments**0.5))


def feeding(whole: Whole, ops: Collection[int], outputs: Collection[str]) -> tuple[int, ...]:
    """Those of the ops on which these outputs depend."""
    graph = whole.graph
    upstream = graph.ancestors(whole.behind(outputs))
    return tuple(op for op in sorted(ops) if graph.program.top(graph.ops[op]).id in upstream)


def _accepted_note(prober: Prober, ops: Collection[int], ends: list[Outcome]) -> str:
    found = (d for outcome in ends for d in outcome.differences.values() if d.issue is None)
    largest = max((difference.absolute for difference in found), default=0)
    return (
        f"A slight error is accepted in {named(prober, ops)}. No repair was made, since it adds "
        f"no more than rounding to the outputs, which differ by at most {largest:.1e} absolute on "
        "all samples of the proof."
    )


def judge_with_margin(
    fragments: int, approximate: Collection[int], prober: Prober, whole: Whole, ends: list[Outcome]
) -> Conclusion:
    """For a file with ``approximate`` ones among its fragments: rounding must explain its error."""
    everything = Conclusion("inconclusive", too_approximate=tuple(sorted(approximate)))
    if any(outcome.failure for outcome in ends):
        return everything
    limit = _margin(prober, fragments)

    def over(each: list[dict[str, Difference]]) -> set[str]:
        return {name for own in each for name, d in own.items() if not rules.passes(d, limit)}

    strayed = over([outcome.differences for outcome in ends])
    if not (kept := feeding(whole, approximate, strayed)):
        conclusion = judge_exactly(prober, whole, ends)
        return conclusion if conclusion.status == "proved" else everything
    still = over(_beyond_slack(prober, ends, limit))
    if magnified := feeding(whole, approximate, still):
        return replace(everything, too_approximate=magnified)
    rest = [o if still.intersection(o.beyond) else replace(o, status="passed") for o in ends]
    if (conclusion := judge_exactly(prober, whole, rest)).status != "proved":
        return everything
    note = _accepted_note(prober, kept, ends)
    return Conclusion("proved", f"{note} {conclusion.message}".rstrip())


def _is_as_good(prober: Prober, approximate: Proof, exact: Proof) -> Iterator[bool]:
    """For each sample and output, whether the exact file is hardly nearer to Paddle."""
    limit = _margin(prober, len(exact.plan.chosen))
    whole_limit = rules.tolerance_for(prober.options, None)
    before, after = (_beyond_slack(prober, proof.ends, limit) for proof in (approximate, exact))
    for outcome, old, new in zip(approximate.ends, before, after, strict=True):
        yield outcome.failure is None
        for name, found in ((k, d) for k, d in old.items() if not rules.passes(d, limit)):
            if found.issue:
                yield found.issue == new[name].issue and differs_slightly(prober, outcome)
            else:
                is_allowed = outcome.good or rules.passes(found, whole_limit)
                yield found.error <= new[name].error * (
                    WORTH_A_REPAIR if is_allowed else _SAME_ERROR
                )


def without_needless_repairs(prober: Prober, approximate: Proof, exact: Proof) -> Proof | None:
    """The approximate file as a proved one, if the proved ``exact`` file is hardly better."""
    before, after = approximate.plan.chosen, exact.plan.chosen
    changed = [op for op in before if before[op].candidate is not after[op].candidate]
    if not (changed and all(_is_as_good(prober, approximate, exact))):
        return None
    message = f"{_accepted_note(prober, changed, approximate.ends)} {exact.conclusion.message}"
    return replace(approximate, conclusion=Conclusion("proved", message.rstrip()))
