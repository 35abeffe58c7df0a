"""Try ops on the targets that `--for` names, where those can run here."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from opdiff.jobs.synthetic import CasesTried
from opdiff.probe import locate
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe
from opdiff.probe.synthetic import try_synthetic
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.repair.attempts import Attempt, grade
from opdiff.targets import CPU, DEPLOYED


def with_targets(prober: Prober, names: tuple[str, ...]) -> Prober:
    """The prober of a file for these targets.

    A provider that needs constants would refuse fragments which it runs in the finished file. So
    it counts as a named target, and fragments are chosen on ONNX Runtime.
    """
    deployed = {DEPLOYED[name] for name in names}
    if prober.target.needs_constants:
        prober, deployed = replace(prober, target=CPU), {*deployed, prober.target}
    return replace(prober, deployed=tuple(t for t in DEPLOYED.values() if t in deployed))


def _with_cases(there: Prober, attempt: Attempt, cases: CasesTried) -> Attempt:
    """Only the cases that the provider gets right are news."""
    known = {miss.case for miss in attempt.cases.misses}
    added = (
        structs.replace(miss, problem=f"On {there.target.runtime}: {miss.problem}")
        for miss in cases.misses
        if miss.case not in known
    )
    misses = (*attempt.cases.misses, *added)
    return replace(attempt, cases=structs.replace(attempt.cases, misses=misses))


def try_on_deployed(prober: Prober, probes: Mapping[Attempt, Probe]) -> list[Attempt]:
    """The attempts, each with the worst grade that it earns on any target that runs.

    A target that needs constants gets only the ops that it failed on in a finished file.
    """
    attempts, wanted = list(probes), list(probes.values())
    for target in prober.other_runtimes:
        there = replace(prober, target=target)
        asked = [
            k
            for k, attempt in enumerate(attempts)
            if attempt.usable and (attempt.op in prober.doubted or not target.needs_constants)
        ]
        tried = dict(zip(asked, there.try_probes([wanted[k] for k in asked]), strict=True))
        for k, outcomes in tried.items():
            earned, problem = grade(there, attempts[k].op, outcomes)
            if earned > attempts[k].grade:
                problem = f"On {target.runtime}: {problem}"
                attempts[k] = replace(attempts[k], outcomes=outcomes, grade=earned, problem=problem)
        usable = [k for k in asked if attempts[k].usable and not target.needs_constants]
        found = try_synthetic(there, [(wanted[k], tried[k]) for k in usable])
        for k, cases in zip(usable, found, strict=True):
            attempts[k] = _with_cases(there, attempts[k], cases)
    return attempts


def failing_ops(prober: Prober, whole: Whole, sample: int) -> set[int]:
    """The ops whose own nodes of a file are wrong on its target, even on Paddle's operands."""
    ops = [op.id for op in prober.graph.program.body.ops if whole.taps(op.id)]
    outcomes = prober.assess([whole.alone(sample, op) for op in ops], "running each op of the file")
    bad = (op for op, outcome in zip(ops, outcomes, strict=True) if outcome.bad)
    return {k for op in bad for k in whole.region([op])}


def first_to_fail(prober: Prober, whole: Whole, failed: Outcome) -> int | None:
    """The op at which a file goes wrong on its target, while it is right up to there."""
    sample = failed.trial.sample if failed.trial else 0

    def is_bad(op: int) -> bool:
        return locate.run_tap(prober, whole, sample, set(), op).bad

    return locate.find_root(whole, failed, set(), is_bad, passed=lambda op: False)
