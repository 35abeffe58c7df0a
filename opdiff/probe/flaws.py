"""Find flaws, which make an export wrong even where it gives Paddle's results.

An export may ignore one of its operands, or be built from uninitialised memory.
"""

from collections.abc import Sequence
from dataclasses import replace

from opdiff.jobs.export import FILLERS
from opdiff.jobs.infer_onnx import Alter
from opdiff.jobs.infer_paddle import Differences
from opdiff.probe.prober import Prober, all_pass
from opdiff.probe.probes import Probe
from opdiff.probe.trial import Outcome
from opdiff.program.narrow import has_doubles

_UNINITIALISED = "paddle2onnx builds it from uninitialised memory, so any export may be wrong."
_FILLS = (0, 1, -1, 2)
# A kernel may loop for ever on an operand that makes no sense.
_TIME_LIMIT_S = 5


def try_with_flaws(
    prober: Prober, probes: Sequence[Probe], strict: bool = False
) -> list[list[Outcome]]:
    """Like `Prober.try_probes`, but a flawed export has the one outcome that shows its flaw."""
    tried = prober.try_probes(probes)
    flaws = find_flaws(prober, probes, tried, strict)
    return [[flaw] if flaw else outcomes for flaw, outcomes in zip(flaws, tried, strict=True)]


def find_flaws(
    prober: Prober,
    probes: Sequence[Probe],
    tried: Sequence[Sequence[Outcome]],
    strict: bool = False,
) -> list[Outcome | None]:
    """For each probe with these outcomes, a bad outcome that has a ``flaw``, or None.

    With ``strict``, an export from uninitialised memory is flawed even if no outcome shows harm.
    """
    telling = [_telling(prober, probe, found) for probe, found in zip(probes, tried, strict=True)]
    # The one filler exposes most reads. A second is for those that it happens to suit.
    doubtful = [
        k
        for k, outcome in enumerate(telling)
        if outcome and (outcome.bad or has_doubles(prober.graph.ops[probes[k].op].raw))
    ]
    refilled = prober.try_probes([_refilled(prober, probes[k]) for k in doubtful])
    flaws = [outcome and _ignored_operand(prober, outcome) for outcome in telling]
    for k, again in zip(doubtful, refilled, strict=True):
        flaws[k] = flaws[k] or _uninitialised(tried[k], again, strict)
    return flaws


def _telling(prober: Prober, probe: Probe, outcomes: Sequence[Outcome]) -> Outcome | None:
    ran = [outcome for outcome in outcomes if outcome.trial and outcome.trial.expect]
    invalid = any(outcome.failure and outcome.failure.kind == "invalid_graph" for outcome in ran)
    if prober.graph.ops[probe.op].blocks or invalid or not ran:
        return None
    return max(ran, key=lambda outcome: outcome.bad)


def _refilled(prober: Prober, probe: Probe) -> Probe:
    return replace(probe, recipe=replace(probe.recipe or prober.recipe, filler=FILLERS[1]))


def _uninitialised(
    first: Sequence[Outcome], again: Sequence[Outcome], strict: bool
) -> Outcome | None:
    for one, other in zip(first, again, strict=True):
        if one.trial and other.trial and one.trial.export.objects != other.trial.export.objects:
            for outcome in (outcome for outcome in (one, other) if outcome.bad):
                return replace(outcome, flaw="uninitialised_memory", note=_UNINITIALISED)
            if strict:
                return replace(
                    one, status="mismatch", flaw="uninitialised_memory", note=_UNINITIALISED
                )
    return None


def _ignored_operand(prober: Prober, outcome: Outcome) -> Outcome | None:
    """Paddle's result depends on an operand if some other value of it gives another result."""
    trial, graph, recording = outcome.trial, prober.graph, prober.recording
    if trial is None or trial.loose or trial.op is None:
        return None
    for port in trial.inputs:
        unread = port.name in trial.export.unread and port.item is None
        if not unread or graph.is_static_size(port.leaf):
            continue
        runs = recording.onnx_run(trial), recording.paddle_run(trial)
        jobs = [
            Alter(
                *runs, against_onnx=False, fills=((graph.home(port.leaf), fill),),
                ops=(trial.op,), time_limit=_TIME_LIMIT_S,
            )
            for fill in _FILLS
        ]  # fmt: skip
        limit = prober.referees.tolerance(trial)
        results = prober.engine.run(jobs, "varying an operand in Paddle")
        if any(isinstance(r, Differences) and not all_pass(r, limit) for r in results):
            reads = graph.reads[trial.op]
            which = f"operand {reads.index(port.leaf)}" if port.leaf in reads else "an operand"
            note = f"No node of the export reads {which}, on which Paddle's result depends."
            return Outcome("mismatch", trial, flaw="ignored_operand", note=note)
    return None
