"""Rerun each culprit with one thing changed, to name the component at fault and find a remedy."""

import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opdiff.flows.steps import blame, context, probes, unexportable
from opdiff.flows.steps.assess import REFERENCE, assess
from opdiff.flows.steps.case import Case, Finding
from opdiff.flows.steps.probes import Plan
from opdiff.flows.steps.whole import Whole, removable, stand_in, start_export
from opdiff.limits import MAX_REMEDY_EXPORTS
from opdiff.options import OPSETS
from opdiff.program.narrow import has_doubles, narrow
from opdiff.report.schema import Culprit, Remedy
from opdiff.runtimes.builds import cpu_device
from opdiff.tasks.export import Settings
from opdiff.tasks.infer_onnx import Runtime

_TO_FLOAT16 = (
    "import paddle2onnx.paddle2onnx_cpp2py_export as c; "
    'c.convert_to_fp16("model.onnx", "model_fp16.onnx", False)'
)


@dataclass(frozen=True)
class Change:
    """One thing done otherwise. If it cures a fault, ``component`` brought that fault in."""

    text: str
    settings: Settings
    runtime: Runtime
    component: str = "converter"


def _switches(case: Case) -> Iterator[Change]:
    settings, runtime = case.settings, case.runtime
    if settings.fp16:
        yield Change("Export in float32.", replace(settings, fp16=False), runtime, "float16")
    if settings.optimize != "none":
        text = f"Export without {settings.optimize}."
        yield Change(text, replace(settings, optimize="none"), runtime, "optimizer")
    text = "Run with ONNX Runtime's graph_optimization_level at ORT_DISABLE_ALL."
    yield Change(text, settings, replace(runtime, optimise=False), "runtime_optimizer")
    if runtime.tf32:
        yield Change("Run with use_tf32 off.", settings, replace(runtime, tf32=False), "provider")
    if runtime.provider != "cpu":
        yield Change("Run on the CPU provider.", settings, Runtime("cpu", cpu_device()), "provider")


def _exports(case: Case) -> Iterator[Change]:
    settings, runtime = case.settings, case.runtime
    for opset in sorted(OPSETS, key=lambda n: (abs(n - settings.opset), -n))[1:]:
        yield Change(f"Export at opset {opset}.", replace(settings, opset=opset), runtime)


def plan_of(case: Case, finding: Finding) -> Plan:
    """The plan that shows the finding's fault, at the step where it first showed."""
    plan = probes.baked(case, finding.op) if finding.baked else Plan(finding.op)
    if finding.subgraph:
        *others, last = sorted(finding.subgraph)
        if finding.kind == "shape":
            plan = Plan(last, tuple(others), declared="everything")
        else:
            plan = Plan(last, tuple(others), "weights")
    subject = finding.outcome.subject if finding.outcome else None
    step = case.traces[subject.sample].step(plan.op, subject.iteration) if subject else None
    return replace(plan, only=step or next(iter(case.steps(plan.op)), None))


def _cures(case: Case, finding: Finding, changes: Sequence[Change]) -> list[Change]:
    """The changes under which the culprit passes."""
    subject = finding.outcome.subject if finding.outcome else None
    if subject is None or not subject.carve:
        plan = plan_of(case, finding)
        plans = [replace(plan, settings=c.settings, runtime=c.runtime) for c in changes]
        found = blame.retry(case, plans)
        return [
            change
            for change, now in zip(changes, found, strict=True)
            if now.status in ("passed", "not_executed") and now.outcome and now.outcome.subject
            if now.outcome.subject.export.opset == change.settings.opset
            or change.settings.opset == case.settings.opset
        ]
    cures = []
    for change in changes:
        again = replace(subject, runtime=change.runtime)
        if change.settings != case.settings:
            whole = (
                start_export(case, change.settings)() if change.component != "converter" else None
            )
            if not isinstance(whole, Whole):
                continue
            *others, last = sorted(finding.subgraph or [finding.op])
            again = whole.alone(subject.sample, last, others)
        if again.expect and assess(case, [again], "changing one thing")[0].good:
            cures.append(change)
    return cures


def groups(case: Case, culprits: Mapping[int, Culprit]) -> list[list[int]]:
    """Culprits of one type, attributes and kind are one fault, and are looked into once."""
    found = defaultdict(list)
    for op, culprit in culprits.items():
        found[culprit.op, repr(culprit.attributes), culprit.kind].append(op)
    return list(found.values())


def name_components(case: Case, culprits: Mapping[int, Culprit], shipped: bool) -> None:
    for group in groups(case, culprits):
        finding = case.findings[group[0]]
        component = _component(case, finding, shipped)
        for op in group:
            culprits[op].component = component


