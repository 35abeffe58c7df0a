"""The values at which a model's random ops meet the rest of it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opdiff.program.dtypes import numpy_type
from opdiff.program.graph import Graph
from opdiff.program.model import Op, Type
from opdiff.program.weights import Array

# These ops promise no values at all.
UNSPECIFIED = frozenset({"pd_op.empty", "pd_op.empty_like"})


def has_fixed_seed(op: Op) -> bool:
    """Paddle then gives the same numbers on every run of a random op."""
    return bool(op.attributes.get("seed") and op.attributes.get("fix_seed", True))


@dataclass(frozen=True)
class DrawPort:
    """A result of a random op if it ``is_drawn``, and else an operand.

    A ``nested`` op lies in a loop or a branch. Its values on all executions make one tensor.
    """

    name: str
    op: int
    leaf: int
    declared: Type
    is_drawn: bool
    nested: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the one tensor. An operand keeps its rows, if they have a static length."""
        if not self.nested:
            return self.declared.shape
        length = self.declared.shape[-1] if self.declared.shape and not self.is_drawn else -1
        return (-1, length) if length > 1 else (-1,)

    def joined(self, values: Sequence[Array]) -> Array:
        if not self.nested:
            return values[0]
        rows = [value.reshape(self.shape) for value in values]
        return np.concatenate(rows) if rows else np.empty(0, numpy_type(self.declared.dtype))


def _is_parameter(graph: Graph, op: int, leaf: int) -> bool:
    """A literal is part of the op, and a size shows in the shape of its result."""
    source = graph.ops[graph.sources[op].get(leaf, op)]
    is_size = source.id in graph.from_shapes and "int" in graph.types[leaf].dtype
    return not (is_size or graph.is_literal(source) or source.name in UNSPECIFIED)


def draw_ports(graph: Graph, ops: Collection[int]) -> Iterator[DrawPort]:
    for op in (graph.ops[k] for k in sorted(ops)):
        operands = [leaf for leaf in graph.reads[op.id] if _is_parameter(graph, op.id, leaf)]
        for role, leaves in (("operand", operands), ("draw", graph.used(op))):
            for number, leaf in enumerate(leaves):
                name = f"{op.name.partition('.')[2]}_{op.id}.{role}_{number}"
                nested = op.parent is not None
                yield DrawPort(name, op.id, leaf, graph.types[leaf], role == "draw", nested)
