"""The names that paddle2onnx 2 gives to the values of a program's main block."""

from collections import Counter
from collections.abc import Mapping

from opdiff.program.graph import Graph
from opdiff.program.model import FETCH, INPUTS, LIST_OPS


def export_names(graph: Graph, outputs: Mapping[int, str] | None = None) -> dict[int, str]:
    """Map leaves to ONNX names. An export need not hold every one of them.

    ``outputs`` gives the names of fetch ops, where the export has changed them.
    """
    names: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for op in graph.program.body.ops:
        if op.name in INPUTS or op.is_weight:
            names[op.results[0]] = op.attributes["name"]
        elif op.name == FETCH:
            (value,) = op.operands
            if value in names and graph.ops[graph.definer[value]].name not in INPUTS:
                names[value] = (outputs or {}).get(op.id, op.attributes["name"])
        elif op.name not in LIST_OPS:
            for position, value in enumerate(op.results):
                name = f"p2o.{op.name}.{seen[op.name]}.{position}"
                is_list = graph.types[value].kind == "list"
                for k, leaf in enumerate(graph.leaves[value]):
                    names[leaf] = f"{name}_{k}" if is_list else name
            seen[op.name] += 1
    return names
