"""A trial, and how it turned out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from opdiff.jobs.export import Export
from opdiff.jobs.failure import NO_EVIDENCE, Failure
from opdiff.judge import rules
from opdiff.judge.meaning import Meaning, sentence
from opdiff.judge.measure import NEGLIGIBLE, Difference
from opdiff.probe.cases import OpCase
from opdiff.program.cut import Cut, Port
from opdiff.program.draws import DrawPort
from opdiff.program.trace import Ref
from opdiff.targets import Target


@dataclass(frozen=True, eq=False)
class Trial:
    """One run of an export, or of part of one, that should compute what these ops did in Paddle.

    ``op`` is the op whose tolerance applies, or None for a whole model or a tap. ``trips`` is
    Paddle's count for a loop. The trial of a probe has a ``case``. The ``watched`` ports are
    expected beside the outputs.
    """

    op: int | None
    ops: tuple[int, ...]
    sample: int
    iteration: tuple[int, ...]
    export: Export
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    feeds: dict[str, Ref]
    expect: dict[str, Ref]
    target: Target
    carve: bool = False
    loose: tuple[str, ...] = ()
    trips: int | None = None
    case: OpCase | None = None
    floored: bool = False
    any_rank: bool = False
    watched: tuple[DrawPort, ...] = ()

    @property
    def cut(self) -> Cut | None:
        return self.case.cut if self.case else None

    @property
    def unreported(self) -> tuple[str, ...]:
        """What is expected, but says nothing of the values of an output."""
        return (*self.loose, *(port.name for port in self.watched))

    @property
    def about(self) -> tuple[int, ...]:
        return () if self.op is None else (self.op,)

    def converter_warnings(self, op_name: str) -> list[str]:
        warnings = self.export.warnings
        return [text for name, text in warnings if name.rstrip("_") == op_name.rstrip("_")]


Flaw = Literal["uninitialised_memory", "ignored_operand", "wrong_distribution"]
OutcomeStatus = Literal[
    "passed", "rounding", "approximation", "cosmetic", "runtime", "mismatch", "failed", "unknown"
]


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a trial fared. Where the export failed, there is no trial.

    ``runtime`` means that the export is right and the target is not; ``unknown``, that a transient
    failure or a limit kept it from being compared. ``beyond`` are the outputs that nothing excused.
    A ``flaw`` makes an export wrong whatever it gave in this trial, and ``note`` then describes it.
    ``draws`` counts those of a random op that were found to have Paddle's distribution.
    """

    status: OutcomeStatus
    trial: Trial | None = None
    failure: Failure | None = None
    differences: dict[str, Difference] = field(default_factory=dict)
    beyond: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    trips: int | None = None
    note: str = ""
    flaw: Flaw | None = None
    negligible: bool = False
    draws: int = 0
    meanings: dict[str, Meaning] = field(default_factory=dict)
    maps: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_failure(cls, failure: Failure, trial: Trial | None = None) -> "Outcome":
        return cls("unknown" if failure.kind in NO_EVIDENCE else "failed", trial, failure)

    @property
    def good(self) -> bool:
        return self.status in ("passed", "rounding")

    @property
    def excusable(self) -> bool:
        return self.status in ("approximation", "cosmetic")

    @property
    def reordered(self) -> bool:
        return any(difference.reordered for difference in self.differences.values())

    @property
    def bad(self) -> bool:
        return self.status in ("runtime", "mismatch", "failed")

    @property
    def unsupported(self) -> bool:
        return self.failure is not None and self.failure.kind == "unsupported"

    @property
    def misshapen(self) -> bool:
        return any(d.issue in ("shape", "dtype") for d in self.differences.values())

    @property
    def worst(self) -> str | None:
        """The output that differs most, of those that nothing excused."""
        found = rules.worst(self.differences[name] for name in self.beyond)
        return next((name for name in self.beyond if self.differences[name] is found), None)

    def describe(self, name: str) -> str:
        """Of boxes and labels, how many differ says more than by how much."""
        found = self.meanings.get(name)
        if found and found.kind in ("boxes", "labels") and (found.share or found.moved):
            return sentence(found)
        return rules.describe(self.differences[name])

    @property
    def problem(self) -> str:
        """One sentence on what went wrong."""
        if self.flaw or self.failure:
            return self.failure.message if self.failure and not self.flaw else self.note
        if self.negligible:
            return f"Only elements below {NEGLIGIBLE:.0e} differ."
        parts, trial = [], self.trial
        if trial and any(port.item == 0 and port.name in self.beyond for port in trial.outputs):
            parts.append("the tensor array ends up with another length than in Paddle")
        elif self.worst:
            names = list(self.differences)
            which = f"in result {names.index(self.worst) + 1} of {len(names)}, " * (len(names) > 1)
            parts.append(which + self.describe(self.worst))
        if trial and self.trips not in (None, trial.trips):
            parts.append(f"the loop makes {trial.trips} trips in Paddle, {self.trips} in ONNX")
        text = "; ".join(parts)
        return f"{text[:1].upper()}{text[1:]}." if text else ""


def worst_of(outcomes: Sequence[Outcome]) -> Outcome:
    """The first of the worst outcomes, which speaks for them all."""
    return max(outcomes, key=lambda o: (o.bad, o.status == "unknown", o.excusable))


def largest_error(outcomes: Sequence[Outcome]) -> float | None:
    """None where no values were compared."""
    errors = (
        difference.error
        for outcome in outcomes
        for name, difference in outcome.differences.items()
        if outcome.trial and name not in outcome.trial.loose
        if difference.issue != "shape" or difference.cosmetic
    )
    return max(errors, default=None)
