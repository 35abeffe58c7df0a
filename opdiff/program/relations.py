"""How the sizes of a model's inputs depend on each other, read from Paddle's symbolic shapes.

A mask must be as long as a cache and the new tokens together. The relations are only a guide:
whether a sample fits is decided by running Paddle on it.
"""

import bisect
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.program import symbolic
from opdiff.program.graph import Graph
from opdiff.program.model import INPUTS, Block, Op
from opdiff.program.symbolic import Expression, Symbolic
from opdiff.program.weights import Array

# An input's name and one of its axes, or VALUE for the value of a lone integer such as an offset.
Axis = tuple[str, int]
Sizes = dict[Axis, int]
VALUE = -1
_LARGEST_POWER = 14
_BROADCASTING = frozenset({
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "elementwise_pow",
    "maximum", "minimum", "where", "masked_fill", "equal", "not_equal", "less_than", "less_equal",
    "greater_than", "greater_equal", "logical_and", "logical_or", "logical_xor", "bitwise_and",
    "bitwise_or", "bitwise_xor",
})  # fmt: skip
Shape = tuple[Expression, ...]


class Relation(NamedTuple):
    """The sides are equal or, with ``at_least``, the left one is no smaller."""

    left: Expression
    right: Expression
    at_least: bool = False


def _symbols(*expressions: Expression) -> set[str]:
    calls = (_symbols(*e[1]) for e in expressions if isinstance(e, tuple))
    return {e for e in expressions if isinstance(e, str)}.union(*calls)


def _smallest_root(excess: Callable[[int], int]) -> int | None:
    """The least size at which a function that only rises or only falls reaches 0."""
    start = excess(1)

    def reached(number: int) -> bool:
        return excess(number) * start <= 0

    high = next(filter(reached, (2**power for power in range(_LARGEST_POWER + 1))), None)
    return None if high is None else bisect.bisect_left(range(high), True, 1, key=reached)


@dataclass(frozen=True)
class Relations:
    """``axes`` has the inputs' symbols, and ``definitions`` those that Paddle made up later."""

    axes: dict[str, Axis] = field(default_factory=dict)
    definitions: dict[str, Expression] = field(default_factory=dict)
    relations: list[Relation] = field(default_factory=list)

    def sizes_of(self, arrays: Mapping[str, Array]) -> Sizes:
        return {
            (name, axis): arrays[name].item() if axis == VALUE else arrays[name].shape[axis]
            for name, axis in self.axes.values()
        }

    def moved(self, arrays: Mapping[str, Array], plan: Sizes) -> Sizes:
        """A plan for other sizes of a sample that Paddle accepts, made to fit."""
        old = self.sizes_of(arrays)
        return self.fitted(old | plan, old=old)

    def fitted(self, sizes: Sizes, fixed: Collection[Axis] = (), old: Sizes | None = None) -> Sizes:
        """The sizes, with as few changes as make them fit. The ``fixed`` ones and zeros stay.

        ``old`` are sizes that Paddle has accepted. A relation that they break is a false one,
        unless it is about an empty input, for which a model may have another branch.
        """
        values = {symbol: sizes[at] for symbol, at in self.axes.items()}
        before = {symbol: (old or sizes)[at] for symbol, at in self.axes.items()}
        empty = {s for s, at in self.axes.items() if at[1] != VALUE and not before[s]}
        kept = {s for s, at in self.axes.items() if at in fixed or not (at[1] < 0 or values[s])}
        relations = [
            r for r in self.relations if not old or self._holds(r, before) or empty & self._used(r)
        ]
        groups = self._groups(relations)
        for group in set(groups.values()):
            members = (symbol for symbol in self.axes if symbol in group)
            leader = min(members, key=lambda s: (s not in kept, values[s] == before[s]))
            values |= dict.fromkeys(group - kept, values[leader])
        for done, relation in enumerate(relations):
            if not self._holds(relation, values):
                free = (groups[s] for s in self._dependent_first(relation) if not groups[s] & kept)
                met = [relation, *(r for r in relations[:done] if self._holds(r, values))]
                tried = (self._solved(relation, group, values) for group in free)
                values = next((v for v in tried if all(self._holds(r, v) for r in met)), values)
        return sizes | {self.axes[symbol]: size for symbol, size in values.items()}

    def _used(self, relation: Relation) -> set[str]:
        """The inputs' symbols on which a relation depends."""
        found = _symbols(relation.left, relation.right)
        for symbol, expression in reversed(self.definitions.items()):
            found |= _symbols(expression) if symbol in found else set()
        return found & self.axes.keys()

    def _dependent_first(self, relation: Relation) -> list[str]:
        """An offset, or a size that is one side alone, follows from the rest. So do later axes."""
        used = self._used(relation)
        latest_first = [symbol for symbol in reversed(self.axes) if symbol in used]
        return sorted(latest_first, key=lambda s: (self.axes[s][1] != VALUE, s not in relation))

    def _groups(self, relations: Sequence[Relation]) -> dict[str, frozenset[str]]:
        """For each of the inputs' symbols, all that must equal it."""
        groups = {symbol: frozenset([symbol]) for symbol in self.axes}
        for left, right, at_least in relations:
            if not at_least and left in groups and right in groups:
                joined = groups[str(left)] | groups[str(right)]
                groups |= dict.fromkeys(joined, joined)
        return groups

    def _excess(self, relation: Relation, values: dict[str, int]) -> int:
        """The left side less the right, or 0 where that is not known."""
        known = dict(values)
        if not _symbols(relation.left, relation.right) <= known.keys():
            for symbol, expression in self.definitions.items():
                if (size := symbolic.evaluate(expression, known)) is not None:
                    known[symbol] = size
        left, right = (symbolic.evaluate(side, known) for side in (relation.left, relation.right))
        return 0 if left is None or right is None else left - right

    def _holds(self, relation: Relation, values: dict[str, int]) -> bool:
        excess = self._excess(relation, values)
        return excess >= 0 if relation.at_least else excess == 0

    def _solved(
        self, relation: Relation, group: frozenset[str], values: dict[str, int]
    ) -> dict[str, int]:
        size = _smallest_root(lambda n: self._excess(relation, values | dict.fromkeys(group, n)))
        return values if size is None else values | dict.fromkeys(group, size)


