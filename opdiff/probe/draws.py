"""Judge the export of a random op by its distribution."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import get_args

from msgspec import structs

from opdiff.engine.engine import Engine
from opdiff.jobs.draws import CompareDraws, DrawsCompared, Filling
from opdiff.jobs.failure import Failure
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Outcome, Trial

# A kernel may loop for ever on an operand that makes no sense.
_TIME_LIMIT_S = 60


def _size(trial: Trial) -> int:
    return sum(math.prod(ref.shape) for ref in (*trial.feeds.values(), *trial.expect.values()))


def _by_export(recording: Recording, outcomes: Mapping[Trial, Outcome]) -> Iterable[list[Trial]]:
    """For each export of a random op, its trials that passed. A block is left to its contents."""
    graph, found = recording.graph, defaultdict(list)
    for trial, outcome in outcomes.items():
        if trial.op is None or not trial.loose or graph.ops[trial.op].blocks:
            continue
        tensors = all(graph.types[p.leaf].is_portable for p in (*trial.inputs, *trial.outputs))
        filled = any(math.prod(ref.shape) for ref in trial.expect.values())
        if tensors and filled and (outcome.good or outcome.excusable):
            found[trial.op, trial.ops, trial.export.objects, trial.target].append(trial)
    return found.values()


def _jobs(
    recording: Recording, trials: list[Trial], tolerance: float
) -> Iterator[tuple[Trial, CompareDraws]]:
    """The first step, the last, and made-up operands at one of middle size.

    Recorded operands may show nothing: the draw may be nearly certain, or all choices be equal.
    """
    graph = recording.graph

    def job(trial: Trial) -> CompareDraws:
        runs = recording.onnx_run(trial), recording.paddle_run(trial)
        return CompareDraws(*runs, tolerance, ops=trial.about)

    yield trials[0], job(trials[0])
    if trials[-1].feeds != trials[0].feeds:
        yield trials[-1], job(trials[-1])
    middle = sorted(trials, key=_size)[len(trials) // 2]
    plain = job(middle)
    for name, leaf, _ in middle.inputs:
        fixed = graph.is_constant(leaf) or graph.definer.get(leaf) in graph.from_shapes
        read = name in middle.feeds and graph.home(leaf) in plain.paddle.sources
        if read and not fixed and "float" in graph.types[leaf].dtype:
            for filling in get_args(Filling):
                made_up = name, graph.home(leaf), filling
                yield middle, structs.replace(plain, made_up=made_up, time_limit=_TIME_LIMIT_S)


def _judged(outcome: Outcome, job: CompareDraws, result: DrawsCompared | Failure) -> Outcome:
    if isinstance(result, Failure):
        # Made-up operands may be invalid, and Paddle may then fail in any way.
        counts = result.kind == "refused" if job.made_up else result.kind != "paddle"
        return Outcome.of_failure(result, outcome.trial) if counts else outcome
    if result.difference:
        where = " on made-up operands" if job.made_up else ""
        note = (
            f"Its random numbers have another distribution than Paddle's: {result.draws:,} draws"
            f"{where} differ in {result.difference}."
        )
        return replace(outcome, status="mismatch", flaw="wrong_distribution", note=note)
    outcome = replace(outcome, draws=outcome.draws + result.draws)
    if result.draws and not result.certain:
        return replace(outcome, note="It is random, and its draws have Paddle's distribution.")
    return outcome


def judge_draws(
    engine: Engine,
    recording: Recording,
    outcomes: Mapping[Trial, Outcome],
    tolerance: Callable[[Trial], float],
) -> dict[Trial, Outcome]:
    """New outcomes for some trials of random ops, which so far only have the right shape."""
    asked = [
        pair
        for trials in _by_export(recording, outcomes)
        for pair in _jobs(recording, trials, tolerance(trials[0]))
    ]
    results = engine.run([job for _, job in asked], "comparing random draws")
    judged: dict[Trial, Outcome] = {}
    for (trial, job), result in zip(asked, results, strict=True):
        so_far = judged.get(trial, outcomes[trial])
        if not so_far.bad:
            judged[trial] = _judged(so_far, job, result)
    return judged
