"""Find ops whose results or exports vary from run to run."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from opdiff.diagnose.findings import Finding, Findings, rule
from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import Repeat
from opdiff.judge.rules import ROUNDING_FACTOR
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Trial
from opdiff.report.schema import Instability, Side

Varying = dict[int, dict[Side, float | None]]


def _repeat_runs(prober: Prober, trials: Mapping[int, Trial]) -> Varying:
    recording, times = prober.recording, prober.options.repeat
    jobs = [
        Repeat(
            recording.onnx_run(replace(trial, trips=None)), recording.paddle_run(trial), times,
            ops=(op,), repetition=0,
        )
        for op, trial in trials.items()
    ]  # fmt: skip
    return {
        op: {} if isinstance(result, Failure) else {k: v for k, v in result.varies.items()}  # noqa: C416
        for op, result in zip(trials, prober.engine.run(jobs, "repeating"), strict=True)
    }


def _unsteady_exports(prober: Prober, trials: Mapping[int, Trial]) -> list[int]:
    times = range(prober.options.repeat)
    jobs = {op: prober.export_job(trial.cut, (op,)) for op, trial in trials.items() if trial.cut}
    # New children too, as reads of uninitialised memory repeat within one.
    again = [
        structs.replace(j, repetition=n, fresh=n % 2 == 0) for j in jobs.values() for n in times
    ]
    results = prober.engine.run(again, "exporting again")
    files = (result.objects if isinstance(result, Export) else None for result in results)
    made = {op: {next(files) for _ in times} for op in jobs}
    return [op for op in jobs if made[op] != {trials[op].export.objects}]


@rule
def find_unstable(prober: Prober, findings: Findings) -> list[Instability]:
    """Each op is repeated on the same operands, so whatever varies is a root of the variation."""
    graph, found = prober.graph, []
    trials = {
        op: finding.trial
        for op, finding in findings.all().items()
        if finding.trial
        and finding.trial.expect
        and finding.outcome
        and not finding.outcome.failure
    }
    varies = _repeat_runs(prober, trials)
    for op in _unsteady_exports(prober, trials):
        varies[op]["export"] = None
    for op, sides in varies.items():
        inherited = {side for inner in graph.inside(op) for side in varies.get(inner, ())}
        affects = sorted(
            k for k in graph.descendants([op]) - {op} if graph.is_computation(graph.ops[k])
        )
        found += [
            Instability(
                id=op, op=graph.ops[op].name, occurrence=graph.ops[op].occurrence, side=side,
                error=error, random=op in prober.recording.random_ops, affects=affects,
            )
            for side, error in sides.items()
            if side not in inherited
        ]  # fmt: skip
        finding, spread = findings[op], [error for error in sides.values() if error is not None]
        within_spread = spread and (finding.error or 0) <= ROUNDING_FACTOR * max(spread)
        if finding.kind == "mismatch" and within_spread:
            note = "Its results vary from run to run by as much as the two sides differ."
            findings.record(Finding(op, "unchecked", finding.outcome, finding.error, note=note))
    return found
