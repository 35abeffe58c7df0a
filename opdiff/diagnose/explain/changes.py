"""Rerun a culprit with one thing changed."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opdiff.diagnose.findings import Finding, retry, summarise
from opdiff.jobs.export import Recipe
from opdiff.probe.exports import export_whole
from opdiff.probe.flaws import try_with_flaws
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe, baked
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.report.schema import Component, Culprit
from opdiff.targets import CPU, Target

_MAIN_OPSETS = (11, 13, 17)


@dataclass(frozen=True)
class Change:
    """One thing done otherwise. If it cures a fault, ``component`` brought that fault in."""

    text: str
    recipe: Recipe
    target: Target
    component: Component = "converter"


def switches(recipe: Recipe, target: Target) -> Iterator[Change]:
    """Each optional part of the toolchain, turned off."""
    if recipe.fp16:
        yield Change("Export in float32.", replace(recipe, fp16=False), target, "float16")
    if recipe.optimizer != "none":
        text = f"Export without {recipe.optimizer}."
        yield Change(text, replace(recipe, optimizer="none"), target, "optimizer")
    if not target.always_rewrites:
        text = "Run with ONNX Runtime's graph_optimization_level at ORT_DISABLE_ALL."
        yield Change(text, recipe, replace(target, rewrite_graph=False), "runtime_optimizer")
    if target.tf32:
        yield Change("Run with use_tf32 off.", recipe, replace(target, tf32=False), "provider")
    if target.provider != "cpu":
        yield Change("Run on ONNX Runtime's CPU provider.", recipe, CPU, "provider")


def groups(culprits: Mapping[int, Culprit]) -> list[list[int]]:
    """Culprits of one type, attributes and kind are one fault, and are looked into once."""
    found = defaultdict(list)
    for op, culprit in culprits.items():
        found[culprit.op, repr(culprit.attributes), culprit.kind].append(op)
    return list(found.values())


def probe_of(recording: Recording, finding: Finding) -> Probe:
    """The probe that shows the finding's fault, at the step where it first showed."""
    probe = baked(recording.graph, finding.op) if finding.baked else Probe(finding.op)
    if finding.subgraph:
        *others, last = sorted(finding.subgraph)
        if finding.kind == "shape":
            probe = Probe(last, tuple(others), declared="everything")
        else:
            probe = Probe(last, tuple(others), "weights")
    elif finding.paired:
        probe = replace(probe, paired=True)
    trial = finding.trial
    step = recording.traces[trial.sample].step(probe.op, trial.iteration) if trial else None
    return replace(probe, only=step or next(iter(recording.steps(probe.op)), None))


def cures(prober: Prober, finding: Finding, changes: Sequence[Change]) -> list[Change]:
    """The changes under which the culprit passes, and whose export has no flaw."""
    probe, trial = probe_of(prober.recording, finding), finding.trial
    if trial is None or not trial.carve:
        return _cure_probe(prober, probe, changes)
    # An export of the whole model is dear. Where a cut shows the fault, it stands in for one.
    of_converter = [change for change in changes if change.component == "converter"]
    cut_shows_it = bool(of_converter) and retry(prober, [probe])[0].status == "culprit"
    curing = _cure_probe(prober, probe, of_converter) if cut_shows_it else []
    for change in changes:
        worth_an_export = change.recipe.narrowed or change.recipe.opset in _MAIN_OPSETS
        if change in of_converter and (cut_shows_it or not worth_an_export):
            continue
        again = replace(trial, target=change.target)
        if change.recipe != prober.recipe:
            if not isinstance(whole := export_whole(prober, change.recipe), Whole):
                continue
            *others, last = sorted(finding.subgraph or [finding.op])
            again = whole.alone(trial.sample, last, others)
        if again.expect and prober.assess_one(again, "changing one thing").good:
            curing.append(change)
    return curing


def _cure_probe(prober: Prober, probe: Probe, changes: Sequence[Change]) -> list[Change]:
    probes = {
        change: replace(probe, recipe=change.recipe, target=change.target) for change in changes
    }

    def passing(
        tried: Sequence[Change], attempt: Callable[..., list[list[Outcome]]]
    ) -> list[Change]:
        found = attempt([probes[change] for change in tried])
        return [
            change
            for change, outcomes in zip(tried, found, strict=True)
            if (now := summarise(prober.recording, probe.op, outcomes)).trial
            if now.status in ("passed", "not_executed")
            if change.recipe.opset in (now.trial.export.opset, prober.recipe.opset)
        ]

    return passing(passing(changes, prober.try_probes), functools.partial(try_with_flaws, prober))
