"""Run a model in Paddle and record every op's operands and results in the store."""

import contextlib
import functools
import json
from collections import Counter
from typing import Any

import numpy as np
from paddle.base import libpaddle
from paddle.pir import PassManager
from paddle.static import Program as PaddleProgram

from opdiff.errors import LostError, OpdiffError
from opdiff.jobs.infer_paddle import InferShapes, RecordTrace, RunSample, SymbolicShapes
from opdiff.judge.measure import is_blank
from opdiff.limits import SAMPLES_PER_DOUBLING
from opdiff.program.graph import Graph
from opdiff.program.model import FETCH, INPUTS, Block, Json, Op
from opdiff.program.trace import ARRAY, RefRow, StepNotes, StepRow, Stop, TraceRecord
from opdiff.program.weights import unsaved_buffer
from opdiff.runtimes.memory import limiting_memory
from opdiff.runtimes.paddle.interpreter import Interpreter, KeyedValue, Values
from opdiff.runtimes.paddle.kernels import PaddleError, load_program, program_text
from opdiff.runtimes.workspace import Workspace
from opdiff.store.keys import array_key, key

_SHAPE_DATA_ELEMENTS = 16


def is_sampled(execution: int, first: int) -> bool:
    """All of the first executions of a block are recorded, then ever fewer."""
    stride = max(1, (1 << execution.bit_length()) // (2 * SAMPLES_PER_DOUBLING))
    return execution < first or execution % stride == 0


def read_source(workspace: Workspace, job: RunSample[Any], op: Op) -> KeyedValue:
    """The value of an input or a weight."""
    name = op.attributes["name"]
    if not op.is_weight and name in job.inputs:
        return KeyedValue(job.inputs[name], workspace.store.get_value(job.inputs[name])[0])
    if op.is_weight and (weight := job.weights.get(name)):
        return KeyedValue(weight.key, weight.read(job.weights_file))
    array = unsaved_buffer(workspace.graph(job.program).types[op.results[0]])
    return KeyedValue(array_key(array), array)


class _Recorder(Interpreter):
    def __init__(self, workspace: Workspace, graph: Graph, job: RecordTrace) -> None:
        super().__init__(workspace, graph, computed_by=job.computed_by)
        self.job = job
        self.steps: list[StepRow] = []
        self.refs: list[RefRow] = []
        self.numbers: dict[str, int] = {}
        self.stored: set[str] = set()
        self.blank: list[int] = []
        self.executions: Counter[int] = Counter()
        self.block_runs: Counter[tuple[int | None, int]] = Counter()
        self.longest_loop = 0
        self.unforced = set(job.forced)

    def enter(self, block: Block) -> None:
        if block.ops:
            self.block_runs[block.ops[0].parent, block.ops[0].branch] += 1

    def wanted(self, op: Op) -> bool:
        return is_sampled(max(self.block_runs[op.parent, op.branch] - 1, 0), self.job.iterations)

    def step(self, op: Op) -> None:
        if op.name == FETCH:
            reads = {k: self.values[self.graph.home(k)] for k in self.graph.reads[op.id]}
            self.finish(op, reads, {}, None)
        elif op.name in INPUTS and not op.is_weight:
            self.values[op.results[0]]  # Symbols are bound from inputs, so all are recorded first.
        else:
            super().step(op)

    def control(self, op: Op) -> tuple[Values, int | None]:
        condition, *state = self.operands_of(op.operands)
        taken = 0 if condition.tensor.all() else 1
        for branch, block in enumerate(op.blocks):
            if branch != taken and (op.id, branch) in self.unforced:
                self.unforced.remove((op.id, branch))
                before, iteration = dict(self.values), self.iteration
                # The block may well need the condition that does not hold.
                with contextlib.suppress(PaddleError, OpdiffError):
                    self.run_block(block, state)
                self.values.clear()
                self.values.update(before)
                self.iteration = iteration
        return super().control(op)

    def source(self, op: Op) -> KeyedValue:
        """Read and record an input or a weight."""
        leaf, value = op.results[0], self._stored_source(op)
        value = value or read_source(self.workspace, self.job, op)
        return self.finish(op, {}, {leaf: value}, None)[leaf]

    def _stored_source(self, op: Op) -> KeyedValue | None:
        """The store holds the inputs, and the weights that another sample has recorded."""
        name, job = op.attributes["name"], self.job
        weight = job.weights.get(name) if op.is_weight else None
        if stored := weight.key if weight else not op.is_weight and job.inputs.get(name):
            with contextlib.suppress(LostError):
                value = KeyedValue(stored, self.workspace.store.get_value(stored)[0])
                self.stored.add(stored)
                return value
        return None

    def compute(self, op: Op, reads: Values) -> Values:
        if not self.job.reuse:
            return super().compute(op, reads)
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
        return {leaf: KeyedValue(keys[leaf], array) for leaf, (array, _) in found.items()}

    def finish(self, op: Op, reads: Values, writes: Values, trips: int | None) -> Values:
        self.executions[op.id] += 1
        self.longest_loop = max(self.longest_loop, trips or 0)
        if not self.wanted(op):
            return writes
        notes = {"random": op.id in self.random, "widened": op.id in self.widened}
        from_shapes = op.id in self.graph.from_shapes and not self.graph.is_literal(op)
        sizes = tuple(
            (leaf, data.reshape(-1).tolist())
            for leaf, value in writes.items()
            if from_shapes and isinstance(data := value.content, np.ndarray)
            if data.dtype.kind == "i" and data.size <= _SHAPE_DATA_ELEMENTS
        )
        read = [(leaf, self._keep(value, {})) for leaf, value in reads.items()]
        written = [(leaf, self._keep(value, notes)) for leaf, value in writes.items()]
        self.steps.append(
            (op.id, self.iteration, read, written, StepNotes(notes["random"], trips, sizes))
        )
        return writes

    def _keep(self, value: KeyedValue, notes: Json) -> int:
        if value.key in self.numbers:
            return self.numbers[value.key]
        if isinstance(value.content, tuple):
            length = KeyedValue(key("length", len(value.content)), value.pick(0))
            items = [self._keep(item, {}) for item in (length, *value.content)]
            self.refs.append((value.key, ARRAY, (len(value.content),), items))
        else:
            if value.key not in self.stored:
                self.workspace.store.put_value(value.key, value.content, notes)
            if is_blank(value.content):
                self.blank.append(len(self.refs))
            self.refs.append((value.key, value.content.dtype.name, value.content.shape, []))
        self.numbers[value.key] = len(self.refs) - 1
        return len(self.refs) - 1


def _check_version(workspace: Workspace, graph: Graph) -> None:
    known = json.loads(program_text(workspace, PaddleProgram()))["base_code"]["version"]
    if (version := graph.program.header["version"]) > known:
        raise OpdiffError(
            f"The model was saved in PIR version {version}, and the installed Paddle reads up to "
            f"{known}. Install the Paddle release that saved it, or a later one."
        )


def trace(workspace: Workspace, job: RecordTrace) -> TraceRecord:
    """Values that the store already holds are read, not computed."""
    graph, stop = workspace.graph(job.program), job.stop
    _check_version(workspace, graph)
    recorder = _Recorder(workspace, graph, job)
    sources = {
        op.results[0]: functools.partial(recorder.source, op)
        for op in graph.ops
        if op.is_weight or op.name in INPUTS
    }
    ops = [op for op in graph.program.body.ops if not stop or op.id < stop.op]
    memory, threads = job.memory, recorder.kernels.threads
    try:
        with limiting_memory(memory, threads) if memory else contextlib.nullcontext():
            recorder.run([op for op in ops if not op.is_weight], sources, [])
    except PaddleError as error:
        stop = Stop(error.op, str(error), error.paddles_fault)
    return TraceRecord(
        recorder.refs, recorder.steps, list(recorder.executions.items()), sorted(recorder.widened),
        recorder.longest_loop, stop, recorder.ops_run, recorder.blank,
    )  # fmt: skip


def symbolic_shapes(workspace: Workspace, job: InferShapes) -> SymbolicShapes:
    try:
        loaded = load_program(workspace, workspace.store.get_object(job.program))
        passes = PassManager()
        libpaddle.pir.infer_symbolic_shape_pass(passes, loaded)
        passes.run(loaded)
    except (RuntimeError, ValueError, NotImplementedError):
        return SymbolicShapes([])
    texts, pending = [], list(loaded.global_block().ops)[::-1]
    while pending:
        op = pending.pop()
        texts.append(op.str_attr("sym_shape_str") if op.has_attr("sym_shape_str") else "")
        pending += [inner for block in op.blocks() for inner in block.ops][::-1]
    return SymbolicShapes(texts)
