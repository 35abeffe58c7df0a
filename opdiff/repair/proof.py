"""Prove a stitched file: run it whole, with the runtime's optimisations on, on every sample."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from opdiff.diagnose.findings import Finding, Findings
from opdiff.diagnose.rules import luck, reference
from opdiff.diagnose.rules.outputs import bisect_remaining
from opdiff.jobs.repair import CountDiffering, Shares
from opdiff.judge import rules
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.repair.search import is_faint
from opdiff.report.schema import FixStatus
from opdiff.report.text import some

# Where rounding tips a tie, at most these shares of an output's elements, or rows, may differ.
_ELEMENTS_TIPPED, _ROWS_TIPPED = 1e-3, 0.05


@dataclass(frozen=True)
class Conclusion:
    """What came of a proof. ``suspects`` are the ops at which the file goes wrong."""

    status: FixStatus
    message: str
    suspects: tuple[int, ...] = ()


def run_file(prober: Prober, whole: Whole) -> list[Outcome]:
    """Outputs that follow from random draws are compared like any other."""
    trials = [replace(whole.ends(sample, ()), loose=()) for sample in prober.samples]
    return prober.assess(trials, "proving the file")


def has_margin(prober: Prober, ends: list[Outcome], ops: int) -> bool:
    """Whether the outputs are as near as the rounding of so many ops explains, with no referee."""
    limit = prober.options.tolerance * min(rules.WHOLE_FACTOR, ops**0.5)
    return all(
        outcome.good and all(rules.passes(d, limit) for d in outcome.differences.values())
        for outcome in ends
    )


def _passed(prober: Prober) -> Findings:
    findings = Findings(prober.graph)
    for op in filter(prober.graph.is_computation, prober.graph.ops):
        findings.record(Finding(op.id, "passed"))
    return findings


def doubts(prober: Prober) -> list[str]:
    """What keeps the recording from proving anything, whatever the file gives."""
    findings = _passed(prober)
    reference.confirm_stepping(prober, findings)
    luck.mark_idle(prober, findings)
    return [*prober.recording.doubts, *findings.doubts]


def named(prober: Prober, ops: Iterable[int]) -> str:
    return some((f"op {op} ({prober.graph.ops[op].name})" for op in sorted(ops)), 4)


def differs_slightly(prober: Prober, outcome: Outcome, elements: float = _ELEMENTS_TIPPED) -> bool:
    if outcome.trial is None or outcome.failure:
        return False
    limit = rules.tolerance_for(prober.options, None)
    job = CountDiffering(prober.recording.onnx_run(outcome.trial), limit)
    shares = prober.engine.one(job, "counting what differs")
    return isinstance(shares, Shares) and all(
        shares.elements[name] <= elements or shares.rows[name] <= _ROWS_TIPPED
        for name in outcome.beyond
    )


def _problem(prober: Prober, outcome: Outcome) -> str:
    sample = prober.recording.samples[outcome.trial.sample if outcome.trial else 0]
    return f"On {sample.source}: {outcome.problem}"


def judge(prober: Prober, whole: Whole, ends: list[Outcome]) -> Conclusion:
    """A difference is accepted only where a right op amplifies rounding.

    And then only if it tips a few results over, or if the sample is an extreme one.
    """
    wrong = [outcome for outcome in ends if not (outcome.good or is_faint(prober, outcome))]
    if not wrong:
        faint = next((outcome for outcome in ends if not outcome.good), None)
        return Conclusion("proved", _problem(prober, faint) if faint else "")
    problem = _problem(prober, wrong[0])
    if not any(outcome.bad for outcome in wrong):
        return Conclusion("inconclusive", f"The proof could not be run. {problem}")
    findings = _passed(prober)
    after, _ = bisect_remaining(prober, findings, whole, may_search=True)
    if suspects := tuple(findings.having("culprit")):
        message = f"In the stitched model {named(prober, suspects)} is wrong. {problem}"
        return Conclusion("unmendable", message, suspects)
    if not all(outcome.good or is_faint(prober, outcome) for outcome in after):
        return Conclusion("inconclusive", f"Every op is right, but the outputs are not. {problem}")
    if random := prober.recording.random_ops:
        message = f"The outputs follow from the random draws of {named(prober, random)}"
        return Conclusion("inconclusive", f"{message}, so they cannot be compared.")
    amplifying = tuple(sorted(findings.warned("amplified")))
    tipping = named(prober, amplifying)
    samples = prober.recording.samples
    ordinary = [o for o in wrong if not (o.trial and samples[o.trial.sample].extreme)]
    if tipping and not ordinary:
        return Conclusion(
            "proved", f"Far from your inputs, {tipping} amplifies rounding. {problem}"
        )
    if tipping and all(differs_slightly(prober, outcome) for outcome in ordinary):
        return Conclusion(
            "proved",
            f"Rounding tips near ties at {tipping}, so a few results differ: at most "
            f"{_ELEMENTS_TIPPED:.1%} of an output's elements, or {_ROWS_TIPPED:.0%} of its rows.",
        )
    cause = f"{tipping} amplifies rounding" if tipping else "the outputs are not"
    return Conclusion("inconclusive", f"Every op is right, but {cause}. {problem}", amplifying)