def with_values(arrays: Mapping[str, Array], sizes: Sizes) -> dict[str, Array]:
    """The arrays, with the lone integers that the sizes hold."""
    values = {name: size for (name, axis), size in sizes.items() if axis == VALUE}
    return {n: np.full_like(a, values[n]) if n in values else a for n, a in arrays.items()}


def _equal(first: Shape, *others: Shape) -> Iterator[Relation]:
    for other in others:
        yield from map(Relation, first, other)


def _broadcast(*shapes: Shape) -> Iterator[Relation]:
    for back in range(1, max(map(len, shapes)) + 1):
        sizes = [shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != 1]
        yield from map(Relation, sizes, sizes[1:])


def _required_by(op: Op, operands: list[Symbolic], values: Collection[str]) -> Iterator[Relation]:
    """What an op needs of its operands' sizes. ``values`` are the symbols of inputs' values."""
    name, shapes = op.name.removeprefix("pd_op.").rstrip("_"), [each.shape for each in operands]
    match name, operands:
        case _ if name in _BROADCASTING or name == "expand_as":
            yield from _broadcast(*shapes)
        case "expand", [x, Symbolic(data=tuple(sizes))]:
            yield from (r for r in _broadcast(x.shape, sizes) if r.right != ("Negative", (1,)))
        case "stack", _:
            yield from _equal(*shapes)
        case "concat", [*_, Symbolic(data=(axis,))]:
            if (at := symbolic.evaluate(axis, {})) is not None:
                yield from _equal(*(s[:at] + s[at:][1:] for s in shapes[:-1]))
        case "matmul" | "bmm", [Symbolic(shape=(*_, _, _) as x), Symbolic(shape=(*_, _, _) as y)]:
            flipped_x, flipped_y = (bool(op.attributes.get(f"transpose_{k}")) for k in "xy")
            yield Relation(x[-1 - flipped_x], y[-2 + flipped_y])
            yield from _broadcast(x[:-2], y[:-2])
        case "conv2d" | "depthwise_conv2d" | "conv3d", [x, kernel]:
            channels = x.shape[-1 if op.attributes["data_format"].endswith("C") else 1]
            yield Relation(channels, ("Mul", (kernel.shape[1], op.attributes["groups"])))
        case "slice", [x, Symbolic(data=tuple(starts)), _]:
            for at, start in zip(op.attributes["axes"], starts, strict=False):
                if isinstance(start, int):
                    yield Relation(x.shape[at], start + 1, at_least=True)
                elif not _symbols(start).isdisjoint(values):
                    yield Relation(start, 0, at_least=True)


