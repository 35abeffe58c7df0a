"""The summary of a proved file in report.json. docs/reports.md describes the fields."""

from opdiff.report.record import Record


class Tensor(Record):
    """An input or output as the file declares it. A dynamic axis is its name, or None."""

    name: str
    dtype: str
    shape: list[int | str | None] | None


class Latency(Record):
    """The fastest of some ``runs``, or the ``failure`` that kept a model from being timed."""

    milliseconds: float | None = None
    runs: int = 0
    failure: str | None = None


class Cost(Record):
    """What one form of the model takes to store and to run."""

    runtime: str
    bytes: int
    nodes: int | None = None
    latency: Latency


class FileSummary(Record):
    """All three are timed on the first sample, whose arrays have the ``timed_shapes``."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    timed_shapes: dict[str, list[int]]
    file: Cost
    plain_export: Cost | None = None
    paddle: Cost
