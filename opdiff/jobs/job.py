"""What all jobs have in common."""

import functools
import json
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import msgspec

from opdiff.jobs.builds import build, target_key
from opdiff.jobs.failure import Failure
from opdiff.jobs.own_build import own_build
from opdiff.program.model import Json
from opdiff.store.keys import digest
from opdiff.store.store import Store
from opdiff.targets import Target

R = TypeVar("R")
W = TypeVar("W")

Counted = Literal["export", "probe"]


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a job gives. Stores keep it under its fields' names."""


def _key_part(part: Any) -> object:
    """What stands in a job's key for a target, a part with a key of its own, or another object."""
    if isinstance(part, Target):
        return target_key(part)
    if hasattr(part, "key"):
        return part.key
    is_struct = isinstance(part, msgspec.Struct)
    return msgspec.structs.asdict(part) if is_struct else msgspec.to_builtins(part)


# The jobs of this group share children, since each child must import that library first.
WITH_ONNX_IR = "onnx-ir"
_KEY_ENCODER = json.JSONEncoder(default=_key_part, sort_keys=True, check_circular=False)


class Job(msgspec.Struct, Generic[R], frozen=True, kw_only=True, eq=False, dict=True):
    """A request for work, whose small result is stored under a key made from its content.

    ``ops`` are the ops that it is about. ``time_limit`` replaces the user's time-out for an
    optional experiment, whose time-out is then stored as its result. A ``repetition`` is never
    stored, and a ``fresh`` job gets a new child. None of these is part of the content.

    The key covers a kind's other fields but the ``UNKEYED``, and the builds of its ``LIBRARIES``.
    Raise a kind's ``REVISION`` when the same job could give another result, or when the fields of
    its result change. Its older records are then never looked up.
    """

    KIND: ClassVar[str]
    REVISION: ClassVar[int] = 1
    UNKEYED: ClassVar[tuple[str, ...]] = ()
    LIBRARIES: ClassVar[tuple[str, ...]] = ()
    OWN_CODE: ClassVar[bool] = False  # Whether the key covers opdiff's own source too.
    RESULT: ClassVar[type]
    AREA: ClassVar[Literal["records", "private"] | None] = "records"
    STORES_FAILURES: ClassVar[bool] = True
    COUNTED_AS: ClassVar[Counted | None] = None
    # A child takes the jobs of one group only. Jobs that may corrupt or end it get their own.
    GROUP: ClassVar[str] = ""

    ops: tuple[int, ...] = ()
    time_limit: float | None = None
    repetition: int | None = None
    fresh: bool = False

    def key_parts(self) -> tuple[Any, ...]:
        """All that the result depends on."""
        left_out = (*Job.__struct_fields__, *self.UNKEYED)
        fields = [getattr(self, name) for name in self.__struct_fields__ if name not in left_out]
        return *fields, *map(build, self.LIBRARIES), *([own_build()] if self.OWN_CODE else ())

    @functools.cached_property
    def key(self) -> str:
        parts = self.KIND, self.REVISION, self.key_parts()
        name = digest(_KEY_ENCODER.encode(parts).encode())
        return name if self.repetition is None else f"{name}.{self.repetition}"

    @property
    def area(self) -> Literal["records", "private"] | None:
        """Where the result is stored, if it is."""
        return self.AREA if self.repetition is None else None

    @property
    def values(self) -> tuple[str, ...]:
        """The tensors that it reads from the store."""
        return ()

    @property
    def objects(self) -> tuple[str, ...]:
        """The files that it reads from the store."""
        return ()

    @property
    def whole(self) -> bool:
        """Whether it is about the whole model, and so may take longer."""
        return False

    @property
    def portable(self) -> bool:
        """Whether another machine can run it, given its values and objects."""
        return False

    @property
    def gpu(self) -> bool:
        return False

    def read(self, record: Json) -> R | Failure:
        """The typed form of a record. Raises msgspec.ValidationError."""
        if "failure" in record:
            return self.interpret(msgspec.convert(record["failure"], Failure))
        result: R = msgspec.convert(record, self.RESULT)
        return result

    def with_output(self, record: Json, output: str) -> Json:
        """Add to a new record whatever only the libraries' printed output tells."""
        return record

    def interpret(self, failure: Failure) -> Failure:
        """Give a failure the kind that it has for this sort of job."""
        return failure

    @classmethod
    def performed_by(
        cls, function: Callable[[W, Self], R]
    ) -> tuple[type["Job[Any]"], Callable[[W, Any], Any]]:
        """Pair this kind of job with the function that performs it, so that mypy checks both."""
        return cls, function


class LocalJob(Job[R], frozen=True):
    """A job in pure Python, which needs no child."""

    def compute(self, store: Store) -> R:
        raise NotImplementedError


def to_record(result: object) -> Json:
    """The form in which a result, or a Failure, travels and is stored."""
    record: Json = msgspec.to_builtins(result)
    return {"failure": record} if isinstance(result, Failure) else record