class _ShapeReader:
    """Goes through the ops. Of two branches it follows the one that uses more sizes: a cache's."""

    def __init__(self, graph: Graph, texts: Sequence[str]) -> None:
        self.graph, self.texts, self.parse = graph, texts, functools.cache(symbolic.parse)
        self.known: dict[int, Symbolic] = {}
        self.axes: dict[str, Axis] = {}
        self.definitions: dict[str, Expression] = {}
        self.seen: set[str] = set()
        # For a branch's result, the sizes to which Paddle gave new symbols that are not yet seen.
        self.renamed: dict[int, list[Expression]] = {}

    def block(self, block: Block) -> list[Relation]:
        return [relation for op in block.ops for relation in self._op(op)]

    def _op(self, op: Op) -> list[Relation]:
        inner = [self.block(block) for block in op.blocks]
        leaves, results = self.graph.flat(op.operands), list[Symbolic]()
        with contextlib.suppress(OpdiffError):
            results = self.parse(self.texts[op.id])
        self.known.update(zip(self.graph.writes[op.id], results, strict=False))
        if len(inner) == 2:
            taken, leaves = self._branch(op), self.graph.flat(op.results[:1])
            inner = [inner[taken]]
        self._define(leaves, results)
        if results and op.name in INPUTS and not op.is_weight:
            self._input(op.attributes["name"], results[0])
        if inner or not leaves or not all(leaf in self.known for leaf in leaves):
            return inner[0] if inner else []
        values = [symbol for symbol, (_, axis) in self.axes.items() if axis == VALUE]
        try:
            found = list(_required_by(op, [self.known[leaf] for leaf in leaves], values))
        except IndexError:  # Paddle has inferred a false rank.
            return []
        for relation in (relation for relation in found if not relation.at_least):
            self._learn(relation.left, relation.right)
            self._learn(relation.right, relation.left)
        return found

    def _learn(self, symbol: Expression, size: Expression) -> None:
        """A size that Paddle could not infer, as of `einsum`, is the first that it must equal."""
        known = self.axes.keys() | self.definitions.keys()
        if isinstance(symbol, str) and symbol not in known and _symbols(size) <= known:
            self.definitions[symbol] = size

    def _input(self, name: str, given: Symbolic) -> None:
        value = [(VALUE, given.data[0])] if given.data and len(given.data) == 1 else []
        numbered = (*enumerate(given.shape), *value)
        self.axes |= {symbol: (name, axis) for axis, symbol in numbered if isinstance(symbol, str)}

    def _branch(self, op: Op) -> int:
        ends = (self.graph.flat(b.ops[-1].operands) if b.ops else [] for b in op.blocks)
        given = [[self.known.get(leaf, Symbolic((), None)) for leaf in end] for end in ends]
        used = [len(_symbols(*(size for each in side for size in each.shape))) for side in given]
        taken = int(used[1] > used[0])
        pairs = zip(self.graph.flat(op.results), given[taken], given[1 - taken], strict=False)
        for leaf, own, other in pairs:
            self.known[leaf] = own
            self.renamed[leaf] = [a for a, b in zip(own.shape, other.shape, strict=False) if a != b]
        return taken

    def _define(self, leaves: list[int], results: list[Symbolic]) -> None:
        """Paddle prints only a branch's first result. Other symbols appear where they are used."""
        new = _symbols(*(e for each in results for e in (*each.shape, *(each.data or ()))))
        new -= self.seen
        self.seen |= new
        sizes = [size for leaf in sorted(set(leaves)) for size in self.renamed.get(leaf, ())]
        if new and len(new) == len(sizes):
            self.definitions.update(zip(sorted(new, key=lambda s: (len(s), s)), sizes, strict=True))
            self.renamed |= {leaf: [] for leaf in leaves}


def read_relations(graph: Graph, texts: Sequence[str]) -> Relations:
    """``texts`` are Paddle's symbolic shapes of each op. Without them nothing is known."""
    if len(texts) != len(graph.ops):
        return Relations()
    reader = _ShapeReader(graph, texts)
    found = dict.fromkeys(reader.block(graph.program.body))
    useful = [r for r in found if r.left != r.right and _symbols(r.left, r.right)]
    return Relations(reader.axes, reader.definitions, useful)
