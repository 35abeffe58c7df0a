"""What each culprit does to the outputs, and what exactly is wrong with its result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.flows.steps import context, control
from opdiff.flows.steps.assess import about, differences
from opdiff.flows.steps.case import Case, Outcome
from opdiff.flows.steps.whole import Whole
from opdiff.judge import rules
from opdiff.limits import MAX_SHARES
from opdiff.report.schema import Culprit, Element
from opdiff.runtimes.failure import Failure
from opdiff.tasks import infer_onnx
from opdiff.tasks.job import Job


def weigh(
    case: Case, whole: Whole, ends: Sequence[Outcome], culprits: Mapping[int, Culprit]
) -> None:
    """Run Paddle with one culprit's export in its place, to see what that culprit alone does.

    Putting Paddle's value in at one of two culprits in series would hide the other as well.
    """
    graph = case.graph
    if any(outcome.failure for outcome in ends):
        return
    if case.random_ops():
        ends = context.run_ends(case, whole, case.random_ops(), "running on Paddle's draws")
    unseen = [
        f for f, name in whole.outputs.items() if any(name not in o.differences for o in ends)
    ]
    inexact = {name for o in ends for name, d in o.differences.items() if d.error or d.issue}
    touched = unseen + [fetch for fetch, name in whole.outputs.items() if name in inexact]
    wrong = unseen + [f for f, name in whole.outputs.items() if any(name in o.beyond for o in ends)]
    jobs: dict[int, Job] = {}
    for op, culprit in culprits.items():
        downstream = graph.descendants([op])
        culprit.reaches_output = not downstream.isdisjoint(wrong)
        outcome = case.findings[op].outcome
        subject = outcome.subject if outcome and not outcome.failure else None
        override = control.override(case, subject) if subject else None
        if downstream.isdisjoint(touched):
            culprit.output_share = 0.0
        elif subject and override and len(jobs) < MAX_SHARES and not case.random_ops():
            outputs = whole.ends(subject.sample, ())
            affected = graph.descendants(graph.program.top(graph.ops[k]).id for k in subject.ops)
            members = tuple(k for k in outputs.ops if k in affected)
            ports = tuple(p for p in outputs.outputs if graph.definer.get(p.leaf) in members)
            piece = case.piece_of(replace(outputs, ops=members, outputs=ports))
            jobs[op] = infer_onnx.altered(
                case.trial(outputs), piece, [op], against_onnx=False, overrides=[override]
            )
    sizes = {}
    for op, result in zip(
        jobs, case.engine.run(list(jobs.values()), "weighing culprits"), strict=True
    ):
        found = list(differences(result).values())
        if failure := Failure.of(result):
            if failure.kind == "paddle":
                culprits[op].reaches_output, sizes[op] = True, float("inf")
            continue
        broken = any(d.issue in ("shape", "nonfinite") for d in found)
        sizes[op] = float("inf") if broken else sum(d.norm for d in found)
        culprits[op].reaches_output = not all(
            rules.passes(d, case.options.tolerance) for d in found
        )
        sizes[op] *= bool(culprits[op].reaches_output)
    _share(sizes, culprits)


def _share(sizes: dict[int, float], culprits: Mapping[int, Culprit]) -> None:
    """A wrong shape or a NaN outweighs any finite error."""
    if float("inf") in sizes.values():
        sizes = {op: float(size == float("inf")) for op, size in sizes.items()}
    unknown = any(c.output_share is None and op not in sizes for op, c in culprits.items())
    total = sum(sizes.values())
    for op, size in sizes.items() if not unknown else ():
        culprits[op].output_share = round(size / total, 4) if total else 0.0


def detail(case: Case, culprits: Mapping[int, Culprit]) -> None:
    """Add each culprit's histogram and worst elements."""
    outcomes = {op: o for op in culprits if (o := case.findings[op].outcome) and o.beyond}
    jobs = [
        infer_onnx.measure(case.trial(o.subject), about(o.subject), detail=True)
        for o in outcomes.values()
        if o.subject
    ]
    for (op, outcome), result in zip(
        outcomes.items(), case.engine.run(jobs, "detailing"), strict=True
    ):
        name = outcome.beyond[0]
        culprits[op].histogram = result.get("histograms", {}).get(name, [])
        culprits[op].worst_elements = [
            Element(**e) for e in result.get("private", {}).get(name, [])
        ]
