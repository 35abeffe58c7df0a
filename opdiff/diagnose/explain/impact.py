"""What each culprit does to the outputs, and what exactly is wrong with its result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from opdiff.diagnose.findings import Findings
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import Alter, Measure
from opdiff.jobs.infer_paddle import FindOverflows
from opdiff.judge import rules
from opdiff.judge.measure import FLOAT16_MAX
from opdiff.limits import MAX_SHARES
from opdiff.probe.locate import run_ends
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.report.schema import Culprit, Element


def weigh(
    prober: Prober,
    findings: Findings,
    whole: Whole,
    ends: Sequence[Outcome],
    culprits: Mapping[int, Culprit],
) -> None:
    """Run Paddle with one culprit's export in its place, to see what that culprit alone does.

    Putting Paddle's value in at one of two culprits in series would hide the other as well.
    """
    graph, recording = prober.graph, prober.recording
    if any(outcome.failure for outcome in ends):
        return
    if recording.random_ops:
        ends = run_ends(prober, whole, recording.random_ops, "running on Paddle's draws")
    unseen = [
        f for f, name in whole.outputs.items() if any(name not in o.differences for o in ends)
    ]
    wrong = unseen + [f for f, name in whole.outputs.items() if any(name in o.beyond for o in ends)]
    jobs: dict[int, Alter] = {}
    for op, culprit in culprits.items():
        if findings[op].flaw == "ignored_operand":
            continue  # What stands in for the operand differs from export to export.
        if op in recording.random_ops:
            continue  # The outputs were compared on Paddle's draws, which hide its fault.
        downstream = graph.descendants([op])
        culprit.reaches_output = not downstream.isdisjoint(wrong)
        outcome = findings[op].outcome
        trial = outcome.trial if outcome and not outcome.failure else None
        override = recording.override(trial) if trial else None
        if not culprit.reaches_output:
            culprit.output_share = 0.0
        elif trial and override and len(jobs) < MAX_SHARES and not recording.random_ops:
            outputs = whole.ends(trial.sample, ())
            affected = graph.descendants(graph.program.top(graph.ops[k]).id for k in trial.ops)
            members = tuple(k for k in outputs.ops if k in affected)
            ports = tuple(p for p in outputs.outputs if graph.definer.get(p.leaf) in members)
            paddle = recording.paddle_run(replace(outputs, ops=members, outputs=ports))
            jobs[op] = Alter(
                recording.onnx_run(outputs), paddle, against_onnx=False, overrides=(override,),
                ops=(op,),
            )  # fmt: skip
    sizes = {}
    results = prober.engine.run(list(jobs.values()), "weighing culprits")
    for op, result in zip(jobs, results, strict=True):
        if isinstance(result, Failure):
            if result.kind == "paddle":
                culprits[op].reaches_output, sizes[op] = True, float("inf")
            continue
        found = list(result.differences.values())
        broken = any(d.issue in ("shape", "nonfinite") for d in found)
        sizes[op] = float("inf") if broken else sum(d.norm for d in found)
        culprits[op].reaches_output = not all(
            rules.passes(d, prober.options.tolerance) for d in found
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


def detail(prober: Prober, findings: Findings, culprits: Mapping[int, Culprit]) -> None:
    """Add each culprit's histogram and worst elements."""
    names, jobs = {}, []
    for op in culprits:
        if (outcome := findings[op].outcome) and outcome.worst and (trial := outcome.trial):
            names[op] = outcome.worst
            jobs.append(Measure(prober.recording.onnx_run(trial), detail=True, ops=trial.about))
    for (op, name), result in zip(names.items(), prober.engine.run(jobs, "detailing"), strict=True):
        if not isinstance(result, Failure):
            culprits[op].histogram = result.histograms.get(name, [])
            culprits[op].worst_elements = [
                Element(**asdict(e)) for e in result.worst_elements(name)
            ]


def name_overflows(prober: Prober, findings: Findings, culprits: Mapping[int, Culprit]) -> None:
    """Where the conversion to float16 is at fault, see whether Paddle's values fit that type."""
    for op, culprit in culprits.items():
        trial = findings[op].trial
        if culprit.component != "float16" or trial is None:
            continue
        step = prober.recording.traces[trial.sample].step(op, trial.iteration)
        sides = {"An operand": step.reads, "Its result": step.writes} if step else {}
        for what, refs in sides.items():
            keys = tuple(item.key for ref in refs.values() for item in ref.tensors())
            found = prober.engine.one(FindOverflows(keys), "looking for overflows")
            if not isinstance(found, Failure) and found.values:
                culprit.cause = "float16_overflow"
                culprit.message += (
                    f" {what} overflows float16, whose largest value is {FLOAT16_MAX}."
                )
                break
