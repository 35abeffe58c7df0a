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
from opdiff.repair.proof import Conclusion, Proof, named, unexcused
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

    A target that needs constants gets only the ops that it failed on in a finished file, and the
    random ones, for which Paddle's draws stand in there.
    """
    attempts, wanted = list(probes), list(probes.values())
    doubted = prober.doubted.union(prober.recording.drawing_ops)
    for target in prober.other_runtimes:
        there = replace(prober, target=replace(target, finishes_parts=target.needs_constants))
        asked = [
            k
            for k, attempt in enumerate(attempts)
            if attempt.usable and (attempt.op in doubted or not target.needs_constants)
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


def _failure(prober: Prober, proof: Proof) -> tuple[Prober, Whole, Outcome, int] | None:
    """The run to look into, and its sample, if a target that needs constants fails on the file.

    A droppable sample on which it only stops is left out instead.
    """
    target, samples = proof.conclusion.against, prober.recording.samples
    if target and target.needs_constants and proof.whole:
        for outcome in unexcused(prober, proof.ends):
            if outcome.trial and not (outcome.failure and samples[outcome.trial.sample].droppable):
                return replace(prober, target=target), proof.whole, outcome, outcome.trial.sample
    return None


def newly_doubted(prober: Prober, proof: Proof) -> set[int]:
    """The ops whose own nodes of the file are wrong on the target, even on Paddle's operands."""
    if (failure := _failure(prober, proof)) is None:
        return set()
    there, whole, _, sample = failure
    ops = [op.id for op in prober.graph.program.body.ops if whole.taps(op.id)]
    outcomes = there.assess([whole.alone(sample, op) for op in ops], "running each op of the file")
    bad = (op for op, outcome in zip(ops, outcomes, strict=True) if outcome.bad)
    return (whole.region(bad) & proof.plan.chosen.keys()) - prober.doubted


def first_to_fail(prober: Prober, proof: Proof) -> Conclusion | None:
    """The proof's conclusion, with the op up to which the file is right on the target."""
    if proof.conclusion.wrong or (failure := _failure(prober, proof)) is None:
        return None
    there, whole, failed, sample = failure

    def is_bad(op: int) -> bool:
        return locate.run_tap(there, whole, sample, set(), op).bad

    if (root := locate.find_root(whole, failed, set(), is_bad, passed=lambda op: False)) is None:
        return None
    message = f"{proof.conclusion.message} It first goes wrong at {named(prober, [root])}."
    return replace(proof.conclusion, message=message, wrong=(root,))
