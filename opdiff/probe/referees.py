"""Measure trials and judge them, calling a referee only where the one before cannot tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opdiff.engine.engine import Engine
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import Measure, Measured, Referee, Refereed
from opdiff.judge import rules
from opdiff.judge.measure import Difference
from opdiff.options import Options
from opdiff.probe.draws import judge_draws
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Outcome, Trial
from opdiff.targets import REFERENCE

_NO_FLOAT64 = "Paddle has no float64 kernel for it, so rounding could not be ruled out."
# Negligible elements are looked for where the absolute difference is within this many tolerances,
# and the error is as large as that of an element which one side flushes to zero.
_TINY, _FLUSHED = 25, 1e-3


@dataclass(frozen=True)
class Referees:
    """The tolerance, Paddle in float64, ONNX's reference, and a look past negligible elements."""

    engine: Engine
    recording: Recording
    options: Options

    def tolerance(self, trial: Trial) -> float:
        name = None if trial.op is None else self.recording.graph.ops[trial.op].name
        return rules.tolerance_for(self.options, name)

    def start(self, trials: Sequence[Trial], label: str) -> Callable[[], list[Outcome]]:
        """Start measuring, and return a function that waits and judges."""
        # Where Paddle's values are put in at every output, nothing is left to run.
        live = [trial for trial in trials if trial.expect or not trial.carve]
        wait = self.engine.start(list(map(self._measurement, live)), label)

        def finish() -> list[Outcome]:
            outcomes = {trial: Outcome("passed", trial) for trial in trials}
            outcomes |= {t: self._read(t, found) for t, found in zip(live, wait(), strict=True)}
            refereed = self._ask_float64(outcomes)
            self._ask_reference(outcomes, refereed)
            self._excuse_negligible(outcomes)
            outcomes |= judge_draws(self.engine, self.recording, outcomes, self.tolerance)
            return [self._check_trips(trial, outcomes[trial]) for trial in trials]

        return finish

    def measure(self, trials: Sequence[Trial], label: str) -> list[Outcome]:
        """Judge by the tolerance alone."""
        results = self.engine.run(list(map(self._measurement, trials)), label)
        return list(map(self._read, trials, results))

    def is_rounding_nearby(self, outcome: Outcome) -> bool:
        """Whether Paddle is about as inexact on slightly moved inputs. That takes many runs."""
        trial = outcome.trial
        if not trial or outcome.status != "mismatch":
            return False
        if not all(outcome.differences[name].issue is None for name in outcome.beyond):
            return False
        result = self.engine.one(self._referee(trial, nearby=True), "asking float64")
        return isinstance(result, Refereed) and not self._beyond_rounding(trial, outcome, result)

    def _beyond_rounding(self, trial: Trial, outcome: Outcome, found: Refereed) -> tuple[str, ...]:
        limit, differences = self.tolerance(trial), outcome.differences
        return tuple(
            name
            for name in outcome.beyond
            if not rules.is_rounding(differences[name], found.rulings[name], limit, found.operands)
        )

    def _measurement(self, trial: Trial) -> Measure:
        return Measure(self.recording.onnx_run(trial), ops=trial.about)

    def _referee(self, trial: Trial, nearby: bool = False) -> Referee:
        runs = self.recording.onnx_run(trial), self.recording.paddle_run(trial)
        return Referee(*runs, nearby=nearby, reuse=not self.engine.redo, ops=trial.about)

    def _read(self, trial: Trial, result: Measured | Failure) -> Outcome:
        if isinstance(result, Failure):
            return Outcome.of_failure(result, trial)
        # An array's length is read by opdiff's own helper op, whose rank is beside the point.
        lengths = {port.name for port in trial.outputs if port.item == 0}
        found = {k: d for k, d in result.differences.items() if not (d.cosmetic and k in lengths)}
        found |= self._sized_by_draws(trial, found)
        limit = self.tolerance(trial)
        beyond = tuple(name for name, d in found.items() if not rules.passes(d, limit))
        outcome = Outcome("passed", trial, None, found, beyond, tuple(result.nodes), result.trips)
        outcome = replace(outcome, meanings=result.meanings, maps=result.maps)
        if not beyond:
            return outcome
        cosmetic = trial.op is not None and all(rules.is_cosmetic(found[k], limit) for k in beyond)
        return replace(outcome, status="cosmetic" if cosmetic else "mismatch")

    def _sized_by_draws(self, trial: Trial, found: dict[str, Difference]) -> dict[str, Difference]:
        """What follows from a draw may have another size on each dynamic axis. That is no issue."""
        graph, excused = self.recording.graph, {}
        if trial.op is not None and not graph.ops[trial.op].blocks:
            return {}
        for port in (p for p in trial.outputs if p.name in trial.loose and p.name in found):
            d, declared = found[port.name], graph.types[port.leaf].shape
            sizes = zip(d.shape, d.got_shape, declared, strict=False)
            fits = len(d.shape) == len(d.got_shape) and all(a == b or n < 0 for a, b, n in sizes)
            if fits and d.dtype == d.got_dtype:
                excused[port.name] = replace(d, issue=None)
        return excused

    def _ask_float64(self, outcomes: dict[Trial, Outcome]) -> dict[Trial, Refereed]:
        """Excuse rounding, and give what the referee found."""
        refereed = {}
        asked = [
            trial
            for trial, outcome in outcomes.items()
            if outcome.status == "mismatch"
            if all(outcome.differences[name].issue is None for name in outcome.beyond)
        ]
        jobs = list(map(self._referee, asked))
        for trial, result in zip(asked, self.engine.run(jobs, "asking float64"), strict=True):
            outcome = outcomes[trial]
            if isinstance(result, Refereed):
                refereed[trial] = result
            if isinstance(result, Failure) and result.is_undecided:
                outcomes[trial] = replace(outcome, status="unknown", failure=result)
            elif isinstance(result, Failure) or not result.float64:
                outcomes[trial] = replace(outcome, note=_NO_FLOAT64)
            else:
                beyond = self._beyond_rounding(trial, outcome, result)
                status = outcome.status if beyond else "rounding"
                outcomes[trial] = replace(outcome, status=status, beyond=beyond)
        return refereed

    def _ask_reference(
        self, outcomes: dict[Trial, Outcome], refereed: dict[Trial, Refereed]
    ) -> None:
        """Where onnx.reference gets Paddle's result, the export is right and the target differs."""
        asked = [t for t, o in outcomes.items() if o.status == "mismatch" and t.op is not None]
        jobs = [self._measurement(replace(t, target=REFERENCE)) for t in asked]
        for trial, result in zip(
            asked, self.engine.run(jobs, "asking onnx.reference"), strict=True
        ):
            outcome, limit = outcomes[trial], self.tolerance(trial)
            referee = refereed.get(trial) or Refereed({}, 0.0, False)
            own = {name: ruling.paddle for name, ruling in referee.rulings.items()}
            tiny = all(
                rules.is_tiny(outcome.differences[name], limit, referee.operands)
                for name in outcome.beyond
            )
            if isinstance(result, Failure):
                if result.is_undecided and tiny:
                    outcomes[trial] = replace(outcome, status="unknown", failure=result)
            elif all(
                rules.passes(
                    result.differences[k], max(limit, rules.ROUNDING_FACTOR * own.get(k, 0))
                )
                for k in outcome.beyond
            ):
                outcomes[trial] = replace(outcome, status="approximation" if tiny else "runtime")

    def _excuse_negligible(self, outcomes: dict[Trial, Outcome]) -> None:
        """Measure again without the elements that are too small to matter by themselves.

        A later op may yet magnify them, so an op is only excused, as an approximation is.
        """
        asked = [
            trial
            for trial, outcome in outcomes.items()
            if outcome.status == "mismatch" and not trial.floored
            if all(
                rules.is_tiny(outcome.differences[name], _TINY * self.tolerance(trial), 0)
                for name in outcome.beyond
            )
            if any(outcome.differences[name].error > _FLUSHED for name in outcome.beyond)
        ]
        again = [replace(trial, floored=True) for trial in asked]
        for trial, now in zip(
            asked, self.start(again, "measuring again")() if again else (), strict=True
        ):
            if now.good and trial.op is None:
                outcomes[trial] = replace(now, trial=trial)
            elif now.good:
                outcomes[trial] = replace(outcomes[trial], status="approximation", negligible=True)

    def _check_trips(self, trial: Trial, outcome: Outcome) -> Outcome:
        """A loop that only opdiff's bound stopped is wrong, whatever it has computed by then."""
        stopped = outcome.trips is not None and outcome.trips == self.recording.loop_bound(trial)
        return replace(outcome, status="mismatch") if stopped else outcome
