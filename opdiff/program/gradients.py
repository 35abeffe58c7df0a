"""Give gradient ops real values in place of the placeholders that their forward ops leave.

A placeholder has no data, so it can be neither recorded nor fed to an op that runs alone.
"""

from opdiff.program import spell
from opdiff.program.graph import Graph
from opdiff.program.model import NO_VALUE, Op, Type
from opdiff.program.read import read_program


def _factors(graph: Graph, op: Op) -> int | None:
    """The operand of the einsum whose gradient this is, if it still holds the same values."""
    shapes = graph.leaves[op.operands[0]]
    forward = graph.ops[graph.definer.get(shapes[0], op.id)]
    if forward.name != "pd_op.einsum" or shapes != graph.leaves[forward.results[-1]]:
        return None
    changes = any(graph.overwriters.get(graph.home(leaf)) for leaf in graph.reads[forward.id])
    return None if changes else forward.operands[0]


def _replacement(graph: Graph, op: Op) -> tuple[int, int] | None:
    """The position of an op's placeholder, and the value to put there."""
    match op.name:
        case "pd_op.einsum_grad" if factors := _factors(graph, op):
            return 0, factors
        case "pd_op.dropout_grad" if op.attributes["is_test"]:
            return 0, op.operands[1]  # The mask is required, but not read.
        case "pd_op.segment_pool_grad":
            return 3, NO_VALUE  # Only the GPU's kernel counts the rows of each segment.
        case "pd_op.send_u_recv_grad" if op.attributes["reduce_op"] != "MEAN":
            return 4, NO_VALUE
    return None


def without_placeholders(graph: Graph) -> str | None:
    """The program with the same ops and results, or None if it has no placeholder to replace."""
    edits = {op.id: found for op in graph.ops if (found := _replacement(graph, op))}
    if not edits:
        return None
    header = graph.program.header
    program = read_program(spell.document(header, [op.raw for op in graph.program.body.ops]))
    for k, (position, value) in edits.items():
        program.ops[k].raw["I"][position] = {"%": value}
    # Without the einsum's caches, which have a layout of its kernel's own, the factors are read.
    caches = {graph.ops[k].operands[1] for k in edits if graph.ops[k].name == "pd_op.einsum_grad"}
    for op in program.ops:
        if op.name == "builtin.combine" and op.results[0] in caches:
            op.raw.update(spell.op(op.raw["#"], [], {op.results[0]: Type("list")}))
    return spell.document(header, [op.raw for op in program.body.ops])
