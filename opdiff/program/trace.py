"""A record of one Paddle run: which ops ran, on which values. It holds keys, never data."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

ARRAY = "array"


class Ref(NamedTuple):
    """A stored value. A tensor array's items are its length, then its elements."""

    key: str
    dtype: str
    shape: tuple[int, ...]
    items: tuple["Ref", ...] = ()

    def pick(self, item: int | None) -> "Ref":
        return self if item is None else self.items[item]

    def tensors(self) -> tuple["Ref", ...]:
        return self.items if self.dtype == ARRAY else (self,)

    def __str__(self) -> str:
        if self.dtype == ARRAY:
            return f"array of {len(self.items) - 1}"
        return f"{self.dtype}{list(self.shape)}"


class Stop(msgspec.Struct, frozen=True):
    """Where Paddle gave up. ``paddles_fault`` says that the inputs are not the cause."""

    op: int
    message: str
    paddles_fault: bool


class StepNotes(msgspec.Struct, frozen=True, omit_defaults=True):
    random: bool = False
    trips: int | None = None
    data: tuple[tuple[int, list[int]], ...] = ()


# A Ref whose items are given by number, and a step whose leaves are paired with such numbers.
RefRow = tuple[str, str, tuple[int, ...], list[int]]
StepRow = tuple[int, tuple[int, ...], list[tuple[int, int]], list[tuple[int, int]], StepNotes]


class TraceRecord(msgspec.Struct, frozen=True):
    """A trace as it is stored. ``work`` counts the ops that were computed, not found.

    ``blank`` numbers the float values that hold nothing but zeros, NaN and infinities.
    """

    refs: list[RefRow]
    steps: list[StepRow]
    executions: list[tuple[int, int]]
    widened: list[int]
    longest_loop: int
    stopped: Stop | None
    work: int = 0
    blank: list[int] = []


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One execution of an op. ``iteration`` counts the loops around it, outermost first."""

    op: int
    sample: int
    iteration: tuple[int, ...]
    reads: dict[int, Ref]
    writes: dict[int, Ref]
    random: bool = False
    trips: int | None = None
    data: dict[int, list[int]] = field(default_factory=dict)


class Trace:
    """The steps of one sample. ``data`` is kept only for integers that derive from shapes."""

    def __init__(self, record: TraceRecord, sample: int) -> None:
        refs: list[Ref] = []
        for key, dtype, shape, items in record.refs:
            refs.append(Ref(key, dtype, shape, tuple(refs[k] for k in items)))
        self.sample = sample
        self.refs = refs
        self.blank = {refs[k].key for k in record.blank}
        self.steps = [
            Step(
                op, sample, iteration,
                {leaf: refs[k] for leaf, k in reads},
                {leaf: refs[k] for leaf, k in writes},
                notes.random, notes.trips, dict(notes.data),
            )
            for op, iteration, reads, writes, notes in record.steps
        ]  # fmt: skip
        self.executions = dict(record.executions)
        self.widened = record.widened
        self.longest_loop = record.longest_loop
        self.stopped = record.stopped
        self.by_op: dict[int, list[Step]] = defaultdict(list)
        self.first: dict[int, Ref] = {}
        for step in self.steps:
            self.by_op[step.op].append(step)
            for leaf, ref in step.writes.items():
                self.first.setdefault(leaf, ref)

    def step(self, op: int, iteration: tuple[int, ...] = ()) -> Step | None:
        """The op's step in this iteration, or in the enclosing one if it lies further out."""
        for step in self.by_op.get(op, ()):
            if step.iteration == iteration[: len(step.iteration)]:
                return step
        return None
