"""Cut ops out of a program as a program of their own."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from opdiff.program import spell
from opdiff.program.graph import Graph
from opdiff.program.model import NO_VALUE, Block, Json, Op, Type
from opdiff.program.read import LABELS

# Of an array's elements, this many and the last are read back; its length always is.
_ELEMENTS_READ = 16

Edit = Callable[[Op, list[Json]], list[Json]]


class Port(NamedTuple):
    """A named input or output of a cut. Item 0 of an array is its length, item k + 1 element k."""

    name: str
    leaf: int
    item: int | None = None


@dataclass(frozen=True)
class Cut:
    """A program as text. Ops that differ only in value ids, layers or weights give equal text."""

    text: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: tuple[Port, ...] = ()
    values: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Facts:
    """What a run showed: types that replace declared ones, and arrays' element types.

    Paddle can fetch an array whole, which the converter cannot. Values inside blocks that are
    ``reshaped`` get their declared shape back before anything reads them.
    """

    types: Mapping[int, Type] = field(default_factory=dict)
    arrays_in: Mapping[int, Sequence[Type]] = field(default_factory=dict)
    arrays_out: Mapping[int, Sequence[Type]] = field(default_factory=dict)
    whole_arrays: bool = False
    reshaped: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.types or self.arrays_in or self.arrays_out or self.reshaped)


def cut(
    graph: Graph,
    ops: Sequence[Op],
    outputs: Iterable[int],
    *,
    bake: Literal["nothing", "literals", "weights"] = "literals",
    facts: Facts | None = None,
    edit: Edit | None = None,
) -> Cut:
    """Build a program from ops, in program order, that fetches the given leaves.

    What they read from elsewhere becomes an input, unless it is baked in. The file's format
    version is kept, since saving under a newer one can create faults. ``edit`` may rewrite an
    op's attributes.
    """
    cutter = _Cutter(graph, ops, bake, facts or Facts(), edit)
    for op in ops:
        cutter.add(op)
    for leaf in outputs:
        cutter.fetch(leaf)
    text = spell.document(graph.program.header, cutter.body)
    return Cut(text, tuple(cutter.inputs), tuple(cutter.outputs), tuple(cutter.weights), cutter.ids)


class _Cutter:
    def __init__(
        self, graph: Graph, ops: Sequence[Op], bake: str, facts: Facts, edit: Edit | None
    ) -> None:
        self.graph, self.bake, self.facts, self.edit = graph, bake, facts, edit
        self.members = {inner.id for op in ops for inner in op.walk()}
        self.parents = {op.parent for op in ops}
        self.body: list[Json] = []
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.weights: list[Port] = []
        self.ids: dict[int, int] = {NO_VALUE: NO_VALUE}
        self.outside: dict[int, int] = {}
        self.lists: dict[int, int] = {}
        self.fresh = itertools.count(1)
        self.arguments = itertools.count(-1, -1)
        self.regions = itertools.count(1)

    def type(self, value: int) -> Type:
        declared = self.graph.types[value]
        if declared.kind == "list":
            return Type("list", items=tuple(map(self.type, self.graph.leaves[value])))
        return self.facts.types.get(value, declared)

    def add(self, op: Op) -> None:
        self.body.append(self.copy(op))
        for value in op.results:
            if self.graph.types[value].kind == "list":
                self.lists.update(dict.fromkeys(self.graph.leaves[value], value))

    def copy(self, op: Op) -> Json:
        operands = [{"%": self.operand(value)} for value in op.operands]
        regions = [self.region(block) for block in op.blocks]
        attributes = [a for a in op.raw["A"] if a["N"] not in LABELS]
        results = []
        for value, raw in zip(op.results, op.raw["O"], strict=True):
            self.ids[value] = next(self.fresh)
            declared = self.type(value)
            spelled = raw.get("TT") if declared.kind == "other" else spell.type_json(declared)
            results.append({"%": self.ids[value], "TT": spelled})
        if self.edit:
            attributes = self.edit(op, attributes)
        copied = {"#": op.raw["#"], "A": attributes, "I": operands, "O": results, "OA": []}
        return {**copied, "regions": regions} if regions else copied

    def region(self, block: Block) -> Json:
        number = next(self.regions)
        arguments = []
        for value in block.arguments:
            self.ids[value] = next(self.arguments)
            arguments.append({"#": self.ids[value], "TT": spell.type_json(self.type(value))})
        ops = []
        for op in (op for op in block.ops if not op.is_weight):
            ops.append(self.copy(op))
            for value in sorted(self.facts.reshaped.intersection(op.results)):
                source, self.ids[value] = self.ids[value], next(self.fresh)
                ops += spell.reshape(source, next(self.fresh), self.ids[value], self.type(value))
        body = {"#": f"block_{number}", "args": arguments, "ops": ops}
        return {"#": f"region_{number}", "blocks": [body]}

    def emit(self, tag: str, operands: list[int], result: Type, *attributes: Json) -> int:
        value = next(self.fresh)
        self.body.append(spell.op(tag, operands, {value: result}, *attributes))
        return value

    def operand(self, value: int) -> int:
        if value in self.ids:
            return self.ids[value]
        leaves = self.graph.leaves[value]
        if self.graph.types[value].kind == "list":
            items = [self.leaf(leaf) for leaf in leaves]
            self.ids[value] = self.emit("0.combine", items, self.type(value))
            return self.ids[value]
        return self.leaf(leaves[0]) if leaves else NO_VALUE

    def leaf(self, leaf: int) -> int:
        if leaf in self.lists and leaf not in self.ids:
            whole = self.lists[leaf]
            self.ids.update({item: next(self.fresh) for item in self.graph.leaves[whole]})
            results = {self.ids[item]: self.type(item) for item in self.graph.leaves[whole]}
            self.body.append(spell.op("0.split", [self.ids[whole]], results))
        if leaf in self.ids:
            return self.ids[leaf]
        home = self.graph.home(leaf)
        if home not in self.outside:
            self.outside[home] = self.bring_in(leaf)
        return self.outside[home]

    def bring_in(self, leaf: int) -> int:
        declared = self.type(leaf)
        source = self.unchanged_source(leaf)
        if source and self.bake != "nothing" and self.graph.is_literal(source):
            for k in sorted(self.graph.ancestors([source.id])):
                self.add(self.graph.ops[k])
            return self.ids[source.results[0]]
        if source and self.bake == "weights" and source.is_weight:
            # The weights file is read in the order of the sorted names.
            self.weights.append(Port(f"w{len(self.weights):06}", leaf))
            self.body.append(
                spell.parameter(k := next(self.fresh), self.weights[-1].name, declared)
            )
            return k
        if declared.kind != "array":
            return self.input(leaf, declared)
        dtype = spell.attribute("dtype", "1.a_dtype", declared.dtype)
        array = self.emit("1.create_array", [], declared, dtype)
        for k, element in enumerate(self.facts.arrays_in.get(leaf, ())):
            operands = [array, self.input(leaf, element, k + 1), self.index(k)]
            self.emit("1.array_write_", operands, declared)
        return array

    def unchanged_source(self, leaf: int) -> Op | None:
        """The op that gave a leaf its value, if nothing outside the cut can overwrite it."""
        if leaf not in self.graph.definer:
            return None
        source = self.graph.ops[self.graph.definer[leaf]]
        writers = self.graph.overwriters.get(self.graph.home(leaf), ())
        if writers and not (self.members.issuperset(writers) and self.parents == {source.parent}):
            return None
        later = self.graph.ops[min(source.id + 1, len(self.graph.ops) - 1)]
        if self.graph.is_literal(later) and leaf in self.graph.reads[later.id]:
            return None if later.id in self.members else later
        return source

    def input(self, leaf: int, declared: Type, item: int | None = None) -> int:
        self.inputs.append(Port(f"x{len(self.inputs)}", leaf, item))
        self.body.append(spell.data(value := next(self.fresh), self.inputs[-1].name, declared))
        return value

    def index(self, position: int) -> int:
        self.body.append(spell.index(value := next(self.fresh), position))
        return value

    def fetch(self, leaf: int) -> None:
        if self.type(leaf).kind != "array" or self.facts.whole_arrays:
            self.output(self.leaf(leaf), self.type(leaf), leaf)
            return
        # The converter finds an array only through the value that created it.
        array = self.leaf(self.graph.home(leaf))
        self.output(self.emit("1.array_length", [array], spell.INDEX), spell.INDEX, leaf, 0)
        elements = self.facts.arrays_out.get(leaf, ())
        for k, element in enumerate(elements):
            if k < _ELEMENTS_READ or k == len(elements) - 1:
                loose = replace(element, shape=(-1,) * len(element.shape))
                read = self.emit("1.array_read", [array, self.index(k)], loose)
                self.output(read, loose, leaf, k + 1)

    def output(self, value: int, declared: Type, leaf: int, item: int | None = None) -> None:
        column = len(self.outputs)
        self.outputs.append(Port(f"y{column}", leaf, item))
        self.body.append(spell.fetch(value, next(self.fresh), f"y{column}", column, declared))
