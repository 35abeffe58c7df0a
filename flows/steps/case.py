"""The state of one check, and the nouns that its steps share."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from opdiff.flows.engine import Engine
from opdiff.judge.measure import Difference
from opdiff.options import Options
from opdiff.program.cut import Cut, Port
from opdiff.program.graph import Graph
from opdiff.program.inputs import Sample
from opdiff.program.locate import ModelFiles
from opdiff.program.model import WHILE, Json
from opdiff.program.trace import Ref, Step, Trace
from opdiff.report.schema import Notice
from opdiff.runtimes.failure import Failure
from opdiff.store.keys import digest
from opdiff.tasks.export import Export, Settings
from opdiff.tasks.infer_onnx import Runtime


@dataclass(frozen=True)
class Model:
    """A loaded model. ``program`` names its PIR text in the store."""

    files: ModelFiles
    graph: Graph
    program: str
    weights_file: Path | None
    weights: dict[str, Json]
    weights_digest: str | None
    labels: list[tuple[str, str, int, int]]

    @property
    def digest(self) -> str:
        return digest(self.program.encode(), (self.weights_digest or "").encode())


@dataclass(frozen=True, eq=False)
class Subject:
    """Something to try: an export, or part of one, that should compute what these ops did.

    ``op`` is the op whose tolerance applies, or None for a whole model or a tap.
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
    runtime: Runtime
    carve: bool = False
    loose: tuple[str, ...] = ()
    trips: int | None = None
    cut: Cut | None = None


Status = Literal[
    "passed", "rounding", "approximation", "cosmetic", "runtime", "mismatch", "failed", "unknown"
]
GOOD = ("passed", "rounding")
EXCUSABLE = ("approximation", "cosmetic")
BAD = ("runtime", "mismatch", "failed")


@dataclass
class Outcome:
    """How a subject fared. Where its export failed, there is no subject.

    ``runtime`` means that the export is right and ONNX Runtime is not; ``unknown``, that a passing
    failure or a limit kept it from being compared.
    """

    status: Status
    subject: Subject | None = None
    failure: Failure | None = None
    differences: dict[str, Difference] = field(default_factory=dict)
    beyond: list[str] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    trips: int | None = None
    note: str = ""

    @property
    def good(self) -> bool:
        return self.status in GOOD

    @property
    def misshapen(self) -> bool:
        return any(d.issue in ("shape", "dtype") for d in self.differences.values())


@dataclass
class Finding:
    """What is known of one op. ``outcome`` is its first bad one, or else its first.

    ``causes`` are the ops inside a block whose excusable differences show in this op's results.
    """

    op: int
    status: Literal[
        "passed",
        "warning",
        "culprit",
        "holds_culprit",
        "beside_culprit",
        "unchecked",
        "not_executed",
    ]
    outcome: Outcome | None = None
    error: float | None = None
    kind: str = ""
    message: str = ""
    note: str = ""
    subgraph: list[int] = field(default_factory=list)
    baked: bool = False
    causes: list[int] = field(default_factory=list)

    @property
    def misshapen(self) -> bool:
        return self.outcome is not None and self.outcome.misshapen

    @property
    def only_values_differ(self) -> bool:
        return self.kind == "mismatch" and not self.misshapen


@dataclass
class Case:
    engine: Engine
    options: Options
    model: Model
    probes: dict[int, Cut]
    settings: Settings
    runtime: Runtime
    samples: list[Sample] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    findings: dict[int, Finding] = field(default_factory=dict)
    accumulated: dict[int, Difference] = field(default_factory=dict)
    tapped: list[int] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    providers: set[str] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @functools.cached_property
    def has_loops(self) -> bool:
        return any(op.name == WHILE for op in self.graph.ops)

    def with_status(self, status: str) -> list[int]:
        return sorted(op for op, finding in self.findings.items() if finding.status == status)

    def steps(self, op: int) -> list[Step]:
        return [step for trace in self.traces for step in trace.by_op.get(op, ())]

    def random_ops(self) -> set[int]:
        return {step.op for trace in self.traces for step in trace.steps if step.random}

    def warn(self, op: int, kind: str, message: str) -> None:
        name, occurrence = self.graph.ops[op].name, self.graph.ops[op].occurrence
        self.warnings.append(
            Notice(id=op, op=name, occurrence=occurrence, kind=kind, message=message)
        )

    def sources(
        self, ops: Sequence[int], sample: int, iteration: tuple[int, ...]
    ) -> dict[int, Ref]:
        """Paddle's values of all that these ops read from elsewhere, by home leaf."""
        graph, members, found = self.graph, set(ops), dict[int, Ref]()
        for op in ops:
            step = self.traces[sample].step(op, iteration)
            for leaf, ref in step.reads.items() if step else ():
                if graph.sources[op].get(leaf) not in members:
                    found.setdefault(graph.home(leaf), ref)
        return found

    def piece(
        self, ops: Sequence[int], outputs: Iterable[Port], sample: int, iteration: tuple[int, ...]
    ) -> Json:
        return {
            "program": self.model.program,
            "ops": list(ops),
            "sources": list(self.sources(ops, sample, iteration).items()),
            "outputs": {port.name: (port.leaf, port.item) for port in outputs},
        }

    def piece_of(self, subject: Subject) -> Json:
        return self.piece(subject.ops, subject.outputs, subject.sample, subject.iteration)

    def loop_bound(self, subject: Subject) -> int | None:
        """A power of two well above Paddle's longest loop, for a subject that holds a loop."""
        if not self.has_loops or not any(self.graph.ops[op].blocks for op in subject.ops):
            return None
        return 1 << (2 * self.traces[subject.sample].longest_loop + 64).bit_length()

    def trial(self, subject: Subject) -> Json:
        return {
            "export": subject.export.objects,
            "feeds": {name: ref.key for name, ref in subject.feeds.items()},
            "expect": {name: ref.key for name, ref in subject.expect.items()},
            "loose": subject.loose,
            "carve": subject.carve,
            "whole": subject.op is None,
            "bound": self.loop_bound(subject),
            "trips": subject.trips is not None and subject.runtime.provider != "reference",
            "runtime": subject.runtime.json,
        }
