"""The jobs that complete a signature, and that try an export on its synthetic cases."""

from typing import Any, Literal

import msgspec

from opdiff.jobs.job import Job, LocalJob, Result
from opdiff.store.store import Store
from opdiff.synthetic.details import Detail
from opdiff.synthetic.signature import OpSignature, Role, SmallIntegers
from opdiff.targets import Target

MissKind = Literal["results", "stops", "ties"]
TIES = "Of exactly equal values, it picks another than Paddle does."


class Roles(Result, frozen=True):
    roles: dict[str, Role]


class FindRoles(LocalJob[Roles], frozen=True):
    """As a job, it spares a run of Paddle where the store has records but no values."""

    KIND, RESULT, OWN_CODE = "find roles", Roles, True

    integers: SmallIntegers

    @property
    def values(self) -> tuple[str, ...]:
        operands = self.integers.sizes | self.integers.others
        return tuple(key for keys in operands.values() for key in keys)

    def compute(self, store: Store) -> Roles:
        return Roles(self.integers.roles(lambda key: store.get_value(key)[0]))


class Miss(msgspec.Struct, frozen=True):
    """A case, in words, on which an export does not give Paddle's results.

    It gives other ``results``, or the runtime ``stops``, or it only picks another of several equal
    values. With ``empty``, some operand has no elements.
    """

    case: str
    problem: str
    kind: MissKind = "results"
    empty: bool = False

    def __str__(self) -> str:
        return f"On {self.case}: {self.problem}"


class CasesTried(Result, frozen=True):
    """``passed`` and ``misses`` leave out the cases on which Paddle itself has no clear result."""

    passed: int
    misses: tuple[Miss, ...] = ()

    @property
    def distinct(self) -> list[Miss]:
        """The first miss of each kind, so that a mild one hides no other. The worst comes first."""
        first = {(m.kind == "ties", m.empty, m.kind): m for m in reversed(self.misses)}
        return [first[kind] for kind in sorted(first)]


NOT_TRIED = CasesTried(0)


class TryCases(Job[CasesTried], frozen=True):
    """Run Paddle and an export on each case. No tensor is stored.

    Before each run the child reports a number: an even one for Paddle, and the next for the
    export. ``deaths`` are those at which earlier tries died, each with the message. The order of a
    top-k's results does not count along the axis that is ``unordered``.
    """

    KIND, RESULT, COUNTED_AS, GROUP = "try cases", CasesTried, "probe", "synthetic"
    UNKEYED, LIBRARIES, OWN_CODE = ("signature",), ("paddle",), True

    signature: OpSignature
    export: str
    target: Target
    tolerance: float
    deaths: tuple[tuple[int, str], ...] = ()
    details: tuple[Detail, ...] = ()
    unordered: int | None = None

    def key_parts(self) -> tuple[Any, ...]:
        return *super().key_parts(), msgspec.to_builtins(self.signature)

    @property
    def values(self) -> tuple[str, ...]:
        return self.signature.stored

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.export,)

    @property
    def portable(self) -> bool:
        return self.gpu

    @property
    def gpu(self) -> bool:
        return self.target.gpu
