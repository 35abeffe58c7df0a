"""Mixed precision: float16 for each op whose probe allows it, and float32 for the rest."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from opdiff.diagnose.findings import Finding, summarise
from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import FindOverflows
from opdiff.jobs.repair import Halve
from opdiff.judge.measure import FLOAT16_MAX
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome, Trial
from opdiff.probe.whole import Whole
from opdiff.repair.proof import Conclusion, differs_slightly
from opdiff.repair.search import Attempt

# If the outputs stray too far, these shares of the ops go back to float32, the least exact first.
_GIVEN_UP = (0, 1 / 16, 1 / 4, 1 / 2)
_TIPPED = 0.01


@dataclass(frozen=True)
class Precision:
    """``halves`` are the float16 fragments to use, and ``kept`` says why other ops have none."""

    halves: dict[int, Export]
    kept: dict[int, str]


def in_float16(prober: Prober) -> Prober:
    return replace(prober, options=prober.options.model_copy(update={"fp16": True}))


def _trials(prober: Prober, attempt: Attempt) -> list[Trial]:
    """float16 is not asked to hold what extreme samples give."""
    trials = (outcome.trial for outcome in attempt.outcomes if outcome.trial)
    return [trial for trial in trials if not prober.recording.samples[trial.sample].extreme]


def _try_halved(
    prober: Prober, chosen: Mapping[int, Attempt], simulated: bool
) -> dict[int, Finding]:
    sources = [attempt.trial.export for attempt in chosen.values()]
    jobs = [Halve(export.objects[0], export.holds_weights, simulated) for export in sources]
    exports = dict(zip(chosen, prober.engine.run(jobs, "halving fragments"), strict=True))
    trials = {
        op: [replace(trial, export=export) for trial in _trials(prober, chosen[op])]
        for op, export in exports.items()
        if not isinstance(export, Failure)
    }
    flat = [trial for own in trials.values() for trial in own]
    outcomes = dict(zip(flat, prober.referees.measure(flat, "probing in float16"), strict=True))
    tried = {
        op: [Outcome.of_failure(e)] if isinstance(e, Failure) else [outcomes[t] for t in trials[op]]
        for op, e in exports.items()
    }
    return {op: summarise(prober.recording, op, found) for op, found in tried.items()}


def _reason(prober: Prober, finding: Finding) -> str:
    trial = finding.trial
    refs = (*trial.feeds.values(), *trial.expect.values()) if trial else ()
    found = prober.engine.one(
        FindOverflows(tuple(ref.key for ref in refs)), "looking for overflows"
    )
    if not isinstance(found, Failure) and found.values:
        return f"It meets values over {FLOAT16_MAX}, which overflow float16."
    return f"In float16: {finding.message or finding.note}"


def plans(prober: Prober, chosen: Mapping[int, Attempt]) -> Iterator[Precision]:
    """The widest use of float16 that the probes allow, then ever more careful ones."""
    graph = prober.graph
    floats = {
        op: attempt
        for op, attempt in chosen.items()
        if attempt.finding.op == op and op not in graph.from_shapes
        if any(graph.types[k].dtype == "float32" for k in (*graph.reads[op], *graph.writes[op]))
    }
    found = _try_halved(prober, floats, simulated=False)
    passed = {op: floats[op] for op, finding in found.items() if finding.status == "passed"}
    several = {op: attempt for op, attempt in passed.items() if attempt.trial.export.values[2:]}
    inside = _try_halved(prober, several, simulated=True)
    found |= {op: finding for op, finding in inside.items() if finding.status != "passed"}
    kept = {op: _reason(prober, f) for op, f in found.items() if f.status != "passed"}
    halves = {op: f.trial.export for op, f in found.items() if op not in kept and f.trial}
    ranked = sorted(halves, key=lambda op: -(found[op].error or 0))
    for share in _GIVEN_UP:
        worst = ranked[: math.ceil(share * len(ranked))]
        reason = "It is among the least exact in float16, and the outputs strayed too far."
        rest = {op: export for op, export in halves.items() if op not in worst}
        yield Precision(rest, kept | dict.fromkeys(worst, reason))


def judge(prober: Prober, whole: Whole) -> tuple[Conclusion, list[Outcome]]:
    """The file's float32 twin is proved, so only the loss of precision is in question."""
    ordinary = [k for k in prober.samples if not prober.recording.samples[k].extreme]
    ends = prober.referees.measure([whole.ends(k, ()) for k in ordinary], "proving in float16")
    wrong = [outcome for outcome in ends if not outcome.good]
    for outcome in (outcome for outcome in wrong if not differs_slightly(prober, outcome, _TIPPED)):
        return Conclusion("inconclusive", f"In float16 the outputs stray. {outcome.problem}"), ends
    tipped = f"In float16 up to {_TIPPED:.0%} of an output's elements, or 5% of its rows, differ."
    return Conclusion("proved", tipped if wrong else ""), ends
