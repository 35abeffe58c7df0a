"""Follow a value back through the state of loops and the results of branches."""

from opdiff.program.graph import Graph, reach
from opdiff.program.model import WHILE, YIELD, Op


def handed_over(graph: Graph, op: Op) -> dict[int, list[int]]:
    """For each result or argument of a control-flow op, the leaves that it may stand for."""
    skipped = 1 if op.name == WHILE else 0
    ends = [block.ops[-1] for block in op.blocks if block.ops and block.ops[-1].name == YIELD]
    givers = [graph.flat(giver.operands[skipped:]) for giver in (*ends, *[op] * skipped)]
    takers = [graph.flat(op.results), *(graph.flat(block.arguments) for block in op.blocks)]
    return {
        leaf: [given[k] for given in givers if k < len(given)]
        for taken in takers
        for k, leaf in enumerate(taken)
    }


def origins(graph: Graph, leaf: int) -> set[int]:
    """The ops whose result this leaf may be, unchanged."""
    passed = {k: v for op in graph.ops if op.blocks for k, v in handed_over(graph, op).items()}
    leaves = reach([leaf], lambda k: passed.get(k, ()))
    return {graph.definer[k] for k in leaves if k not in passed and k in graph.definer}
