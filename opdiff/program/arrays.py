"""Tensor arrays: which ops work on them, and what they hold."""

from collections import defaultdict
from dataclasses import replace

from opdiff.program.graph import Graph, reach
from opdiff.program.model import DTYPES, Op, Type
from opdiff.program.origins import handed_over

# The ops on arrays that stitching writes itself, as ONNX's ops on sequences.
WIRED_ARRAY_OPS = frozenset(
    f"pd_op.{name}"
    for name in (
        "create_array", "array_write_", "array_read", "array_length", "array_to_tensor",
        "array_pop", "slice_array_dense", "assign_array", "assign_array_", "assign_out_",
    )
)  # fmt: skip


def touches_array(graph: Graph, op: Op) -> bool:
    return any(graph.types[k].kind == "array" for k in (*graph.reads[op.id], *graph.writes[op.id]))


def array_types(graph: Graph) -> dict[int, Type]:
    """Each array's type with the dtype of what is written to it, as to_static may declare none."""
    arrays = {leaf for leaf, declared in graph.types.items() if declared.kind == "array"}
    linked, written = defaultdict[int, set[int]](set), dict[int, str]()
    for op in graph.ops if arrays else ():
        if op.name == "pd_op.array_write_":
            written[op.operands[0]] = graph.types[op.operands[1]].dtype
        own = (*graph.reads[op.id], *graph.writes[op.id])
        pairs = handed_over(graph, op).items() if op.blocks else ((k, own) for k in own)
        for leaf, others in pairs if op.blocks or op.name in WIRED_ARRAY_OPS else ():
            for other in arrays.intersection(others) if leaf in arrays else ():
                linked[leaf].add(other)
                linked[other].add(leaf)
    found = {}
    for leaf in sorted(arrays):
        declared = graph.types[leaf]
        seen = [written[k] for k in sorted(reach([leaf], linked.__getitem__)) if k in written]
        fallback = declared.dtype if declared.dtype in DTYPES.values() else "float32"
        found[leaf] = replace(declared, dtype=next(iter(seen), fallback))
    return found
