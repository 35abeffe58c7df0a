"""Cut, export and run probes: an op alone, on Paddle's operands, at each recorded step."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from opdiff.flows.steps.assess import NO_EVIDENCE, assess
from opdiff.flows.steps.case import Case, Outcome, Subject
from opdiff.judge.shapes import contradicted
from opdiff.limits import MAX_ARRAY_ELEMENTS, MAX_ARRAY_LENGTHS
from opdiff.program.cut import Cut, Facts, cut
from opdiff.program.model import Type
from opdiff.program.trace import ARRAY, Ref, Step
from opdiff.report.files import writing_to
from opdiff.runtimes.failure import Failure
from opdiff.tasks.export import Export, Settings, export_cut, read_export
from opdiff.tasks.infer_onnx import Runtime
from opdiff.tasks.job import Job


@dataclass(frozen=True)
class Plan:
    """How to probe an op. ``others`` are ops cut out with it.

    ``declared`` says which types stay as declared: an op must not fail for a false declaration
    upstream, so by default only its results do, and those only if its operands are true to theirs.
    """

    op: int
    others: tuple[int, ...] = ()
    bake: Literal["nothing", "literals", "weights"] = "literals"
    declared: Literal["results", "nothing", "everything"] = "results"
    settings: Settings | None = None
    runtime: Runtime | None = None
    only: Step | None = None
    reshaped: frozenset[int] = frozenset()

    @property
    def ops(self) -> tuple[int, ...]:
        return tuple(sorted({self.op, *self.others}))


def baked(case: Case, op: int) -> Plan:
    """The probe with every operand that is constant in the model built in."""
    graph = case.graph
    steady = [
        graph.definer[leaf]
        for leaf in graph.reads[op]
        if graph.definer.get(leaf) in graph.fixed and not graph.overwriters.get(graph.home(leaf))
    ]
    chain = [k for k in graph.ancestors(steady) if graph.is_computation(graph.ops[k])]
    return Plan(op, tuple(sorted(chain)), "weights")


def _elements(refs: dict[int, Ref]) -> dict[int, list[Type]]:
    return {
        leaf: [Type("tensor", item.dtype, (-1,) * len(item.shape)) for item in ref.items[1:]]
        for leaf, ref in refs.items()
        if ref.dtype == ARRAY
    }


def placeholders(case: Case, op: int) -> set[int]:
    """A legacy loop starts its unset variables from constants that belie their declared type."""
    graph, steps = case.graph, case.steps(op)
    untrue = contradicted(graph, steps[0].reads) if steps and graph.ops[op].blocks else {}
    return {
        k for k in untrue if k in graph.definer and graph.is_literal(graph.ops[graph.definer[k]])
    }


def _facts(case: Case, plan: Plan, step: Step | None) -> Facts:
    if step is None:
        return Facts()
    reads: dict[int, Ref] = {}
    for op in plan.ops:
        # What is written in place enters the probe as its first reader saw it.
        seen = step if op == plan.op else case.traces[step.sample].step(op, step.iteration)
        reads = (seen.reads if seen else {}) | reads
    types = {} if plan.declared == "everything" else contradicted(case.graph, reads)
    if plan.bake != "nothing":
        types = {
            leaf: true for leaf, true in types.items() if leaf not in placeholders(case, plan.op)
        }
    if types or plan.declared == "nothing":
        types |= contradicted(case.graph, step.writes)
    return Facts(types, _elements(reads), _elements(step.writes), reshaped=plan.reshaped)


def cut_for(case: Case, plan: Plan, step: Step | None) -> Cut:
    graph, facts = case.graph, _facts(case, plan, step)
    if not (facts or plan.others) and plan.bake == "literals" and plan.op in case.probes:
        return case.probes[plan.op]
    ops = [graph.ops[k] for k in plan.ops]
    return cut(graph, ops, graph.used(graph.ops[plan.op]), bake=plan.bake, facts=facts)


def _steps(case: Case, plan: Plan) -> Sequence[Step | None]:
    """The steps to try, or one None for an op that never ran."""
    steps, lengths = [], set[tuple[int, ...]]()
    for step in [plan.only] if plan.only else case.steps(plan.op):
        sizes = tuple(ref.shape[0] for ref in step.reads.values() if ref.dtype == ARRAY)
        if max(sizes, default=0) <= MAX_ARRAY_ELEMENTS and (
            sizes in lengths or len(lengths) < MAX_ARRAY_LENGTHS
        ):
            lengths.add(sizes)
            steps.append(step)
    return steps if case.steps(plan.op) else [None]


def export_job(case: Case, plan: Plan, probe: Cut) -> Job:
    weights = [weight_key(case, port.leaf) for port in probe.weights]
    return export_cut(probe.text, weights, plan.settings or case.settings, [plan.op])


def weight_key(case: Case, leaf: int) -> str:
    return next(trace.first[leaf].key for trace in case.traces if leaf in trace.first)


def can_bake(case: Case, plan: Plan) -> bool:
    """Whether the plan has constants to bake in, and Paddle got far enough to read them."""
    weights = [port.leaf for port in cut_for(case, plan, None).weights]
    read = all(any(leaf in trace.first for trace in case.traces) for leaf in weights)
    return bool(weights or plan.others) and read


def export_plans(
    case: Case, plans: Sequence[Plan], *, show: bool = False
) -> list[list[tuple[Step | None, Cut, Export | Failure]]]:
    cuts = [[(step, cut_for(case, plan, step)) for step in _steps(case, plan)] for plan in plans]
    jobs: dict[tuple[int, str], Job] = {}
    for number, (plan, probes) in enumerate(zip(plans, cuts, strict=True)):
        for _, probe in probes:
            if (number, probe.text) not in jobs:
                jobs[number, probe.text] = export_job(case, plan, probe)
    results = case.engine.run(list(jobs.values()), "exporting probes", show=show)
    exports = dict(zip(jobs, map(read_export, results), strict=True))
    return [
        [(step, probe, exports[number, probe.text]) for step, probe in probes]
        for number, probes in enumerate(cuts)
    ]


def _subject(case: Case, plan: Plan, step: Step | None, probe: Cut, export: Export) -> Subject:
    runtime = plan.runtime or case.runtime
    subject = Subject(plan.op, plan.ops, 0, (), export, (), (), {}, {}, runtime, cut=probe)
    if step is None:
        return subject
    known = case.sources(plan.ops, step.sample, step.iteration)
    first = case.traces[step.sample].first
    feeds = {
        name: (known.get(case.graph.home(leaf)) or first[leaf]).pick(item)
        for name, leaf, item in probe.inputs
    }
    expect = {name: step.writes[leaf].pick(item) for name, leaf, item in probe.outputs}
    return replace(
        subject, sample=step.sample, iteration=step.iteration, inputs=probe.inputs,
        outputs=probe.outputs, feeds=feeds, expect=expect, trips=step.trips,
        loose=tuple(expect) if step.random else (),
    )  # fmt: skip


def try_plans(case: Case, plans: Sequence[Plan], *, show: bool = False) -> list[list[Outcome]]:
    """For each plan, an outcome for each of its steps. An op that never ran is only loaded."""
    exported = export_plans(case, plans, show=show)
    subjects = [
        _subject(case, plan, step, probe, export)
        for plan, probes in zip(plans, exported, strict=True)
        for step, probe, export in probes
        if isinstance(export, Export)
    ]
    outcomes = iter(assess(case, subjects, "running probes", show=show))
    return [
        [
            next(outcomes)
            if isinstance(export, Export)
            else Outcome("unknown" if export.kind in NO_EVIDENCE else "failed", None, export)
            for _, _, export in probes
        ]
        for probes in exported
    ]


def save_exports(case: Case, whole: Export | None, folder: Path) -> None:
    """Copy the model's export, and that of each probed op, out of the store."""
    exports = {"model": whole} if whole else {}
    for op, finding in case.findings.items():
        if finding.outcome and finding.outcome.subject and not finding.outcome.subject.carve:
            exports[f"op_{op}"] = finding.outcome.subject.export
    for name, export in exports.items():
        case.engine.provide("objects", export.objects)
        for target, source in zip(
            [f"{name}.onnx", *export.objects[1:]], export.objects, strict=True
        ):
            with writing_to(folder):
                shutil.copyfile(case.engine.store.object_path(source), folder / target)
