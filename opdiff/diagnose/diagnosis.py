"""All that a check found, and the verdict that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass

from opdiff.diagnose.findings import Finding
from opdiff.diagnose.first_pass import FirstPass
from opdiff.diagnose.request import Request
from opdiff.jobs.export import Export
from opdiff.jobs.failure import NO_EVIDENCE, Failure
from opdiff.jobs.load import Upgrade
from opdiff.judge.measure import Difference
from opdiff.probe.recording import Recording
from opdiff.probe.whole import Whole
from opdiff.report import schema
from opdiff.report.text import count


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The ledger as the last rule left it. ``whole`` may be a stand-in without the culprits."""

    request: Request
    first: FirstPass
    whole: Whole | None
    findings: Mapping[int, Finding]
    culprits: list[schema.Culprit]
    accumulated: Mapping[int, Difference]
    tapped: tuple[int, ...]
    warnings: tuple[schema.Notice, ...]
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    confirmation: schema.Confirmation | None
    search: schema.Search | None
    unstable: list[schema.Instability]

    @property
    def recording(self) -> Recording:
        return self.first.prober.recording

    @property
    def export_failure(self) -> Failure | None:
        return self.first.export if isinstance(self.first.export, Failure) else None

    @property
    def upgrade(self) -> Upgrade | None:
        """What sets the export that was checked apart from paddle2onnx's of the user's files."""
        return None if self.request.onnx else self.recording.model.upgrade

    def having(self, status: schema.FindingStatus) -> list[int]:
        return [op for op, finding in self.findings.items() if finding.status == status]

    def exports(self) -> dict[str, Export]:
        """The model's export, and that of each probed op."""
        trials = {op: finding.trial for op, finding in self.findings.items()}
        found = {f"op_{op}": t.export for op, t in trials.items() if t and not t.carve}
        return found | ({"model": self.whole.export} if self.whole else {})

    def fault(self) -> tuple[schema.Verdict, str] | None:
        """The verdict and its summary, if anything is known to be wrong."""
        number, failure = len(self.culprits), self.export_failure
        named = count(number, "culprit") if number else "no cause was found"
        if self.upgrade and (refusal := self.upgrade.refusal):
            return "export_failure", f"paddle2onnx cannot translate the legacy program. {refusal}"
        if failure and (number or failure.kind not in NO_EVIDENCE):
            return "export_failure", f"The model does not export: {named}."
        if any(outcome.status == "failed" for outcome in self.first.ends):
            runtime = self.first.prober.target.runtime
            return "runtime_failure", f"{runtime} cannot run the export: {named}."
        if number:
            return "mismatch", f"The export disagrees with Paddle: {named}."
        if self.confirmation and self.confirmation.outputs_agree is False:
            return "mismatch", "The outputs differ, and no cause was found."
        return None

    def all_doubts(self) -> list[str]:
        """The rules' doubts and, where no fault was found, whatever else stood in the way."""
        if self.fault():
            return list(self.doubts)
        unknown = [o.problem for o in self.first.ends if o.status == "unknown"]
        doubts = [*self.doubts, *(f"The whole model could not be checked. {t}" for t in unknown)]
        if self.upgrade:
            doubts.append(
                "paddle2onnx translates the legacy program without the upgrade, into another one "
                "than was checked. Give its file with --onnx."
            )
        failure = self.export_failure
        return doubts + ([f"The export did not finish. {failure.message}"] if failure else [])

    def verdict(self) -> tuple[schema.Verdict, str]:
        if self.first.export is None:
            return "inconclusive", "paddle2onnx's export was not checked."
        if fault := self.fault():
            return fault
        ends = self.first.ends
        undecided = self.confirmation is not None and self.confirmation.outputs_agree is None
        compared = any(outcome.differences for outcome in ends)
        if self.having("unchecked") or self.all_doubts() or undecided or not compared:
            return "inconclusive", "No fault was found, but not everything could be checked."
        right = "The export is right" + " at the sizes tried" * bool(self.recording.unvaried_axes())
        if later := sum(warning.kind == "synthetic" for warning in self.warnings):
            ops = f"{count(later, 'op')} can be wrong on others"
            return "match", f"The export is right on these inputs, but {ops}."
        if any(outcome.bad for outcome in ends):
            return "match", f"{right}; its outputs differ only as the warnings explain."
        return "match", f"{right}."
