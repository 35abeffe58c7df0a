"""Grade a candidate's outcomes on an op, and choose among the attempts. All of this is pure."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from opdiff.jobs.synthetic import NOT_TRIED, CasesTried, Miss
from opdiff.judge import rules
from opdiff.probe.prober import Prober
from opdiff.probe.probes import NO_CASES
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Outcome, Trial, largest_error, worst_of
from opdiff.repair.candidates import PLAIN, USERS, Candidate
from opdiff.targets import Target

# On an extreme sample, a difference of this size would be rounding beside ordinary values.
_TINY = 1e-6
# A repair for the sake of precision must lower the error by this factor.
WORTH_A_REPAIR = 2
# A repair for the sake of size must save this many numbers.
BULK_ELEMENTS = 1024


class Grade(IntEnum):
    """How good a fragment is, best first. The last two rule it out."""

    RIGHT = 0
    APPROXIMATE = 1
    BORDERLINE = 2  # It is just over the tolerance, and no referee excuses that.
    WARNED = 3  # paddle2onnx warns of it.
    LATER_OPSET = 4
    OTHER_TIES = 5  # It orders ties, or unsorted results, otherwise than Paddle.
    UNKNOWN = 6
    WRONG = 7


@dataclass(frozen=True, eq=False)
class Attempt:
    """One candidate on one op. ``problem`` says why it is not right on the recorded steps.

    ``cases`` says how it fares on synthetic ones.
    """

    op: int
    candidate: Candidate
    outcomes: Sequence[Outcome]
    grade: Grade
    problem: str
    cases: CasesTried = NOT_TRIED

    @property
    def misses(self) -> list[Miss]:
        """The synthetic cases that it gets wrong, by more than the order of equal values."""
        return [miss for miss in self.cases.misses if miss.kind != "ties"]

    @property
    def usable(self) -> bool:
        return self.grade < Grade.UNKNOWN

    @property
    def inexact(self) -> bool:
        return self.grade in (Grade.APPROXIMATE, Grade.BORDERLINE)

    @functools.cached_property
    def trial(self) -> Trial:
        """One trial of a usable attempt. Its export is the fragment."""
        trial = worst_of(self.outcomes).trial
        assert trial is not None
        return trial

    @property
    def cost(self) -> int:
        return self.trial.export.nodes

    @property
    def stored_elements(self) -> int:
        """Weights are operands of most fragments, so these come on top of them."""
        return self.trial.export.stored_elements

    @property
    def error(self) -> float | None:
        return largest_error(self.outcomes)

    def suits(self, targets: Sequence[Target]) -> bool:
        export = self.trial.export
        return all(target.accepts(export.opset, export.uses) for target in targets)

    def objection(self, target: Target) -> str:
        """Why it is not used for this target."""
        lacking = target.lacking(self.trial.export.uses) if self.usable else []
        return f"{target.runtime} lacks {', '.join(lacking)}." if lacking else self.problem


def choose(
    attempts: Sequence[Attempt],
    targets: Sequence[Target],
    exact: bool = False,
    deployed: Sequence[Target] = (),
) -> Attempt | None:
    """The attempt to use: right, then accepted by the targets, then the user's, then cheap.

    Unless it must be ``exact``, an approximate one counts as right. So does an inexact one whose
    error no other attempt lowers enough. What the ``deployed`` targets accept comes first.
    """
    enough = Grade.RIGHT if exact else Grade.APPROXIMATE
    least = min((a.error or 0 for a in attempts if a.grade <= Grade.BORDERLINE), default=0)
    smallest = min((a.stored_elements for a in attempts if a.usable), default=0)

    def rank(a: Attempt) -> tuple[int, ...]:
        repairs = a.candidate is not PLAIN
        is_as_good = a.inexact and (a.error or 0) < WORTH_A_REPAIR * least
        # One that got no synthetic case has no misses, and is not the better for it.
        right = enough if is_as_good else max(a.grade, enough), a.cases == NOT_TRIED, len(a.misses)
        accepted = not a.suits(targets), a.trial.export.opset
        cheap = (
            a.candidate is not USERS,
            a.stored_elements > smallest + BULK_ELEMENTS,
            repairs,
            a.grade,
            len(a.cases.misses),
            a.cost,
        )
        return not a.suits(deployed), *right, *accepted, *cheap

    return min((attempt for attempt in attempts if attempt.usable), key=rank, default=None)


def only_tiny_values_differ(recording: Recording, outcome: Outcome) -> bool:
    """Whether the sample is an extreme one, and the outcome is off by next to nothing."""
    if outcome.trial is None or not outcome.beyond or outcome.flaw:
        return False
    found = [outcome.differences[name] for name in outcome.beyond]
    is_extreme = recording.samples[outcome.trial.sample].extreme
    return is_extreme and all(d.issue is None and d.absolute <= _TINY for d in found)


def _is_borderline(prober: Prober, outcome: Outcome) -> bool:
    if outcome.trial is None or not outcome.beyond or outcome.flaw:
        return False
    limit = WORTH_A_REPAIR * prober.referees.tolerance(outcome.trial)
    return all(rules.passes(outcome.differences[name], limit) for name in outcome.beyond)


def grade(prober: Prober, op: int, outcomes: Sequence[Outcome]) -> tuple[Grade, str]:
    """The grade that these outcomes earn, and the problem behind it."""
    if not outcomes:
        return Grade.UNKNOWN, NO_CASES
    worst = worst_of(outcomes)
    if worst.status == "unknown":
        return Grade.UNKNOWN, worst.problem
    wrong = [o for o in outcomes if o.bad and not only_tiny_values_differ(prober.recording, o)]
    borderline = [outcome for outcome in wrong if _is_borderline(prober, outcome)]
    wrong = [outcome for outcome in wrong if outcome not in borderline]
    wrong += [outcome for outcome in outcomes if outcome.misshapen]
    if wrong or worst.trial is None:
        return Grade.WRONG, wrong[0].problem
    statuses = {outcome.status for outcome in outcomes}
    if any(outcome.reordered for outcome in outcomes):
        return Grade.OTHER_TIES, "It is not asked to sort, and has another order than Paddle."
    if "cosmetic" in statuses:
        return Grade.OTHER_TIES, "It breaks ties otherwise than Paddle."
    if (opset := worst.trial.export.opset) != prober.recipe.opset:
        return Grade.LATER_OPSET, f"It needs opset {opset}."
    if warnings := worst.trial.converter_warnings(prober.graph.ops[op].name):
        return Grade.WARNED, f"paddle2onnx warns: {warnings[0]}"
    if borderline:
        return Grade.BORDERLINE, borderline[0].problem
    if not worst.good:
        return Grade.APPROXIMATE, worst.problem
    if "rounding" in statuses:
        error = largest_error(outcomes)
        return Grade.APPROXIMATE, f"It rounds otherwise than Paddle, by {error:.1e}."
    return Grade.RIGHT, ""
