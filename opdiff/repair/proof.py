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
from opdiff.report.schema import FixStatus
from opdiff.report.text import some

# Where rounding tips a tie, at most these shares of an output's elements, or rows, may differ.
_ELEMENTS_TIPPED, _ROWS_TIPPED = 1e-3, 0.05


@dataclass(frozen=True)
class Trialled:
    """What came of a proof. ``suspects`` are ops that are right alone and wrong in the file."""

    status: FixStatus
    message: str
    suspects: tuple[int, ...] = ()


def run_file(prober: Prober, whole: Whole) -> list[Outcome]:
    """Outputs that follow from random draws are compared like any other."""
    trials = [replace(whole.ends(sample, ()), loose=()) for sample in prober.samples]
    return prober.assess(trials, "proving the file")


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


def _differs_slightly(prober: Prober, outcome: Outcome) -> bool:
    if outcome.trial is None or outcome.failure:
        return False
    limit = rules.tolerance_for(prober.options, None)
    job = CountDiffering(prober.recording.onnx_run(outcome.trial), limit)
    shares = prober.engine.one(job, "counting what differs")
    return isinstance(shares, Shares) and all(
        shares.elements[name] <= _ELEMENTS_TIPPED or shares.rows[name] <= _ROWS_TIPPED
        for name in outcome.beyond
    )


def judge(prober: Prober, whole: Whole, ends: list[Outcome]) -> Trialled:
    """Only one difference is accepted: a few results that a right op tips over, on rounding."""
    wrong = [outcome for outcome in ends if not outcome.good]
    if not wrong:
        return Trialled("proved", "")
    first = wrong[0]
    source = prober.recording.samples[first.trial.sample if first.trial else 0].source
    problem = f"On {source}: {first.problem}"
    if not any(outcome.bad for outcome in wrong):
        return Trialled("inconclusive", f"The proof could not be run. {problem}")
    findings = _passed(prober)
    after, _ = bisect_remaining(prober, findings, whole, may_search=True)
    if suspects := tuple(findings.having("culprit")):
        message = f"In the stitched model {named(prober, suspects)} is wrong. {problem}"
        return Trialled("unmendable", message, suspects)
    if not all(outcome.good for outcome in after):
        return Trialled("inconclusive", f"Every op is right, but the outputs are not. {problem}")
    if random := prober.recording.random_ops:
        message = f"The outputs follow from the random draws of {named(prober, random)}"
        return Trialled("inconclusive", f"{message}, so they cannot be compared.")
    tipping = named(prober, findings.warned("amplified"))
    if tipping and all(_differs_slightly(prober, outcome) for outcome in wrong):
        return Trialled(
            "proved",
            f"Rounding tips near ties at {tipping}, so a few results differ: at most "
            f"{_ELEMENTS_TIPPED:.1%} of an output's elements, or {_ROWS_TIPPED:.0%} of its rows.",
        )
    cause = f"{tipping} amplifies rounding" if tipping else "the outputs are not"
    return Trialled("inconclusive", f"Every op is right, but {cause}. {problem}")
