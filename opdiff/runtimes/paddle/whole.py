"""Run a whole model in Paddle, and keep only its outputs."""

import functools
from typing import Any

import numpy as np

from opdiff.jobs.draws import DrawsRecorded, RecordDraws
from opdiff.jobs.failure import FailedError
from opdiff.jobs.infer_paddle import ModelOutputs, RunModel, RunSample
from opdiff.program.cut import cut
from opdiff.program.graph import Graph
from opdiff.program.model import DEQUANTIZE, FETCH, INPUTS
from opdiff.program.trace import Ref, RefRow
from opdiff.program.weights import Array
from opdiff.runtimes.paddle.interpreter import Interpreter, Sources
from opdiff.runtimes.paddle.kernels import Executor, PaddleError
from opdiff.runtimes.paddle.record import read_source
from opdiff.runtimes.workspace import Workspace
from opdiff.store.keys import key


def _run_whole(
    workspace: Workspace, job: RunModel, sources: Sources, leaves: list[int]
) -> list[Array] | None:
    """None where Paddle's executor fails, would keep state, or is known to be wrong."""
    graph = workspace.graph(job.program)
    if any(op.blocks or op.name == DEQUANTIZE for op in graph.ops) or any(
        declared.kind == "array" for declared in graph.types.values()
    ):
        return None
    ops = [op for op in graph.ops if graph.is_computation(op) or graph.is_literal(op)]
    try:
        whole = workspace.latest(
            "cut", job.program, lambda: cut(graph, ops, leaves, bake="nothing")
        )
        executor = workspace.latest("model", job.program, lambda: Executor(workspace, whole.text))
        results = executor.run((p.name, sources[graph.home(p.leaf)]().tensor) for p in whole.inputs)
    except (RuntimeError, ValueError, IndexError, KeyError):
        workspace.drop("model")
        return None
    return [np.asarray(result) for result in results]


def _run_stepped(interpreter: Interpreter, sources: Sources, leaves: list[int]) -> list[Array]:
    graph = interpreter.graph
    ops = [op for op in graph.program.body.ops if op.name not in (FETCH, *INPUTS)]
    try:
        found = interpreter.run(ops, sources, leaves)
    except PaddleError as error:
        op = graph.ops[error.op]
        raise FailedError("paddle", f"At op {op.id} ({op.name}): {error}") from None
    return [found[leaf].tensor for leaf in leaves]


def fetched_leaves(graph: Graph) -> list[int]:
    reads = (leaf for op in graph.program.outputs for leaf in graph.reads[op.id])
    return [leaf for leaf in dict.fromkeys(reads) if graph.types[leaf].kind == "tensor"]


def sources_of(workspace: Workspace, job: RunSample[Any]) -> Sources:
    """How to read each input and weight."""
    return {
        op.results[0]: functools.partial(read_source, workspace, job, op)
        for op in workspace.graph(job.program).ops
        if op.is_weight or op.name in INPUTS
    }


def run_model(workspace: Workspace, job: RunModel) -> ModelOutputs:
    graph = workspace.graph(job.program)
    leaves, sources = fetched_leaves(graph), sources_of(workspace, job)
    if (results := _run_whole(workspace, job, sources, leaves)) is None:
        results = _run_stepped(Interpreter(workspace, graph), sources, leaves)
    refs: list[RefRow] = []
    for leaf, array in zip(leaves, results, strict=True):
        workspace.store.put_value(name := key(job.key, leaf), array)
        refs.append((name, array.dtype.name, array.shape, []))
    return ModelOutputs(leaves, refs)


def record_draws(workspace: Workspace, job: RecordDraws) -> DrawsRecorded:
    def stored(which: int | str, array: Array) -> Ref:
        workspace.store.put_value(name := key(job.key, which), array)
        return Ref(name, array.dtype.name, array.shape)

    interpreter = Interpreter(workspace, workspace.graph(job.program))
    interpreter.watch(job.ports)
    leaves = fetched_leaves(interpreter.graph)
    results = _run_stepped(interpreter, sources_of(workspace, job), leaves)
    return DrawsRecorded(
        {name: stored(name, array) for name, array in interpreter.watched().items()},
        [(leaf, stored(leaf, array).key) for leaf, array in zip(leaves, results, strict=True)],
    )
