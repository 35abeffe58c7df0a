"""Try the exports of probes on synthetic cases."""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec import structs

from opdiff.jobs.failure import Failure
from opdiff.jobs.synthetic import NOT_TRIED, CasesTried, FindRoles, TryCases
from opdiff.judge.rules import WHOLE_FACTOR
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe
from opdiff.probe.trial import Outcome
from opdiff.synthetic.families import family, width
from opdiff.synthetic.signature import Role, SmallIntegers, signature_of

# Of an op's steps, this many are enough to see which sizes belong together.
_STEPS = 24
# A process may die on this many of a signature's cases. After that, it has none.
_DEATHS = 8
_TIME_LIMIT_S = 20


def _find_roles(prober: Prober, integers: SmallIntegers) -> dict[str, Role]:
    found = prober.engine.one(FindRoles(integers), "reading sizes")
    assert not isinstance(found, Failure)
    return found.roles


def _job(prober: Prober, probe: Probe, outcomes: Sequence[Outcome]) -> TryCases | None:
    """None for an op that has nothing to vary, or whose operands are no plain tensors."""
    graph, recording = prober.graph, prober.recording
    trials = [o.trial for o in outcomes if o.trial and o.trial.expect and not o.trial.any_rank]
    if not trials or trials[0].loose or graph.ops[probe.op].blocks or not (alone := trials[0].cut):
        return None
    if probe.op in graph.constant_ops or not alone.inputs or trials[0].export.objects[1:]:
        return None
    if not all(graph.types[port.leaf].is_portable for port in (*alone.inputs, *alone.outputs)):
        return None
    steps = [
        (trial.sample, trial.case.operands)
        for trial in trials[:: math.ceil(len(trials) / _STEPS)]
        if trial.case and trial.case.cut.text == alone.text
        if all(graph.types[p.leaf].admits(*trial.feeds[p.name][1:3]) for p in alone.inputs)
    ]
    # Paddle's results are clearest where nothing is empty.
    steps.sort(key=lambda step: sum(math.prod(ref.shape) or math.inf for ref in step[1].values()))
    if not steps:
        return None
    axes = {
        name: list(zip(*(recording.samples[k].arrays[name].shape for k, _ in steps), strict=True))
        for name in recording.content_inputs
    }
    # Where no weights read a batch, it may well be empty, as one of crops is.
    content_axes = {
        axis
        for name, own in axes.items()
        for axis in (own if name in recording.inputs_with_weights else own[1:])
    }
    batches = {axis for own in axes.values() for axis in own[:1]} - content_axes
    signature = signature_of(
        graph, alone, [operands for _, operands in steps],
        fixed={*probe.known, *(port.leaf for port in alone.weights)}, ranges=recording.ranges,
        content_axes=content_axes, batches=batches,
        find_roles=functools.partial(_find_roles, prober),
    )  # fmt: skip
    if all(operand.kind in ("stored", "weights") for operand in signature.operands):
        return None
    tolerance = WHOLE_FACTOR * prober.referees.tolerance(trials[0])
    export = trials[0].export.objects[0]
    target = prober.target.for_part(each.name for each in signature.operands if each.kind != "data")
    # If the samples show another order, the proof shows whether that reaches an output.
    reordered = any(outcome.reordered for outcome in outcomes)
    return TryCases(
        signature, export, target, tolerance, details=recording.details.get(probe.op, ()),
        unordered=graph.ops[probe.op].attributes["axis"] if reordered else None,
        ops=(probe.op,), time_limit=_TIME_LIMIT_S,
    )  # fmt: skip


def _run(prober: Prober, pending: dict[int, TryCases]) -> dict[int, CasesTried]:
    """Run each job again, without the case, for as long as its process dies of one."""
    found = dict.fromkeys(pending, NOT_TRIED)
    while pending:
        jobs, pending = pending, {}
        results = prober.engine.run(list(jobs.values()), "trying synthetic cases")
        for (number, job), result in zip(jobs.items(), results, strict=True):
            if not isinstance(result, Failure):
                found[number] = result
            elif result.at is not None and len(job.deaths) < _DEATHS:
                # Only a crash of the export counts against it. Else the case is left out.
                at = result.at if result.kind == "crash" else result.at // 2 * 2
                death = at, f"{prober.target.runtime} crashes. {result.message}"
                pending[number] = structs.replace(job, deaths=(*job.deaths, death))
    return found


def try_synthetic(
    prober: Prober, tried: Sequence[tuple[Probe, Sequence[Outcome]]]
) -> list[CasesTried]:
    """How each probe's export fares on synthetic cases. Its recorded outcomes stand beside it.

    Of a family whose exports are alike, the narrowest is tried first. If it passes, so do the rest.
    """
    jobs = {k: job for k, each in enumerate(tried) if (job := _job(prober, *each))}
    families = defaultdict[Hashable, list[int]](list)
    for number, job in jobs.items():
        export = next(o.trial.export for o in tried[number][1] if o.trial)
        alike = family(job.signature), job.details, job.unordered, export.uses, export.nodes
        families[alike].append(number)
    groups = {min(own, key=lambda k: width(jobs[k].signature)): own for own in families.values()}
    found = _run(prober, {first: jobs[first] for first in groups})
    for first, own in groups.items():
        if found[first].passed and not found[first].misses:
            found |= dict.fromkeys(own, found[first])
    found |= _run(prober, {k: job for k, job in jobs.items() if k not in found})
    return [found.get(number, NOT_TRIED) for number in range(len(tried))]
