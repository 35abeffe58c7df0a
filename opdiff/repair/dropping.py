"""Find the samples that keep a file from being proved, and that may become its limits instead."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from opdiff.jobs.synthetic import TIES, Miss
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.program.inputs import Sample
from opdiff.repair.proof import Proof, unexcused
from opdiff.repair.search import Choice


@dataclass(frozen=True)
class FailedSample:
    """A sample, and the op at which it fails. Without one, right ops amplify rounding on it."""

    sample: Sample
    op: int | None
    miss: Miss

    @property
    def can_be_dropped(self) -> bool:
        """Equal values that only opdiff's own samples have are no reason to write no file."""
        return self.sample.droppable or (self.miss.kind == "ties" and bool(self.sample.variant))


def _failed(prober: Prober, op: int | None, outcome: Outcome) -> FailedSample:
    """An outcome without a trial is that of an export, which fails on every sample."""
    sample = prober.recording.samples[outcome.trial.sample if outcome.trial else 0]
    if outcome.failure:
        problem = (
            f"{(outcome.trial or prober).target.runtime} stops with an error: {outcome.problem}"
        )
        return FailedSample(sample, op, Miss(sample.source, problem, "stops"))
    return FailedSample(sample, op, Miss(sample.source, outcome.problem))


def invalid_samples(prober: Prober, choices: Mapping[int, Choice]) -> Iterator[FailedSample]:
    """The doubtful samples at which the best candidate of an op that has none stops with an error.

    Paddle accepts some invalid shapes without an error, such as an image smaller than a kernel.
    """
    stuck = {op: choice.attempts for op, choice in choices.items() if choice.chosen is None}
    for op, attempts in stuck.items():
        failing = ([_failed(prober, op, o) for o in a.outcomes if o.bad] for a in attempts)
        # `failed_samples` finds those that are droppable.
        others = ([f for f in own if not f.sample.droppable] for own in failing if own)
        refused = (
            own for own in others if all(f.miss.kind == "stops" and f.sample.doubtful for f in own)
        )
        yield from min(refused, key=len, default=[])


def _without_fragment(prober: Prober, op: int, choice: Choice) -> list[FailedSample]:
    """Where the op's best candidate fails: one that fails on droppable samples only, if any."""

    def fails(outcome: Outcome) -> bool:
        return outcome.bad or outcome.misshapen or outcome.status == "unknown"

    each = ([_failed(prober, op, o) for o in a.outcomes if fails(o)] for a in choice.attempts)
    return min(
        filter(None, each),
        key=lambda own: (not all(f.sample.droppable for f in own), len(own)),
        default=[],
    )


def failed_samples(
    prober: Prober, choices: Mapping[int, Choice], proof: Proof | None
) -> Iterator[FailedSample]:
    """Where the file's outputs differ or, if none was stitched, where an op has no fragment."""
    if proof is None:
        for op in (op for op, choice in choices.items() if choice.chosen is None):
            yield from _without_fragment(prober, op, choices[op])
        return
    found, outputs = proof.conclusion, proof.whole.outputs if proof.whole else {}
    # With a file, an op has no fragment only if its order of equal values reaches the outputs.
    tied = [op for op, choice in choices.items() if choice.chosen is None]
    for outcome in unexcused(prober, proof.ends):
        fetches = (op for op, name in outputs.items() if name in outcome.beyond or outcome.failure)
        last = (source for op in fetches for source in prober.graph.producers[op])
        blamed = next(iter([*tied, *found.wrong, *(() if found.amplifying else last)]), None)
        failed = _failed(prober, blamed, outcome)
        if tied and not outcome.failure:
            failed = replace(failed, miss=Miss(failed.sample.source, TIES, "ties"))
        elif blamed is not None and blamed not in found.wrong:
            problem = f"It gives an output, and the cause may lie before it. {failed.miss.problem}"
            failed = replace(failed, miss=Miss(failed.sample.source, problem, failed.miss.kind))
        yield failed
