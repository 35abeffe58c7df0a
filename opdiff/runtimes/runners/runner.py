"""What opdiff needs of a runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from opdiff.jobs.failure import FailedError, FailureKind
from opdiff.messages import exhaustion, tidy
from opdiff.runtimes.onnx.graphs import Feed
from opdiff.targets import Target


class Runner(Protocol):
    """One loaded graph. ``providers`` names what runs it, as the report will.

    Loading and running raise what `refusal` makes, and nothing else.
    """

    providers: list[str]

    def __init__(self, content: bytes, folder: Path, target: Target) -> None:
        """Load a serialised model, whose external data lies in folder."""

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Feed]) -> list[Any]:
        """The named outputs. Feeds that the graph has no input for are ignored."""


class RuntimeErrors:
    """How many errors the runtimes of this process have raised."""

    count = 0


def refusal(error: Exception, kind: FailureKind = "refused") -> FailedError:
    """A runtime's error as a job's failure."""
    RuntimeErrors.count += 1
    return FailedError("killed" if exhaustion(str(error)) else kind, tidy(str(error)))
