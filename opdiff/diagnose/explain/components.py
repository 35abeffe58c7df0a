"""Name the part of the toolchain that brought each fault in."""

from collections.abc import Mapping
from dataclasses import replace

from opdiff.diagnose.explain.changes import cures, groups, switches
from opdiff.diagnose.findings import Finding, Findings, retry
from opdiff.judge.shapes import contradicted
from opdiff.probe.prober import Prober
from opdiff.probe.probes import baked
from opdiff.report.schema import Component, Culprit
from opdiff.targets import REFERENCE


def name_components(
    prober: Prober, findings: Findings, culprits: Mapping[int, Culprit], *, in_file: bool
) -> None:
    """``in_file`` says that the culprits lie in a user's file, whose recipe cannot be changed."""
    for group in groups(culprits):
        component = _component(prober, findings[group[0]], in_file)
        for op in group:
            culprits[op].component = component


def _component(prober: Prober, finding: Finding, in_file: bool) -> Component | None:
    if finding.kind == "shape":
        return "paddle_shape"
    if finding.flaw and finding.flaw != "wrong_distribution":
        return "converter"
    outcome, trial = finding.outcome, finding.trial
    changes = [
        change
        for change in switches(prober.recipe, prober.target)
        if not in_file or change.recipe == prober.recipe
        if trial or change.target == prober.target
    ]
    if curing := cures(prober, finding, changes):
        # The runtime's optimiser believes declarations, so a false one is the deeper cause.
        steps = prober.recording.steps(finding.op)
        misdeclared = any(contradicted(prober.graph, step.reads | step.writes) for step in steps)
        believed = misdeclared and curing[0].component == "runtime_optimizer"
        return "paddle_shape" if believed else curing[0].component
    if outcome and trial and trial.expect:
        refused = outcome.failure is not None and outcome.failure.kind != "invalid_graph"
        elsewhere = replace(trial, target=REFERENCE)
        if outcome.status in ("runtime", "approximation") or (
            refused and prober.assess_one(elsewhere, "asking onnx.reference").good
        ):
            return "provider"
    if prober.no_converter:
        return None  # Only a fresh export tells the converter's fault from the file's.
    if in_file and retry(prober, [baked(prober.graph, finding.op)])[0].kind != finding.kind:
        return "onnx_file"
    return "converter"
