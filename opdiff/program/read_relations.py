"""Read from Paddle's symbolic shapes what each op needs of the sizes of the model's inputs."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence

from opdiff.errors import OpdiffError
from opdiff.program import symbolic
from opdiff.program.graph import Graph
from opdiff.program.model import INPUTS, Block, Op
from opdiff.program.relations import VALUE, Axis, Relation, Relations
from opdiff.program.symbolic import Expression, Symbolic, symbols_in

_BROADCASTING = frozenset({
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "elementwise_pow",
    "maximum", "minimum", "where", "masked_fill", "equal", "not_equal", "less_than", "less_equal",
    "greater_than", "greater_equal", "logical_and", "logical_or", "logical_xor", "bitwise_and",
    "bitwise_or", "bitwise_xor",
})  # fmt: skip
Shape = tuple[Expression, ...]


def _equal(first: Shape, *others: Shape) -> Iterator[Relation]:
    for other in others:
        yield from map(Relation, first, other)


def _broadcast(*shapes: Shape) -> Iterator[Relation]:
    for back in range(1, max(map(len, shapes)) + 1):
        sizes = [shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != 1]
        yield from map(Relation, sizes, sizes[1:])


def _broadcast_within(shape: Shape) -> Iterator[Relation]:
    for size in shape:
        if isinstance(size, tuple) and size[0] == "Broadcast":
            yield from map(Relation, size[1], size[1][1:])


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
                elif not symbols_in(start).isdisjoint(values):
                    yield Relation(start, 0, at_least=True)


class _ShapeReader:
    """Goes through the ops. Of two branches it follows the one that uses more sizes: a cache's."""

    def __init__(self, graph: Graph, texts: Sequence[str]) -> None:
        self.graph, self.texts, self.parse = graph, texts, functools.cache(symbolic.parse)
        self.known: dict[int, Symbolic] = {}
        self.axes: dict[str, Axis] = {}
        self.definitions: dict[str, Expression] = {}
        self.seen: set[str] = set()
        # For a result that Paddle does not print, the sizes that got symbols which are yet unseen.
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
        if inner or not leaves:
            return inner[0] if inner else []
        if not all(leaf in self.known for leaf in leaves):
            # Paddle says nothing of an op that it cannot infer, but its result is broadcast here.
            found = [r for each in results for r in _broadcast_within(each.shape)]
        elif op.name == "pd_op.einsum":
            found = self._einsum(op, [self.known[leaf].shape for leaf in leaves])
        else:
            values = [symbol for symbol, (_, axis) in self.axes.items() if axis == VALUE]
            try:
                found = list(_required_by(op, [self.known[leaf] for leaf in leaves], values))
            except IndexError:  # Paddle has inferred a false rank.
                return []
        for relation in (relation for relation in found if not relation.at_least):
            self._learn(relation.left, relation.right)
            self._learn(relation.right, relation.left)
        return found

    def _einsum(self, op: Op, shapes: list[Shape]) -> list[Relation]:
        """Attention is often written with this op, and Paddle infers nothing of it."""
        given, _, wanted = op.attributes["equation"].replace(" ", "").partition("->")
        letters = given.replace(",", "")
        sizes = list(zip(letters, (size for shape in shapes for size in shape), strict=False))
        of = {letter: size for letter, size in sizes if size != 1}
        leaf = self.graph.writes[op.id][0]
        if "." in letters or len(wanted) != len(declared := self.graph.types[leaf].shape):
            return []
        self.known[leaf] = Symbolic(shape := tuple(of.get(letter, 1) for letter in wanted), None)
        self.renamed[leaf] = [size for size, n in zip(shape, declared, strict=True) if n < 0]
        return [Relation(size, of[letter]) for letter, size in sizes if size != 1]

    def _learn(self, symbol: Expression, size: Expression) -> None:
        """A size that Paddle could not infer is the first that it must equal."""
        known = self.axes.keys() | self.definitions.keys()
        if isinstance(symbol, str) and symbol not in known and symbols_in(size) <= known:
            self.definitions[symbol] = size

    def _input(self, name: str, given: Symbolic) -> None:
        value = [(VALUE, given.data[0])] if given.data and len(given.data) == 1 else []
        numbered = (*enumerate(given.shape), *value)
        self.axes |= {symbol: (name, axis) for axis, symbol in numbered if isinstance(symbol, str)}

    def _branch(self, op: Op) -> int:
        ends = (self.graph.flat(b.ops[-1].operands) if b.ops else [] for b in op.blocks)
        given = [[self.known.get(leaf, Symbolic((), None)) for leaf in end] for end in ends]
        used = [len(symbols_in(*(size for each in side for size in each.shape))) for side in given]
        taken = int(used[1] > used[0])
        pairs = zip(self.graph.flat(op.results), given[taken], given[1 - taken], strict=False)
        for leaf, own, other in pairs:
            self.known[leaf] = own
            self.renamed[leaf] = [a for a, b in zip(own.shape, other.shape, strict=False) if a != b]
        return taken

    def _define(self, leaves: list[int], results: list[Symbolic]) -> None:
        """Paddle prints only a branch's first result. Other symbols appear where they are used."""
        new = symbols_in(*(e for each in results for e in (*each.shape, *(each.data or ()))))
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
    useful = [r for r in found if r.left != r.right and symbols_in(r.left, r.right)]
    return Relations(reader.axes, reader.definitions, useful)