def _component(case: Case, finding: Finding, shipped: bool) -> str:
    if finding.kind == "shape":
        return "paddle_shape"
    outcome = finding.outcome
    switches = [c for c in _switches(case) if not shipped or c.settings == case.settings]
    if outcome is None or outcome.subject is None:
        switches = [change for change in switches if change.runtime == case.runtime]
    if cures := _cures(case, finding, switches):
        return cures[0].component
    if outcome and outcome.subject and outcome.subject.expect:
        elsewhere = replace(outcome.subject, runtime=REFERENCE)
        if outcome.status in ("runtime", "approximation") or (
            outcome.failure is not None
            and outcome.failure.kind != "invalid_graph"
            and assess(case, [elsewhere], "asking onnx.reference")[0].good
        ):
            return "provider"
    if shipped and blame.retry(case, [probes.baked(case, finding.op)])[0].kind != finding.kind:
        return "onnx_file"
    return "converter"


def find_remedies(case: Case, culprits: Mapping[int, Culprit], out: Path | None) -> None:
    """Offer the change that cures most culprits, after trying it on the whole model."""
    graph, found = case.graph, groups(case, culprits)
    changes = [*_switches(case), *_exports(case)]
    doubles = (
        {c.op for c in culprits.values() if has_doubles(graph.ops[c.id].raw)} if out else set()
    )
    candidates = [g[0] for g in found if culprits[g[0]].op in doubles]
    narrowable = sorted(
        {
            culprits[op].op
            for op in candidates
            if _cures(case, case.findings[op], [_narrowing(case, [culprits[op].op])])
        }
    )
    changes += [_narrowing(case, narrowable)] if narrowable else []
    cured: dict[Change, list[int]] = defaultdict(list)
    for group in found:
        for change in _cures(case, case.findings[group[0]], changes):
            cured[change] += [
                group[0],
                *(k for k in group[1:] if _cures(case, case.findings[k], [change])),
            ]
    ranked = sorted(cured, key=lambda change: (-len(cured[change]), changes.index(change)))
    attempts = 0
    for change in ranked:
        waiting = [op for op in cured[change] if culprits[op].remedy is None]
        if not waiting or attempts == MAX_REMEDY_EXPORTS:
            continue
        attempts += 1
        if _passes_whole(case, change, set(cured[change])):
            complete = len(cured[change]) == len(culprits)
            remedy = Remedy(
                change=change.text, command=command(case, change.settings, out), complete=complete
            )
            for op in waiting:
                culprits[op].remedy = remedy


def _narrowing(case: Case, names: Sequence[str]) -> Change:
    text = f"Store the attributes of {', '.join(names)} as float32; the converter misreads float64."
    return Change(text, replace(case.settings, narrowed=tuple(names)), case.runtime)


def _passes_whole(case: Case, change: Change, cured: set[int]) -> bool:
    """Export and run the whole model with the change, setting aside only what it does not cure."""
    left = [op for op in unexportable.refused(case) if op not in cured]
    whole = (
        stand_in(case, removable(case, left), change.settings)
        if left
        else start_export(case, change.settings)()
    )
    if not isinstance(whole, Whole) or whole.export.opset != change.settings.opset:
        return False
    ends = {max(case.findings[op].subgraph or [op]) for op in cured}
    amplified = {warning.id for warning in case.warnings if warning.kind == "amplified"}
    replaced = whole.replacing((context.set_aside(case) | amplified) - cured - ends)
    subjects = [
        replace(whole.ends(sample, replaced), runtime=change.runtime)
        for sample in range(len(case.traces))
    ]
    return all(outcome.good for outcome in assess(case, subjects, "trying a remedy"))


def refresh(case: Case, culprits: Mapping[int, Culprit]) -> None:
    """For a shipped file, the remedy to try is a fresh export."""
    change = Change("Export the model again.", case.settings, case.runtime)
    whole = start_export(case, change.settings)()
    if isinstance(whole, Whole):
        change = replace(change, settings=replace(case.settings, opset=whole.export.opset))
        if _passes_whole(case, change, set(culprits)):
            for culprit in culprits.values():
                text = command(case, change.settings, None)
                culprit.remedy = Remedy(change=change.text, command=text, complete=True)


def command(case: Case, settings: Settings, out: Path | None) -> str:
    """The paddle2onnx command for these settings. A rewritten program is saved under out."""
    model = case.model
    program, weights = model.files.program, model.files.weights
    if out and (settings.narrowed or program.suffix not in (".json", ".pdmodel")):
        program = out / "remedy" / "inference.json"
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(narrow(case.engine.store.get_object(model.program), settings.narrowed))
        weights = model.weights_file and program.with_suffix(".pdiparams")
        if model.weights_file and weights:
            shutil.copyfile(model.weights_file, weights)
    words = ["paddle2onnx", "--model_dir", str(program.parent), "--model_filename", program.name]
    words += ["--params_filename", weights.name] if weights else []
    optimizer = "None" if settings.optimize == "none" else settings.optimize
    words += ["--save_file", "model.onnx", "--opset_version", str(settings.opset)]
    then = f" && python -c {shlex.quote(_TO_FLOAT16)}" if settings.fp16 else ""
    return shlex.join([*words, "--optimize_tool", optimizer]) + then
