"""A model that does not export: take the culprits out, so that the rest can still run whole."""

import functools
from collections.abc import Collection

from opdiff.diagnose.findings import Finding, Findings, kind_of, rule
from opdiff.jobs.failure import Failure
from opdiff.judge import search
from opdiff.limits import MAX_SEARCH_ROUNDS
from opdiff.probe.exports import export_part, removable, stand_in
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole


def refused(findings: Findings) -> list[int]:
    """The culprits that keep the model from exporting."""
    return list(filter(findings.is_refused, findings.having("culprit")))


@rule
def export_the_rest(prober: Prober, findings: Findings, failure: Failure) -> Whole | None:
    """Where no op fails alone, search for the smallest subgraph that does not export."""
    for _ in range(MAX_SEARCH_ROUNDS):
        ends = [max(findings[op].subgraph or [op]) for op in refused(findings)]
        absent = removable(prober.graph, [*refused(findings), *ends])
        rest = stand_in(prober, absent, prober.recipe) if absent else failure
        if not isinstance(rest, Failure):
            return rest
        if rest.is_undecided or not (found := _smallest_failing(prober, absent)):
            if absent:
                text = f"Without the culprits it still does not export: {rest.message}"
                findings.notes.append(text)
            return None
        findings.record(found)
    return None


def _smallest_failing(prober: Prober, absent: set[int]) -> Finding | None:
    graph = prober.graph

    def producers(op: int) -> list[int]:
        return [
            k for k in graph.producers[op] if k not in absent and graph.is_computation(graph.ops[k])
        ]

    def attempt(root: int, ops: Collection[int]) -> Outcome | None:
        leaves = [k for k in graph.used(graph.ops[root]) if graph.types[k].kind == "tensor"]
        export = export_part(prober, ops, leaves, prober.recipe)[1]
        outcome = Outcome.of_failure(export) if isinstance(export, Failure) else None
        return outcome if outcome and outcome.bad else None

    @functools.cache
    def is_bad(op: int) -> bool:
        return attempt(op, graph.ancestors([op], absent)) is not None

    kept = [
        op.id for op in graph.program.body.ops if graph.is_computation(op) and op.id not in absent
    ]
    feeding = {k for op in kept for k in producers(op)}
    start = next((op for op in kept if op not in feeding and is_bad(op)), None)
    if start is None:
        return None
    root = search.bisect(start, producers, is_bad)
    members = search.shrink(root, producers, lambda ops: attempt(root, ops) is not None)
    if (outcome := attempt(root, members)) is None:
        return None
    return Finding(
        root, "culprit", outcome, None, kind_of(outcome), subgraph=tuple(members), baked=True,
        message=f"It exports alone, but not in its context. {outcome.problem}",
    )  # fmt: skip
