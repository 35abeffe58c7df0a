"""A model that does not export: take the culprits out, so that the rest can still run whole."""

import functools
from collections.abc import Sequence

from opdiff.flows.steps.assess import NO_EVIDENCE
from opdiff.flows.steps.blame import is_refused
from opdiff.flows.steps.case import Case, Finding, Outcome
from opdiff.flows.steps.whole import Whole, export_piece, removable, stand_in
from opdiff.judge import search
from opdiff.limits import MAX_SEARCH_ROUNDS
from opdiff.runtimes.failure import Failure


def refused(case: Case) -> list[int]:
    """The culprits that keep the model from exporting."""
    return [op for op in case.with_status("culprit") if is_refused(case, op)]


def export_the_rest(case: Case, failure: Failure) -> Whole | None:
    """Where no op fails alone, search for the smallest subgraph that does not export."""
    for _ in range(MAX_SEARCH_ROUNDS):
        absent = removable(case, [*refused(case), *_ends(case)])
        rest = stand_in(case, absent, case.settings) if absent else failure
        if not isinstance(rest, Failure):
            return rest
        if rest.kind in (*NO_EVIDENCE, "timeout") or not _search(case, absent):
            if absent:
                case.notes.append(f"Without the culprits it still does not export: {rest.message}")
            return None
    return None


def _ends(case: Case) -> list[int]:
    return [max(case.findings[op].subgraph) for op in refused(case) if case.findings[op].subgraph]


def _search(case: Case, absent: set[int]) -> bool:
    graph = case.graph

    def producers(op: int) -> list[int]:
        return [
            k for k in graph.producers[op] if k not in absent and graph.is_computation(graph.ops[k])
        ]

    def attempt(root: int, ops: Sequence[int] | set[int]) -> Failure | None:
        leaves = [k for k in graph.used(graph.ops[root]) if graph.types[k].kind == "tensor"]
        export = export_piece(case, ops, leaves, case.settings)[1]
        return export if isinstance(export, Failure) else None

    @functools.cache
    def is_bad(op: int) -> bool:
        return attempt(op, graph.ancestors([op], absent)) is not None

    kept = [
        op.id for op in graph.program.body.ops if graph.is_computation(op) and op.id not in absent
    ]
    feeding = {k for op in kept for k in producers(op)}
    start = next((op for op in kept if op not in feeding and is_bad(op)), None)
    if start is None:
        return False
    root = search.bisect(start, producers, is_bad)
    members = search.shrink(root, producers, lambda ops: attempt(root, ops) is not None)
    if (failure := attempt(root, members)) is None:
        return False
    message = f"It exports alone, but not in its context. {failure.message}"
    case.findings[root] = Finding(
        root, "culprit", Outcome("failed", None, failure), None, failure.kind, message,
        subgraph=members, baked=True,
    )  # fmt: skip
    return True
