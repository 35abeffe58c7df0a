"""The report of a sweep. docs/reports.md describes the fields."""

from typing import Any, Literal

from opdiff.report.deployment import only_tables
from opdiff.report.facts import reasons, without_converter
from opdiff.report.groups import grouped, without_numbers
from opdiff.report.record import Document, Record
from opdiff.report.schema import EXIT_CODES, Counts, FixStatus, Report, Rerun, Verdict
from opdiff.report.text import count

SWEEP = "sweep.json"
MODEL_FILE = "model.onnx"
LAST_FINISHED = "last-finished.json"
OWN_FILES = (SWEEP, LAST_FINISHED, "report.html", "junit.xml", "metrics.json", "opdiff.log")
# The op of a fault that no op accounts for.
NO_OP = "(model)"
RUNNING = "It is still running, or was killed."


class Fault(Record):
    """A culprit as it is known from run to run. ``accepted`` is the config's reason."""

    model: str
    op: str
    kind: str
    layer: str = ""
    attributes: dict[str, Any] = {}
    id: int | None = None
    message: str = ""
    accepted: str | None = None


def equal_faults(faults: list[Fault]) -> list[list[Fault]]:
    return grouped(
        faults, lambda f: (f.model, f.op, f.kind, f.accepted, without_numbers(f.message))
    )


class OpChanges(Record):
    """One op type across the zoo, so that one converter bug reads as one line."""

    op: str
    kind: str
    new: int = 0
    fixed: int = 0
    unchanged: int = 0
    models: list[str] = []


class Changes(Record):
    """``first`` says that there was no earlier run to compare with."""

    first: bool = False
    new: list[Fault] = []
    fixed: list[Fault] = []
    unchanged: list[Fault] = []
    by_op: list[OpChanges] = []

    @property
    def tally(self) -> str:
        return f"{len(self.new)} new, {len(self.fixed)} fixed, {len(self.unchanged)} unchanged"


class ModelResult(Record):
    name: str
    verdict: Verdict | Literal["error"]
    summary: str
    counts: Counts = Counts()
    faults: list[Fault] = []
    reruns: list[Rerun] = []
    timeouts: list[str] = []
    providers_used: list[str] = []
    fix: FixStatus | None = None
    not_run_on: list[str] = []
    no_converter: str = ""

    @property
    def failing(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.accepted is None]

    @property
    def why(self) -> str:
        """Why work was redone, or why the model could not be read."""
        return self.summary if self.verdict == "error" else reasons(self.reruns)

    @property
    def plain_export(self) -> str:
        """After a fix, the verdict on paddle2onnx's export, unless that was not checked."""
        is_known = self.fix and (self.conclusive or self.counts.checked)
        return f"paddle2onnx alone: {self.verdict.replace('_', ' ')}" if is_known else ""

    @property
    def conclusive(self) -> bool:
        """Whether a fault that this result lacks can be called fixed."""
        return self.verdict not in ("error", "inconclusive")


class RemoteInfo(Record):
    """``weights`` and ``values`` say what the ``files`` that this sweep pushed hold."""

    url: str
    fetched: int
    pushed: int
    failed: bool = False
    required: bool = False
    files: int = 0
    weights: bool = False
    values: bool = False


class Sweep(Document):
    """What `opdiff sweep` found; also the content of sweep.json.

    ``unfinished`` says why it did not get to the end, and ``pending`` are the models left.
    """

    name: str
    models: list[ModelResult]
    counts: Counts
    changes: Changes
    remote: RemoteInfo | None = None
    warnings: list[str] = []
    unfinished: str | None = None
    pending: list[str] = []

    @property
    def without_converter(self) -> list[str]:
        """A line for each reason why models were converted without paddle2onnx."""
        found = {model.no_converter for model in self.models if model.no_converter}
        return list(map(without_converter, sorted(found)))

    @property
    def sharing(self) -> str:
        """What this sweep pushed, and where to."""
        if (remote := self.remote) is None:
            return "Nothing was pushed, as there is no remote."
        if not remote.pushed:
            return f"No measurements or files were pushed to {remote.url}."
        held = "model weights" if remote.weights else "no model weights"
        held += ", inputs and activations" if remote.values else ""
        what = f"{count(remote.pushed, 'measurement')} and {count(remote.files, 'file')}"
        return f"Pushed {what} to {remote.url}. They hold {held}."

    @property
    def exit_code(self) -> int:
        """1 for a fault that is not accepted; else 2 for an unreadable model, 3 for doubt."""
        verdicts = {model.fix or model.verdict for model in self.models}
        if any(model.failing for model in self.models):
            return 1
        unshared = self.remote is not None and self.remote.failed and self.remote.required
        doubt = "inconclusive" in verdicts or self.unfinished or unshared
        return 2 if "error" in verdicts else 3 if doubt else 0


def summarise(name: str, report: Report) -> ModelResult:
    faults = [
        Fault(
            model=name, op=c.op, kind=c.kind, layer=c.layer, attributes=c.attributes, id=c.id,
            message=c.message,
        )
        for c in report.culprits
    ]  # fmt: skip
    unexplained = report.proof is not None and report.proof.outputs_agree is False
    if report.verdict not in EXIT_CODES and (unexplained or not faults):
        message = report.proof.message if report.proof else report.summary
        faults.append(Fault(model=name, op=NO_OP, kind=report.verdict, message=message))
    fix = report.fix
    for fault in faults if fix and fix.status == "proved" else ():
        fault.accepted = f"It is mended in {MODEL_FILE}."
    if fix and fix.status == "unmendable":
        faults.append(Fault(model=name, op=NO_OP, kind=fix.status, message=fix.message))
    return ModelResult(
        name=name, verdict=report.verdict, summary=report.summary, counts=report.counts,
        faults=faults, reruns=report.reruns,
        timeouts=report.timeouts, providers_used=report.runtime.providers_used,
        fix=fix.status if fix else None, not_run_on=only_tables(fix) if fix else [],
        no_converter=fix.no_converter if fix else "",
    )  # fmt: skip


def total(models: list[ModelResult]) -> Counts:
    sums = {name: sum(getattr(m.counts, name) for m in models) for name in Counts.model_fields}
    return Counts(**sums)
