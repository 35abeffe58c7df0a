"""Find the droppable samples that alone keep a file from being proved."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opdiff.jobs.synthetic import Miss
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
    problem: str

    @property
    def miss(self) -> Miss:
        return Miss(self.sample.source, self.problem)


def _failed(prober: Prober, op: int | None, outcomes: list[Outcome]) -> list[FailedSample]:
    """An outcome without a trial is that of an export, which fails on every sample."""
    samples = prober.recording.samples
    return [
        FailedSample(samples[o.trial.sample if o.trial else 0], op, o.problem) for o in outcomes
    ]


def _without_fragment(prober: Prober, op: int, choice: Choice) -> list[FailedSample]:
    """Where the op's best candidate fails: one that fails on droppable samples only, if any."""
    each = (
        _failed(
            prober, op, [o for o in a.outcomes if o.bad or o.misshapen or o.status == "unknown"]
        )
        for a in choice.attempts
    )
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
    stuck = [op for op, choice in choices.items() if choice.chosen is None]
    for outcome in unexcused(prober, proof.ends):
        fetches = (op for op, name in outputs.items() if name in outcome.beyond or outcome.failure)
        blamed = next(iter([*stuck, *found.wrong, *(() if found.amplifying else fetches)]), None)
        yield from _failed(prober, blamed, [outcome])
