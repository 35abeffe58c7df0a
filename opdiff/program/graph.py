"""Data flow over a Program, with lists of tensors dissolved and in-place writes followed.

A *leaf* is one tensor or tensor array. A list has a leaf for each element, and
``builtin.combine``, ``split`` and ``slice`` only pass leaves along.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping

from opdiff.errors import OpdiffError
from opdiff.program.model import (
    LIST_OPS,
    LITERALS,
    PLUMBING,
    WHILE,
    YIELD,
    Block,
    Op,
    Program,
    Type,
)
from opdiff.program.read import MALFORMED, read_program

# An op named with a trailing underscore writes its first result into its first operand.
# These follow another rule: the operand that they write, or None.
_WRITTEN_OPERAND = {
    "pd_op.assign_out_": 1,
    "pd_op.batch_norm_": None,
    "pd_op.sync_batch_norm_": None,
    "pd_op.rnn_": None,
}
_SHAPE_READERS = frozenset({"pd_op.shape", "pd_op.shape64", "pd_op.numel"})


def written_operand(op: Op) -> int | None:
    """The position of the operand that an op overwrites, if it does."""
    if not (op.name.endswith("_") and op.results):
        return None
    position = _WRITTEN_OPERAND.get(op.name, 0)
    return position if position is not None and position < len(op.operands) else None


def reach(
    start: Iterable[int], edges: Callable[[int], Iterable[int]], stop: Container[int] = ()
) -> set[int]:
    """Everything reachable from start, start included, without entering stop."""
    found = set(start)
    pending = list(found)
    while pending:
        for node in edges(pending.pop()):
            if node not in found and node not in stop:
                found.add(node)
                pending.append(node)
    return found


def _reads_shape(op: Op) -> bool:
    return op.name in _SHAPE_READERS


class Graph:
    """Who reads and writes what. Every list is indexed by op id."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.ops = program.ops
        self.types: dict[int, Type] = dict(program.types)
        self.leaves: dict[int, tuple[int, ...]] = {0: ()}
        self.definer: dict[int, int] = {}
        self.overwriters: dict[int, list[int]] = defaultdict(list)
        self.reads: list[tuple[int, ...]] = [()] * len(self.ops)
        self.writes: list[tuple[int, ...]] = [()] * len(self.ops)
        self.sources: list[dict[int, int]] = [{} for _ in self.ops]
        self._home: dict[int, int] = {}
        self._last_writer: dict[int, int] = {}
        self._next_leaf = max(self.types) + 1
        self._scan(program.body)
        self.producers = [sorted(set(sources.values())) for sources in self.sources]
        self.consumers: list[list[int]] = [[] for _ in self.ops]
        for op in self.ops:
            for producer in self.producers[op.id]:
                self.consumers[producer].append(op.id)
            if op.parent is not None and (op.name == YIELD or written_operand(op) is not None):
                self.consumers[op.id].append(op.parent)
        self._last_read = {self.home(leaf): op.id for op in self.ops for leaf in self.reads[op.id]}
        self.constant_ops = self._derived(lambda op: op.is_weight)
        self.from_shapes = self._derived(_reads_shape)

    def with_types(self, types: Mapping[int, Type]) -> "Graph":
        """The same data flow, with other types for some leaves."""
        other = copy.copy(self)
        other.types = {**self.types, **types}
        return other

    def with_random(self, ops: Collection[int]) -> "Graph":
        """The same data flow, in which nothing that follows from these ops counts as constant."""
        if not ops:
            return self
        other = copy.copy(self)
        other.constant_ops = self._derived(lambda op: op.is_weight, without=ops)
        other.from_shapes = self._derived(_reads_shape, without=ops)
        return other

    def home(self, leaf: int) -> int:
        """The leaf whose storage this one shares: itself, unless it was written in place."""
        return self._home.get(leaf, leaf)

    def flat(self, values: Iterable[int]) -> list[int]:
        return [leaf for value in values for leaf in self.leaves[value]]

    def carried(self, loop: Op) -> list[int]:
        """The positions of a loop's variables that are read on a later trip, or after the loop."""
        arguments, used = self.flat(loop.blocks[0].arguments), self.used(loop)
        pairs = enumerate(zip(arguments, self.flat(loop.results), strict=True))
        return [
            k for k, (own, result) in pairs if self.home(own) in self._last_read or result in used
        ]

    def used(self, op: Op) -> list[int]:
        """The leaves of an op that something reads, or its first if nothing reads any."""
        writes = self.writes[op.id]
        used = [leaf for leaf in writes if self._last_read.get(self.home(leaf), -1) > op.id]
        if op.blocks:
            end = max(inner.id for inner in op.walk())
            used = [
                leaf
                for leaf in used
                if self._last_read[self.home(leaf)] > end or self._outlives_block(leaf, op)
            ]
        return used or list(writes[:1])

    def _outlives_block(self, leaf: int, op: Op) -> bool:
        """Whether a later iteration of the block around an op may read a leaf."""
        definer = self.definer.get(self.home(leaf))
        return op.parent is not None and (definer is None or definer < op.parent)

    def is_literal(self, op: Op) -> bool:
        """Whether an op only spells out a constant."""
        return op.name in LITERALS and all(
            self.ops[producer].name in LITERALS for producer in self.producers[op.id]
        )

    def is_computation(self, op: Op) -> bool:
        return not (op.name in PLUMBING or op.is_weight or self.is_literal(op))

    def is_constant(self, leaf: int) -> bool:
        """Whether a leaf follows from literals and weights alone."""
        overwritten = self.overwriters.get(self.home(leaf))
        return self.definer.get(leaf) in self.constant_ops and not overwritten

    def is_static_size(self, leaf: int) -> bool:
        """Whether a leaf follows from the shapes of tensors that have no dynamic axis."""
        source = self.definer.get(leaf)
        if source not in self.from_shapes or source in self.constant_ops:
            return False
        upstream = reach(
            [source], lambda k: [] if self.ops[k].name in _SHAPE_READERS else self.producers[k]
        )
        read = (x for k in upstream if self.ops[k].name in _SHAPE_READERS for x in self.reads[k])
        return all(size >= 0 for x in read for size in self.types[x].shape)

    def inside(self, op: int) -> list[int]:
        """The ops nested in one, at any depth."""
        return [inner.id for inner in self.ops[op].walk() if inner.id != op]

    def ancestors(self, ids: Iterable[int], stop: Container[int] = ()) -> set[int]:
        return reach(ids, self.producers.__getitem__, stop)

    def descendants(self, ids: Iterable[int], stop: Container[int] = ()) -> set[int]:
        return reach(ids, self.consumers.__getitem__, stop)

    def _define(self, value: int) -> None:
        declared = self.types[value]
        if declared.kind != "list":
            self.leaves[value] = () if declared.kind == "other" else (value,)
            return
        first, self._next_leaf = self._next_leaf, self._next_leaf + len(declared.items)
        self.leaves[value] = tuple(range(first, self._next_leaf))
        self.types.update(zip(self.leaves[value], declared.items, strict=True))

    def _scan(self, block: Block) -> None:
        for op in block.ops:
            if op.name in LIST_OPS:
                self._pass_along(op)
                continue
            before = {leaf: self._writer(leaf) for leaf in self.flat(op.operands)}
            overwritten = self._scan_blocks(op, before)
            self.reads[op.id] = tuple(before)
            self.sources[op.id] = {k: v for k, v in before.items() if v is not None}
            for value in op.results:
                self._define(value)
            results = self.flat(op.results)
            self.definer.update(dict.fromkeys(results, op.id))
            if (position := written_operand(op)) is not None:
                pairs = zip(self.leaves[op.results[0]], self.leaves[op.operands[position]])  # noqa: B905
                for result, operand in pairs:
                    self._home[result] = self.home(operand)
                    if not self._initialises(op, operand):
                        self.overwriters[self.home(operand)].append(op.id)
            self.writes[op.id] = (*results, *overwritten)
            for leaf in self.writes[op.id]:
                self._last_writer[self.home(leaf)] = op.id

    def _initialises(self, op: Op, operand: int) -> bool:
        """Paddle spells a constant tensor as ``full`` directly followed by ``assign_value_``."""
        definer = self.definer.get(operand)
        return op.name in LITERALS and definer == op.id - 1 and self.ops[op.id - 1].name in LITERALS

    def _writer(self, leaf: int) -> int | None:
        return self._last_writer.get(self.home(leaf))

    def _pass_along(self, op: Op) -> None:
        leaves = self.flat(op.operands)
        if op.name == "builtin.combine":
            self.leaves[op.results[0]] = tuple(leaves)
            return
        start = op.attributes["index"] if op.name == "builtin.slice" else 0
        for position, value in enumerate(op.results, start):
            self.leaves[value] = tuple(leaves[position : position + 1])

    def _scan_blocks(self, op: Op, reads: dict[int, int | None]) -> list[int]:
        """Add an op's captures to reads, and return those that its blocks overwrite."""
        overwritten: dict[int, None] = {}
        for block in op.blocks:
            for value in block.arguments:
                self._define(value)
            arguments = self.flat(block.arguments)
            initial = self.flat(op.operands[1:]) if op.name == WHILE else []
            for argument, leaf in zip(arguments, initial, strict=False):
                if (writer := reads[leaf]) is not None:
                    self._last_writer[argument] = writer
            self._scan(block)
            local = {*arguments, *(x for inner in block.ops for x in self.flat(inner.results))}
            local -= {x for inner in block.ops if inner.name in LIST_OPS
                      for x in self.flat(inner.results)
                      if self.definer.get(x, -1) < op.id and x not in arguments}  # fmt: skip
            for inner in block.ops:
                for leaf in self.reads[inner.id]:
                    if leaf not in local and leaf not in reads:
                        source = self.sources[inner.id].get(leaf)
                        outside = source is not None and source < op.id
                        reads[leaf] = source if outside else self.definer.get(leaf)
                for leaf in self.writes[inner.id]:
                    if self.home(leaf) not in local:
                        overwritten[self.home(leaf)] = None
        return list(overwritten)

    def _derived(self, is_source: Callable[[Op], bool], without: Container[int] = ()) -> set[int]:
        """The ops whose results follow from literals and sources alone."""
        found: set[int] = set()
        for op in (op for op in self.ops if op.id not in without):
            reads = self.reads[op.id]
            steady = all(
                self.definer.get(leaf) in found and not self.overwriters.get(self.home(leaf))
                for leaf in reads
            )
            derived = bool(reads) and steady and not op.blocks and op.name not in PLUMBING
            if derived or is_source(op) or self.is_literal(op):
                found.add(op.id)
        return found


def parse_graph(text: str | bytes, source: object = "the model") -> Graph:
    """Read a program and its data flow. Anything wrong with it raises OpdiffError."""
    try:
        return Graph(read_program(text, str(source)))
    except MALFORMED as error:
        raise OpdiffError(
            f"{source} is a damaged Paddle program ({error!r}). Save the model again."
        ) from None
