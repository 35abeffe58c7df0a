"""Tell the roots of a divergence from their victims."""

from collections.abc import Collection, Iterable

from opdiff.program.graph import Graph, reach


def victims(graph: Graph, roots: Iterable[int], diverging: Collection[int]) -> dict[int, list[int]]:
    """For each root, the ops that diverge downstream of it without a healthy value in between.

    Ops inside a block have no taps; they count as diverging when the op that holds them does.
    """
    roots = set(roots)

    def onward(op: int) -> list[int]:
        program = graph.program
        return [k for k in graph.consumers[op] if program.top(graph.ops[k]).id in diverging]

    return {
        root: sorted(k for k in reach([root], onward) - roots if graph.is_computation(graph.ops[k]))
        for root in sorted(roots)
    }
