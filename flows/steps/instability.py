"""Find ops whose results or exports vary from run to run."""

from dataclasses import replace

from opdiff.flows.steps import probes
from opdiff.flows.steps.case import Case, Finding
from opdiff.flows.steps.probes import Plan
from opdiff.report.schema import Instability
from opdiff.tasks import infer_onnx
from opdiff.tasks.job import Job


def _uncached(job: Job, number: int, fresh: bool = False) -> Job:
    return replace(job, key=f"{job.key}.{number}", area=None, fresh=fresh)


def find_unstable(case: Case, shipped: bool) -> list[Instability]:
    """Each op is repeated on the same operands, so whatever varies is a root of the variation."""
    graph, times = case.graph, case.options.repeat
    subjects = {
        op: finding.outcome.subject
        for op, finding in sorted(case.findings.items())
        if finding.outcome and finding.outcome.subject and finding.outcome.subject.expect
        if not finding.outcome.failure
    }
    jobs = [
        _uncached(
            infer_onnx.repeat(case.trial(replace(s, trips=None)), case.piece_of(s), [op], times), 0
        )
        for op, s in subjects.items()
    ]
    varies = {
        op: dict(result.get("varies", {}))
        for op, result in zip(subjects, case.engine.run(jobs, "repeating"), strict=True)
    }
    exports = {} if shipped else {
        op: probes.export_job(case, Plan(op), s.cut) for op, s in subjects.items() if s.cut
    }  # fmt: skip
    # A new child each time, as reads of uninitialised memory repeat within one.
    again = [_uncached(job, n, fresh=n % 2 == 0) for job in exports.values() for n in range(times)]
    results = iter(case.engine.run(again, "exporting again"))
    for op in exports:
        seen = {tuple(next(results).get("objects", ())) for _ in range(times)}
        if len(seen | {tuple(subjects[op].export.objects)}) > 1:
            varies[op]["export"] = None
    found, random = [], case.random_ops()
    for op, sides in varies.items():
        inherited = {
            side
            for inner in graph.ops[op].walk()
            if inner.id != op
            for side in varies.get(inner.id, ())
        }
        affects = sorted(
            k for k in graph.descendants([op]) - {op} if graph.is_computation(graph.ops[k])
        )
        found += [
            Instability(
                id=op, op=graph.ops[op].name, occurrence=graph.ops[op].occurrence, side=side,
                error=error, random=op in random, affects=affects,
            )
            for side, error in sides.items()
            if side not in inherited
        ]  # fmt: skip
        finding = case.findings[op]
        if (
            finding.kind == "mismatch"
            and (finding.error or 0) <= 4 * max(sides.get("paddle") or 0, sides.get("onnx") or 0)
            and sides.keys() - {"export"}
        ):
            note = "Its results vary from run to run by as much as the two sides differ."
            case.findings[op] = Finding(op, "unchecked", finding.outcome, finding.error, note=note)
    return found
