"""Mixed precision: float16 for each op whose probe allows it, and float32 for the rest."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import FindOverflows
from opdiff.jobs.repair import ToFloat16
from opdiff.judge.measure import FLOAT16_MAX
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome, Trial, largest_error, worst_of
from opdiff.probe.whole import Whole
from opdiff.repair.assembly import FilePlan
from opdiff.repair.attempts import Attempt
from opdiff.repair.float16_range import unfit_ops
from opdiff.repair.margin import slack_of
from opdiff.repair.proof import Conclusion, Proof, differs_slightly, prove

# If the outputs stray too far, these shares of the ops go back to float32, the least exact first.
_FLOAT32_SHARES = (0, 1 / 16, 1 / 4, 1 / 2)
# This share of an output's elements may be beyond float16's tolerance.
_ELEMENTS_CHANGED = 0.01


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
    return bool(outcomes) and all(outcome.good for outcome in outcomes)


def _plans(prober: Prober, plan: FilePlan) -> Iterator[FilePlan]:
    """The widest use of float16 that the probes allow, then ever more careful ones."""
    graph = prober.graph
    floats = {
        op: attempt
        for op, attempt in plan.chosen.items()
        if attempt.op == op and op not in graph.from_shapes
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
    passed = (op for op in found if op not in kept)
    ranked = sorted(passed, key=lambda op: -(largest_error(found[op]) or 0))
    for share in _FLOAT32_SHARES:
        worst = ranked[: math.ceil(share * len(ranked))]
        reason = "It is among the least exact in float16, and the outputs strayed too far."
        rest = frozenset(ranked[len(worst) :])
        yield replace(plan, float16_ops=rest, kept_in_float32=kept | dict.fromkeys(worst, reason))


def _judge(prober: Prober, whole: Whole, ends: list[Outcome]) -> Conclusion:
    """The file's float32 twin is proved, so only the loss of precision is in question."""
    wrong = [outcome for outcome in ends if not outcome.good and _counts(prober, outcome)]
    slack = slack_of(prober, ends)
    for outcome in (o for o in wrong if not differs_slightly(prober, o, _ELEMENTS_CHANGED, slack)):
        return Conclusion("inconclusive", f"In float16 the outputs stray. {outcome.problem}")
    few = f"up to {_ELEMENTS_CHANGED:.0%} of an output's elements, or 5% of its rows"
    notes = [f"In float16 {few}, differ."] if wrong else []
    for outcome in (o for o in ends if not (o.good or o in wrong)):
        notes.append(
            f"On the padded sample, float16 stays finite but is less exact. {outcome.problem}"
        )
    return Conclusion("proved", " ".join(notes))


def prove_in_float16(prober: Prober, plan: FilePlan) -> Proof:
    """The proof of the file that has most float16 in it, or that of the last one to fail."""
    prober = replace(prober, options=prober.options.model_copy(update={"fp16": True}))
    for each in _plans(prober, plan):
        if (proof := prove(prober, each, _judge)).holds:
            break
    return proof
