"""Probe each op alone in float16, to find those that must stay in float32."""

import math
from collections.abc import Mapping
from dataclasses import replace

from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import FindOverflows
from opdiff.jobs.repair import ToFloat16
from opdiff.judge.measure import FLOAT16_MAX
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome, Trial, largest_error, worst_of
from opdiff.repair.assembly import FilePlan
from opdiff.repair.attempts import Attempt
from opdiff.repair.float16_range import unfit_ops

# A larger error is no rounding, but comes of a value that is out of float16's range.
_INEXACT = 0.1


def _trials(prober: Prober, attempt: Attempt) -> list[Trial]:
    trials = (outcome.trial for outcome in attempt.outcomes if outcome.trial)
    return [trial for trial in trials if prober.recording.samples[trial.sample].tests_float16]


def _counts(prober: Prober, outcome: Outcome) -> bool:
    """On an extreme sample, float16 is asked only to stay finite."""
    if (
        outcome.trial
        and not outcome.failure
        and prober.recording.samples[outcome.trial.sample].extreme
    ):
        return any(difference.issue == "nonfinite" for difference in outcome.differences.values())
    return True


def _converted(
    prober: Prober, chosen: Mapping[int, Attempt], simulated: bool
) -> dict[int, Export | Failure]:
    sources = [attempt.trial.export for attempt in chosen.values()]
    jobs = [ToFloat16(export.objects[0], export.holds_weights, simulated) for export in sources]
    return dict(
        zip(chosen, prober.engine.run(jobs, "converting fragments to float16"), strict=True)
    )


def _try_in_float16(
    prober: Prober, chosen: Mapping[int, Attempt], exports: Mapping[int, Export | Failure]
) -> dict[int, list[Outcome]]:
    trials = {
        op: [replace(trial, export=export) for trial in _trials(prober, chosen[op])]
        for op, export in exports.items()
        if not isinstance(export, Failure)
    }
    flat = [trial for own in trials.values() for trial in own]
    outcomes = dict(zip(flat, prober.referees.measure(flat, "probing in float16"), strict=True))
    return {
        op: [Outcome.of_failure(export)]
        if isinstance(export, Failure)
        else [outcomes[trial] for trial in trials[op] if _counts(prober, outcomes[trial])]
        for op, export in exports.items()
    }


def _smallest_trials(chosen: Mapping[int, Attempt]) -> dict[int, Trial]:
    """For each op that ran on tensors with elements, the trial with the fewest."""

    def sizes(trial: Trial) -> list[int]:
        return [math.prod(ref.shape) for ref in (*trial.feeds.values(), *trial.expect.values())]

    found = {}
    for op, attempt in chosen.items():
        ran = (
            o.trial for o in attempt.outcomes if o.trial and o.trial.expect and not o.trial.loose
        )
        if trials := [trial for trial in ran if all(sizes(trial))]:
            found[op] = min(trials, key=lambda trial: sum(sizes(trial)))
    return found


def _reason(prober: Prober, outcomes: list[Outcome]) -> str:
    if not outcomes:
        return "No ordinary sample runs it, so it was not tried in float16."
    trial = worst_of(outcomes).trial
    refs = (*trial.feeds.values(), *trial.expect.values()) if trial else ()
    job = FindOverflows(tuple(ref.key for ref in refs))
    found = prober.engine.one(job, "looking for overflows")
    if not isinstance(found, Failure) and found.values:
        return f"It meets values over {FLOAT16_MAX}, which overflow float16."
    return f"In float16: {worst_of(outcomes).problem}"


def _passes(outcomes: list[Outcome]) -> bool:
    """Whether the op is at worst inexact. What that does to the outputs is for the search."""
    found = (d for outcome in outcomes for d in outcome.differences.values())
    ran = bool(outcomes) and not any(outcome.failure for outcome in outcomes)
    return ran and all(d.issue is None and d.error <= _INEXACT for d in found)


def _weight_bytes(prober: Prober, trial: Trial) -> int:
    weights = (trial.feeds[p.name] for p in trial.inputs if prober.graph.is_constant(p.leaf))
    return sum(4 * math.prod(ref.shape) for ref in weights if ref.dtype == "float32")


def probe(prober: Prober, plan: FilePlan) -> tuple[dict[int, int], dict[int, str]]:
    """The ops that pass, the most exact first, with their weights' bytes; and why others fail."""
    graph, random = prober.graph, prober.recording.drawing_ops | prober.recording.seeded_ops
    floats = {
        op: attempt
        for op, attempt in plan.chosen.items()
        if attempt.op == op and op not in graph.from_shapes and op not in random
        if any(graph.types[k].dtype == "float32" for k in (*graph.reads[op], *graph.writes[op]))
    }
    found = _try_in_float16(prober, floats, _converted(prober, floats, simulated=False))
    passing = {op: attempt for op, attempt in floats.items() if _passes(found[op])}
    simulated = _converted(prober, passing, simulated=True)
    several = {op: e for op, e in simulated.items() if floats[op].trial.export.values[2:]}
    inside = _try_in_float16(prober, floats, several)
    found |= {op: outcomes for op, outcomes in inside.items() if not _passes(outcomes)}
    rounding = {op: e.objects[0] for op, e in simulated.items() if not isinstance(e, Failure)}
    kept = unfit_ops(prober, _smallest_trials(floats), rounding)
    kept |= {op: _reason(prober, own) for op, own in found.items() if not _passes(own)}
    kept |= dict.fromkeys(random, "It draws random numbers, for which float16 has too few values.")
    passed = (op for op in found if op not in kept)
    ranked = sorted(passed, key=lambda op: largest_error(found[op]) or 0)
    return {op: _weight_bytes(prober, floats[op].trial) for op in ranked}, kept
