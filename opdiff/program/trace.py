"""A record of one Paddle run: which ops ran, on which values. It holds keys, never data."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opdiff.program.model import Json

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


def as_ref(raw: Any) -> Ref:
    """Rebuild a Ref that went through JSON."""
    return Ref(raw[0], raw[1], tuple(raw[2]), tuple(map(as_ref, raw[3])))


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

    def __init__(self, record: Json, sample: int) -> None:
        refs: list[Ref] = []
        for key, dtype, shape, items in record["refs"]:
            refs.append(Ref(key, dtype, tuple(shape), tuple(refs[k] for k in items)))
        self.sample = sample
        self.refs = refs
        self.steps = [
            Step(
                op, sample, tuple(iteration),
                {leaf: refs[k] for leaf, k in reads},
                {leaf: refs[k] for leaf, k in writes},
                extra.get("random", False), extra.get("trips"), dict(extra.get("data", ())),
            )
            for op, iteration, reads, writes, extra in record["steps"]
        ]  # fmt: skip
        self.executions: dict[int, int] = dict(record["executions"])
        self.widened: list[int] = record["widened"]
        self.longest_loop: int = record["longest_loop"]
        self.stopped: Json | None = record["stopped"]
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
