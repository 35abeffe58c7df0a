"""Run a model in Paddle and record every op's operands and results in the store."""

import functools
import json
from collections import Counter
from pathlib import Path

import numpy as np
from paddle.base import core, libpaddle
from paddle.pir import PassManager
from paddle.static import Program as PaddleProgram

from opdiff.errors import LostError, OpdiffError
from opdiff.limits import SAMPLES_PER_DOUBLING
from opdiff.program.dtypes import numpy_type
from opdiff.program.graph import Graph
from opdiff.program.model import FETCH, INPUTS, Block, Json, Op
from opdiff.program.trace import ARRAY
from opdiff.program.weights import Slot
from opdiff.runtimes.interpreter import Interpreter, Value, Values
from opdiff.runtimes.kernels import PaddleError, load_program
from opdiff.runtimes.workspace import Workspace
from opdiff.store.keys import array_key, key

_SHAPE_DATA_ELEMENTS = 16


def is_sampled(execution: int, first: int) -> bool:
    """All of the first executions of a block are recorded, then ever fewer."""
    stride = max(1, (1 << execution.bit_length()) // (2 * SAMPLES_PER_DOUBLING))
    return execution < first or execution % stride == 0


class _Recorder(Interpreter):
    def __init__(self, workspace: Workspace, graph: Graph, salt: str, iterations: int) -> None:
        super().__init__(workspace, graph, salt=salt)
        self.iterations = iterations
        self.steps: list[list[object]] = []
        self.refs: list[list[object]] = []
        self.numbers: dict[str, int] = {}
        self.stored: set[str] = set()
        self.executions: Counter[int] = Counter()
        self.block_runs: Counter[tuple[int | None, int]] = Counter()
        self.longest_loop = 0

    def enter(self, block: Block) -> None:
        if block.ops:
            self.block_runs[block.ops[0].parent, block.ops[0].branch] += 1

    def wanted(self, op: Op) -> bool:
        return is_sampled(max(self.block_runs[op.parent, op.branch] - 1, 0), self.iterations)

    def step(self, op: Op) -> None:
        if op.name == FETCH:
            reads = {k: self.values[self.graph.home(k)] for k in self.graph.reads[op.id]}
            self.finish(op, reads, {}, None)
        elif op.name in INPUTS and not op.is_weight:
            self.values[op.results[0]]  # Symbols are bound from inputs, so all are recorded first.
        else:
            super().step(op)

    def source(self, op: Op, weights_file: str | None, given: Json | None) -> Value:
        """Read and record an input or a weight."""
        leaf = op.results[0]
        if given is None:
            # A buffer that is not persistable, such as an RNN's dropout state, is never saved.
            declared = self.graph.types[leaf]
            array = np.zeros([max(size, 0) for size in declared.shape], numpy_type(declared.dtype))
            value = Value(array_key(array), array)
        elif "slot" in given:
            value = Value(given["key"], Slot(*given["slot"]).read(Path(weights_file or "")))
            if array_key(value.tensor) != value.key:
                raise OpdiffError(f"{weights_file} changed during the check. Run it again.")
        else:
            value = Value(given["key"], self.workspace.store.get_value(given["key"])[0])
        if self.workspace.store.holds("values", value.key, verify=True):
            self.stored.add(value.key)
        return self.finish(op, {}, {leaf: value}, None)[leaf]

    def compute(self, op: Op, reads: Values) -> Values:
        keys = self.result_keys(op)
        try:
            found = {leaf: self.workspace.store.get_value(name) for leaf, name in keys.items()}
        except LostError:
            return super().compute(op, reads)
        if any(notes.get("widened") for _, notes in found.values()):
            self.widened.add(op.id)
        if any(notes.get("random") for _, notes in found.values()):
            self.random.add(op.id)
        self.stored.update(keys.values())
        return {leaf: Value(keys[leaf], array) for leaf, (array, _) in found.items()}

    def finish(self, op: Op, reads: Values, writes: Values, trips: int | None) -> Values:
        self.executions[op.id] += 1
        self.longest_loop = max(self.longest_loop, trips or 0)
        if not self.wanted(op):
            return writes
        extra: Json = {} if trips is None else {"trips": trips}
        notes = {"random": op.id in self.random, "widened": op.id in self.widened}
        if notes["random"]:
            extra["random"] = True
        if op.id in self.graph.from_shapes and not self.graph.is_literal(op):
            extra["data"] = [
                (leaf, data.reshape(-1).tolist())
                for leaf, value in writes.items()
                if isinstance(data := value.content, np.ndarray)
                if data.dtype.kind == "i" and data.size <= _SHAPE_DATA_ELEMENTS
            ]
        read = [(leaf, self._keep(value, {})) for leaf, value in reads.items()]
        written = [(leaf, self._keep(value, notes)) for leaf, value in writes.items()]
        self.steps.append([op.id, self.iteration, read, written, extra])
        return writes

    def _keep(self, value: Value, notes: Json) -> int:
        if value.key in self.numbers:
            return self.numbers[value.key]
        if isinstance(value.content, tuple):
            length = Value(key("length", len(value.content)), value.pick(0))
            items = [self._keep(item, {}) for item in (length, *value.content)]
            self.refs.append([value.key, ARRAY, [len(value.content)], items])
        else:
            if value.key not in self.stored:
                self.workspace.store.put_value(value.key, value.content, notes)
            self.refs.append([value.key, value.content.dtype.name, value.content.shape, []])
        self.numbers[value.key] = len(self.refs) - 1
        return len(self.refs) - 1


def _check_version(workspace: Workspace, graph: Graph) -> None:
    path = workspace.file("empty.json")
    core.serialize_pir_program(PaddleProgram(), str(path))
    known = json.loads(path.read_bytes())["base_code"]["version"]
    if (version := graph.program.header["version"]) > known:
        raise OpdiffError(
            f"The model was saved in PIR version {version}, and the installed Paddle reads up to "
            f"{known}. Install the Paddle release that saved it, or a later one."
        )


def trace(
    workspace: Workspace,
    program: str,
    weights_file: str | None,
    weights: dict[str, Json],
    inputs: dict[str, Json],
    salt: str,
    iterations: int,
    stopped: Json | None,
) -> Json:
    """Record one sample. Values that the store already holds are read, not computed.

    ``stopped`` names an op that killed an earlier attempt; the run ends before it.
    """
    graph = workspace.graph(program)
    _check_version(workspace, graph)
    recorder = _Recorder(workspace, graph, salt, iterations)
    sources = {
        op.results[0]: functools.partial(
            recorder.source, op, weights_file, (weights if op.is_weight else inputs).get(name)
        )
        for op in graph.ops
        if (op.is_weight or op.name in INPUTS) and (name := op.attributes["name"]) is not None
    }
    ops = [op for op in graph.program.body.ops if not stopped or op.id < stopped["op"]]
    try:
        recorder.run([op for op in ops if not op.is_weight], sources, [])
    except PaddleError as error:
        stopped = {"op": error.op, "message": str(error), "incapable": error.incapable}
    return {
        "refs": recorder.refs,
        "steps": recorder.steps,
        "executions": list(recorder.executions.items()),
        "widened": sorted(recorder.widened),
        "longest_loop": recorder.longest_loop,
        "stopped": stopped,
        "work": recorder.ops_run,
    }


def symbolic_shapes(workspace: Workspace, program: str) -> Json:
    """The text of Paddle's symbolic inference for each op, in depth-first order."""
    try:
        loaded = load_program(workspace, workspace.store.get_object(program))
        passes = PassManager()
        libpaddle.pir.infer_symbolic_shape_pass(passes, loaded)
        passes.run(loaded)
    except (RuntimeError, ValueError, NotImplementedError):
        return {"texts": []}
    texts, pending = [], list(loaded.global_block().ops)[::-1]
    while pending:
        op = pending.pop()
        texts.append(op.str_attr("sym_shape_str") if op.has_attr("sym_shape_str") else "")
        pending += [inner for block in op.blocks() for inner in block.ops][::-1]
    return {"texts": texts}
