"""How a job can fail."""

from dataclasses import dataclass
from typing import Literal

# These are facts about an op, and become a culprit's kind.
FaultKind = Literal["unsupported", "export_error", "crash", "invalid_graph", "refused", "timeout"]
FailureKind = Literal[FaultKind, "paddle", "killed", "missing", "store", "input", "internal"]

# Another try may end differently, so these are never stored.
TRANSIENT = frozenset[FailureKind]({"timeout", "killed", "missing", "store", "input", "internal"})
# These also say nothing about the export.
NO_EVIDENCE = frozenset[FailureKind]({"killed", "internal"})
# In a child's answer: a runtime raised an error during the job, which may have gone on without it.
DEVICE_ERROR = "runtime_error"
# In a host's answer: the message of a time-out, whatever a second try then gave.
TIMED_OUT = "timed_out"


@dataclass(frozen=True)
class Failure:
    """The result of a job that did not succeed.

    ``at`` is the op that was running. ``logged`` says that the message is the library's own.
    ``opset`` is the one that a failed export had chosen. Whatever the machine brings about, such as
    a lack of memory, has the kind ``killed``.
    """

    kind: FailureKind
    message: str
    signal: str | None = None
    at: int | None = None
    logged: bool = False
    opset: int | None = None

    @property
    def is_undecided(self) -> bool:
        """Whether the same job might yet succeed."""
        return self.kind in NO_EVIDENCE or self.kind == "timeout"


class FailedError(Exception):
    """Ends a job in a child with a Failure as its result.

    Without a message, the first error that the library printed is taken.
    """

    def __init__(self, kind: FailureKind, message: str = "") -> None:
        super().__init__(message)
        self.failure = Failure(kind, message)
