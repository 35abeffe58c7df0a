"""The ledger of a check: what is known of each op so far, and which rule said so."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Concatenate, ParamSpec, TypeVar

from opdiff.jobs.failure import NO_EVIDENCE
from opdiff.judge.measure import Difference
from opdiff.probe.prober import Prober
from opdiff.probe.probes import NO_CASES, Probe
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Flaw, Outcome, Trial, largest_error, worst_of
from opdiff.program.graph import Graph
from opdiff.report.schema import CulpritKind, FindingStatus, Notice, WarningKind

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    """What is known of one op. ``outcome`` is its first bad one, or else its first.

    A culprit has a ``kind``, and an op with a warning has an ``excuse``. ``causes`` are the ops
    inside a block whose excusable differences show in this op's results. ``misdeclared`` says that
    its result breaks its declared type, and ``rule`` names the rule that last revised it.
    """

    op: int
    status: FindingStatus
    outcome: Outcome | None = None
    error: float | None = None
    kind: CulpritKind | None = None
    excuse: WarningKind | None = None
    message: str = ""
    note: str = ""
    subgraph: tuple[int, ...] = ()
    baked: bool = False
    paired: bool = False
    causes: tuple[int, ...] = ()
    misdeclared: bool = False
    rule: str = ""

    @property
    def trial(self) -> Trial | None:
        return self.outcome.trial if self.outcome else None

    @property
    def misshapen(self) -> bool:
        return self.outcome is not None and self.outcome.misshapen

    @property
    def flaw(self) -> Flaw | None:
        return self.outcome.flaw if self.outcome else None

    def converter_warnings(self, op_name: str) -> list[str]:
        return self.trial.converter_warnings(op_name) if self.trial else []

    @property
    def only_values_differ(self) -> bool:
        return self.kind == "mismatch" and not self.misshapen


def kind_of(outcome: Outcome) -> CulpritKind:
    """The kind of culprit that a bad outcome makes."""
    match outcome.failure and outcome.failure.kind:
        case "unsupported" | "export_error" | "invalid_graph" | "refused" | "timeout" as kind:
            return kind
        case None:
            return "mismatch"
        case other:
            assert other not in NO_EVIDENCE
            return "crash"


def summarise(recording: Recording, op: int, outcomes: Sequence[Outcome]) -> Finding:
    """One finding from all of an op's steps. The first of the worst outcomes speaks for it."""
    if not outcomes:
        return Finding(op, "unchecked", note=NO_CASES)
    outcome = worst_of(outcomes)
    passed = Finding(op, "passed", outcome, largest_error(outcomes), note=outcome.note)
    if outcome.flaw:
        passed = replace(passed, note="")
    if outcome.bad:
        return replace(passed, status="culprit", kind=kind_of(outcome), message=outcome.problem)
    if outcome.status == "unknown":
        return replace(passed, status="unchecked", note=outcome.problem)
    if outcome.status == "cosmetic" or outcome.status == "approximation":
        return replace(passed, status="warning", excuse=outcome.status, message=outcome.problem)
    if not recording.steps(op):
        return replace(passed, status="not_executed")
    if outcome.trial and outcome.trial.loose:
        untested = "It is random, and only shape and dtype were compared."
        return replace(passed, note=next((o.note for o in outcomes if o.note), untested))
    if any(o.status == "rounding" for o in outcomes):
        return replace(passed, note="Beyond the tolerance, but as close to float64 as Paddle is.")
    return passed


def retry(prober: Prober, probes: Sequence[Probe]) -> list[Finding]:
    """What these probes show, without recording it."""
    tried = zip(probes, prober.try_probes(probes), strict=True)
    return [summarise(prober.recording, probe.op, outcomes) for probe, outcomes in tried]


class Findings:
    """The only mutable thing in a check.

    ``accumulated`` holds each op's difference in the whole model, and ``tapped`` the ops that a
    search has looked at. Any of the ``doubts`` keeps the verdict from being a match.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.accumulated: dict[int, Difference] = {}
        self.tapped: list[int] = []
        self.warnings: list[Notice] = []
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.current_rule = ""
        self._by_op: dict[int, Finding] = {}

    def __contains__(self, op: int) -> bool:
        return op in self._by_op

    def __getitem__(self, op: int) -> Finding:
        return self._by_op[op]

    def all(self) -> dict[int, Finding]:
        return dict(sorted(self._by_op.items()))

    def record(self, finding: Finding) -> None:
        self._by_op[finding.op] = replace(finding, rule=self.current_rule)

    def having(self, status: FindingStatus) -> list[int]:
        return sorted(op for op, finding in self._by_op.items() if finding.status == status)

    def has(self, op: int, status: FindingStatus) -> bool:
        return op in self and self[op].status == status

    def is_refused(self, op: int) -> bool:
        """Whether an op is a culprit that does not export."""
        return self.has(op, "culprit") and self[op].outcome is not None and self[op].trial is None

    def holds_culprit(self, op: int) -> bool:
        return any(self.has(inner, "culprit") for inner in self.graph.inside(op))

    def warn(self, op: int, kind: WarningKind, message: str) -> None:
        name, occurrence = self.graph.ops[op].name, self.graph.ops[op].occurrence
        notice = Notice(id=op, op=name, occurrence=occurrence, kind=kind, message=message)
        self.warnings.append(notice)

    def warned(self, kind: WarningKind) -> set[int]:
        return {warning.id for warning in self.warnings if warning.kind == kind}

    def revoke_excuse(self, op: int, reason: str) -> None:
        """Make a culprit of an op with a warning, or of those inside it that cause its warning."""
        for cause in self[op].causes or [op]:
            kind: CulpritKind = "shape" if self[cause].misdeclared else "mismatch"
            note = f"It would be excused, but {reason}"
            if self[cause].message:
                note = note.removesuffix(self[cause].message).strip()
            self.record(replace(self[cause], status="culprit", kind=kind, excuse=None, note=note))
            parent = self.graph.ops[cause].parent
            while parent is not None and parent >= op:
                if parent in self:
                    self.record(replace(self[parent], status="holds_culprit"))
                parent = self.graph.ops[parent].parent


def rule(
    function: Callable[Concatenate[Prober, Findings, P], T],
) -> Callable[Concatenate[Prober, Findings, P], T]:
    """Mark a function that revises findings, so that each of them names it."""

    @functools.wraps(function)
    def apply(prober: Prober, findings: Findings, /, *args: P.args, **kwargs: P.kwargs) -> T:
        outer, findings.current_rule = findings.current_rule, function.__name__.lstrip("_")
        try:
            return function(prober, findings, *args, **kwargs)
        finally:
            findings.current_rule = outer

    return apply
