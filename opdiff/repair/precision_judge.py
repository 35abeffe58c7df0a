"""Stitch a file of reduced precision, run it on every target, and measure its agreement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from msgspec import structs

from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import OnnxRun
from opdiff.jobs.repair import TakeTallies, Tallies
from opdiff.judge import rules
from opdiff.judge.agreement import Agreement, Demands, Score, agreement
from opdiff.probe import screening
from opdiff.probe.prober import Prober
from opdiff.probe.whole import Whole
from opdiff.repair import assembly
from opdiff.repair.assembly import FilePlan
from opdiff.repair.margin import slack_of
from opdiff.repair.proof import Proof
from opdiff.targets import Target

# Of so many of the user's samples, some can be kept from calibration. With fewer, opdiff's
# variations of them are judged too.
ENOUGH_SAMPLES = 8


def _refusal(text: str) -> Agreement:
    return Agreement((Score(text, math.inf),))


@dataclass(frozen=True, eq=False)
class PrecisionJudge:
    """``proof`` is that of the ``float32`` file, and the runs are of that file too.

    ``given`` are on the user's inputs. Agreement is measured over ``runs``, which are those or
    generated ones, and over ``variations``. On the ``guards``, a file must only stay finite.
    It must also agree when those that calibration has ``seen`` are counted too.
    """

    prober: Prober
    proof: Proof
    float32: Whole
    demands: Demands
    tolerance: float
    given: Sequence[OnnxRun]
    runs: Sequence[OnnxRun]
    variations: Sequence[OnnxRun]
    guards: Sequence[OnnxRun]
    seen: Sequence[OnnxRun] = ()

    @classmethod
    def of(
        cls, prober: Prober, proof: Proof, given: int, demands: Demands, tolerance: float = 0
    ) -> Self:
        """The first ``given`` samples are the user's, unless they were generated."""
        whole, recording = proof.whole, prober.recording
        assert whole is not None
        samples = recording.samples
        each = {k: recording.onnx_run(whole.ends(k, ())) for k in prober.samples}
        own = screening.runs_of_answers(prober, whole) or [each[k] for k in range(given)]
        own = list({tuple(run.feeds.values()): run for run in own}.values())
        made = {k: run for k, run in each.items() if k >= given and samples[k].tests_float16}
        judged = [k for k in made if len(own) < ENOUGH_SAMPLES and not samples[k].extreme]
        tolerance = max(tolerance, rules.tolerance_for(prober.options, None))
        return cls(
            prober, proof, whole, demands, tolerance,
            given=() if samples[0].generated else own,
            runs=own, variations=[made[k] for k in judged],
            guards=[run for k, run in made.items() if k not in judged],
        )  # fmt: skip

    def __call__(self, plan: FilePlan) -> Agreement:
        """That on the target where it is worst."""
        whole = assembly.stitch(self.prober, plan, finished=False)
        if isinstance(whole, Failure):
            return _refusal(f"the file could not be made. {whole.message}")
        for target in self.prober.targets:
            before = target.lacking(self.float32.export.uses)
            if lacking := [
                each for each in target.lacking(whole.export.uses) if each not in before
            ]:
                return _refusal(f"{target.runtime} lacks {', '.join(lacking)}")
        found = [self._on(whole, t) for t in (self.prober.target, *self.prober.other_runtimes)]
        return max(found, key=lambda each: (each.loss > 1, not each.values_hold, each.loss))

    def _on(self, whole: Whole, target: Target) -> Agreement:
        slack = slack_of(self.prober, self.proof.ends)
        jobs = [
            TakeTallies(
                structs.replace(run, export=whole.export.objects, target=target),
                self.tolerance,
                slack,
            )
            for run in (*self.seen, *self.runs, *self.variations, *self.guards)
        ]
        results = self.prober.engine.run(jobs, "measuring the agreement")
        if failure := next((found for found in results if isinstance(found, Failure)), None):
            return _refusal(f"{target.runtime} cannot run the file. {failure.message}")
        tallies = [found.outputs for found in results if isinstance(found, Tallies)]
        if broken := [t for own in tallies for t in own.values() if not t.finite]:
            return _refusal(broken[0].problem)
        judged = tallies[: len(jobs) - len(self.guards)]
        found = agreement(judged[len(self.seen) :], self.demands, len(self.runs))
        if not self.seen or found.loss > 1:
            return found
        on_all = agreement(judged, self.demands, len(self.seen) + len(self.runs))
        return on_all if on_all.loss > 1 else found
