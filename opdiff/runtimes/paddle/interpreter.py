"""Step through a program op by op, lifting control flow into Python.

A value is dropped after its last use, so memory follows what is alive. Each value has a key that
covers its op and its operands' keys, so what changed is known before anything runs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.limits import MAX_LOOP_ITERATIONS
from opdiff.program.draws import DrawPort
from opdiff.program.graph import Graph
from opdiff.program.model import PLUMBING, WHILE, YIELD, Block, Json, Op
from opdiff.program.weights import Array
from opdiff.runtimes.paddle.kernels import Data, Kernels, PaddleError, convert
from opdiff.runtimes.workspace import Workspace
from opdiff.store.keys import key


@dataclass(frozen=True, slots=True, eq=False)
class KeyedValue:
    """A tensor, or a tensor array of KeyedValues."""

    key: str
    content: "Array | tuple[KeyedValue, ...]"

    @property
    def data(self) -> Data:
        if isinstance(self.content, tuple):
            return tuple(element.tensor for element in self.content)
        return self.content

    @property
    def tensor(self) -> Array:
        assert not isinstance(self.content, tuple)
        return self.content

    @property
    def elements(self) -> "tuple[KeyedValue, ...]":
        assert isinstance(self.content, tuple)
        return self.content

    def pick(self, item: int | None) -> Array:
        """Item 0 of an array is its length, and item k + 1 its element k."""
        if item is None:
            return self.tensor
        return self.elements[item - 1].tensor if item else np.array([len(self.elements)], np.int64)

    @classmethod
    def of(cls, name: str, data: Data) -> "KeyedValue":
        if isinstance(data, tuple):
            return cls(name, tuple(cls(key(name, k), element) for k, element in enumerate(data)))
        return cls(name, data)


Values = dict[int, KeyedValue]
Sources = Mapping[int, Callable[[], KeyedValue]]


class _LiveValues(Values):
    """The values alive. Sources are read when first needed, so weights never all lie in memory."""

    def __init__(self, load: Callable[[int], KeyedValue]) -> None:
        self.load = load

    def __missing__(self, leaf: int) -> KeyedValue:
        return self.setdefault(leaf, self.load(leaf))


class Interpreter:
    """Subclasses record steps, reuse stored results or replace ops."""

    def __init__(
        self,
        workspace: Workspace,
        graph: Graph,
        *,
        computed_by: str = "",
        exact: bool = False,
        edits: Mapping[int, Json] | None = None,
    ) -> None:
        self.workspace, self.graph, self.exact = workspace, graph, exact
        self.computed_by = computed_by
        self.kernels = Kernels(workspace, graph, edits or {})
        self.values: Values = {}
        self.iteration: tuple[int, ...] = ()
        self.random: set[int] = set()
        self.widened: set[int] = set()
        self.ops_run = self.draw = 0
        self._signatures: dict[int, str] = {}
        self._watched: dict[DrawPort, list[Array]] = {}

    def watch(self, ports: Iterable[DrawPort]) -> None:
        self._watched = {port: [] for port in ports}

    def watched(self) -> dict[str, Array]:
        """What has passed each port since it was watched."""
        return {port.name: port.joined(values) for port, values in self._watched.items()}

    def run(self, ops: Sequence[Op], sources: Sources, outputs: Iterable[int]) -> Values:
        home, outputs = self.graph.home, list(outputs)
        at_home = {home(leaf): source for leaf, source in sources.items()}
        self.values = _LiveValues(lambda leaf: self._widen(at_home[leaf]()))
        last_use = {
            home(leaf): op.id
            for op in ops
            for leaf in (*self.graph.reads[op.id], *self.graph.writes[op.id])
        }
        for leaf in outputs:
            last_use.pop(home(leaf), None)
        for op in ops:
            if self.graph.is_computation(op):
                self.report(op)
            self.step(op)
            for leaf in (*self.graph.reads[op.id], *self.graph.writes[op.id]):
                if last_use.get(home(leaf)) == op.id:
                    self.values.pop(home(leaf), None)
        return {leaf: self.values[home(leaf)] for leaf in outputs}

    def report(self, op: Op) -> None:
        """Say what is about to run, in case the process dies of it."""
        self.workspace.report_op(op.id)

    def step(self, op: Op) -> None:
        graph = self.graph
        if op.name in PLUMBING or op.is_weight or not (graph.writes[op.id] or op.blocks):
            return
        reads = {leaf: self.values[graph.home(leaf)] for leaf in graph.reads[op.id]}
        trips = None
        if op.blocks:
            writes, trips = self.control(op)
        else:
            writes = self._array_op(op) or self.compute(op, reads)
        for port in (port for port in self._watched if port.op == op.id):
            self._watched[port].append((writes if port.is_drawn else reads)[port.leaf].tensor)
        for leaf, value in self.finish(op, reads, writes, trips).items():
            self.values[graph.home(leaf)] = value

    def finish(self, op: Op, reads: Values, writes: Values, trips: int | None) -> Values:
        """See an op's results before they are passed on, and perhaps replace them."""
        return writes

    def enter(self, block: Block) -> None:
        """Called before each execution of a block."""

    def result_keys(self, op: Op) -> dict[int, str]:
        graph = self.graph
        if op.id not in self._signatures:
            types = [str(graph.types[value]) for value in (*op.operands, *op.results)]
            parts = graph.program.header["version"], op.name, op.attributes, types
            self._signatures[op.id] = key(self.computed_by, *parts)
        operands = [self.values[graph.home(leaf)].key for leaf in graph.flat(op.operands)]
        # Two draws of a random op differ although their operands do not.
        draw = [op.occurrence, self.iteration] if op.id in self.random else None
        base = key(self._signatures[op.id], operands, draw)
        return {leaf: key(base, graph.writes[op.id].index(leaf)) for leaf in graph.used(op)}

    def compute(self, op: Op, reads: Values) -> Values:
        operands = {leaf: value.data for leaf, value in reads.items()}
        seed = int(key(self.draw, op.name, op.occurrence, self.iteration)[:8], 16) + 1
        results = self.kernels.run(op, operands, seed, self.exact and not self.graph.is_literal(op))
        if self.exact and results.random:
            # In float64 the op may draw other numbers, and all after it would seem inexact.
            declared = {k: convert(x, self.graph.types[k].dtype) for k, x in operands.items()}
            results = self.kernels.run(op, declared, seed)
        self.ops_run += self.graph.is_computation(op)
        if results.random:
            self.random.add(op.id)
        if results.widened:
            self.widened.add(op.id)
        keys = self.result_keys(op)
        return {k: self._widen(KeyedValue.of(keys[k], data)) for k, data in results.data.items()}

    def _widen(self, value: KeyedValue) -> KeyedValue:
        return KeyedValue.of(value.key, convert(value.data, "float64")) if self.exact else value

    def operands_of(self, values: Iterable[int]) -> list[KeyedValue]:
        return [self.values[self.graph.home(leaf)] for leaf in self.graph.flat(values)]

    def _array_op(self, op: Op) -> Values | None:
        """The basic array ops run here: through Paddle, each would copy the whole array."""
        short = op.name.removeprefix("pd_op.")
        if short not in ("create_array", "array_write_", "array_read", "array_length"):
            return None
        ((leaf, name),) = self.result_keys(op).items()
        operands = self.operands_of(op.operands)
        if short == "create_array":
            return {leaf: KeyedValue(name, ())}
        if short == "array_length":
            return {leaf: KeyedValue(name, operands[0].pick(0))}
        elements, at = operands[0].elements, int(operands[-1].tensor.reshape(-1)[0])
        if short == "array_read":
            if not 0 <= at < len(elements):
                raise PaddleError(op.id, f"Index {at} is outside an array of {len(elements)}.")
            return {leaf: elements[at]}
        if not 0 <= at <= len(elements):
            text = f"A write at {at} leaves a gap in an array of {len(elements)}."
            raise PaddleError(op.id, text, paddles_fault=True)
        return {leaf: KeyedValue(name, (*elements[:at], operands[1], *elements[at + 1 :]))}

    def run_block(self, block: Block, arguments: Sequence[KeyedValue]) -> list[KeyedValue]:
        self.enter(block)
        self.values.update(zip(self.graph.flat(block.arguments), arguments, strict=True))
        for op in block.ops:
            self.step(op)
        yields = bool(block.ops) and block.ops[-1].name == YIELD
        return self.operands_of(block.ops[-1].operands) if yields else []

    def control(self, op: Op) -> tuple[Values, int | None]:
        graph, trips = self.graph, None
        condition, *state = self.operands_of(op.operands)
        if op.name == WHILE:
            outer, trips = self.iteration, 0
            while condition.tensor.all():
                if trips == MAX_LOOP_ITERATIONS:
                    raise OpdiffError(
                        f"The loop of op {op.id} runs over {trips:,} times, which is opdiff's "
                        "limit. Give inputs on which it ends sooner."
                    )
                self.iteration = (*outer, trips)
                condition, *state = self.run_block(op.blocks[0], state)
                trips += 1
            self.iteration = outer
        elif op.name == "pd_op.if":
            taken = op.blocks[:1] if condition.tensor.all() else op.blocks[1:]
            state = self.run_block(taken[0], []) if taken else []
        else:
            raise PaddleError(op.id, f"opdiff cannot step into {op.name}.", paddles_fault=True)
        writes = dict(zip(graph.flat(op.results), state, strict=True))
        for leaf in graph.writes[op.id][len(writes) :]:
            writes[leaf] = self.values[leaf]
        for inner in op.walk():
            if inner.id in self.random:
                self.random.add(op.id)
            for leaf in graph.writes[inner.id] if inner is not op else ():
                if graph.definer.get(leaf) == inner.id and graph.home(leaf) == leaf:
                    self.values.pop(leaf, None)
        return writes, trips
