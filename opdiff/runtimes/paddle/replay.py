"""Rerun some ops of the model in Paddle, with one thing changed."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from opdiff.errors import LostError
from opdiff.jobs.failure import FailedError
from opdiff.jobs.infer_onnx import Alter, Referee, Refereed, Repeat, RunToRunErrors
from opdiff.jobs.infer_paddle import (
    Computed,
    Differences,
    EqualValues,
    FindEqualValues,
    PaddleRun,
    RunNatively,
    RunOps,
)
from opdiff.judge.measure import Ruling, is_float, magnitude, measure
from opdiff.messages import paddle_message
from opdiff.program.cut import cut
from opdiff.program.graph import Graph
from opdiff.program.model import Op
from opdiff.program.trace import ARRAY, Ref
from opdiff.program.weights import Array
from opdiff.runtimes.onnx import runs
from opdiff.runtimes.paddle.interpreter import Interpreter, KeyedValue, Values
from opdiff.runtimes.paddle.kernels import Data, Executor, PaddleError
from opdiff.runtimes.workspace import Workspace
from opdiff.store.keys import array_key, key

_JITTERS = 6
_JITTER_BYTES = 2**24

Substitution = Callable[[int, Array], Array]


def _unchanged(leaf: int, array: Array) -> Array:
    return array


def _load(workspace: Workspace, leaf: int, ref: Ref, change: Substitution) -> KeyedValue:
    if ref.dtype == ARRAY:
        return KeyedValue(
            ref.key, tuple(_load(workspace, leaf, item, change) for item in ref.items[1:])
        )
    return KeyedValue(ref.key, change(leaf, workspace.value(ref.key)))


def _run_ops(
    interpreter: Interpreter, run: PaddleRun, change: Substitution = _unchanged
) -> dict[str, Array]:
    sources = {
        leaf: functools.partial(_load, interpreter.workspace, leaf, ref, change)
        for leaf, ref in run.sources.items()
    }
    ops = [interpreter.graph.ops[k] for k in run.ops]
    interpreter.watch(run.watched)
    try:
        values = interpreter.run(ops, sources, [leaf for leaf, _ in run.outputs.values()])
        found = {name: values[leaf].pick(item) for name, (leaf, item) in run.outputs.items()}
        return found | interpreter.watched()
    except (PaddleError, IndexError) as error:
        raise FailedError("paddle", str(error)) from None


def run_ops(workspace: Workspace, job: RunOps) -> Computed:
    results = _run_ops(Interpreter(workspace, workspace.graph(job.paddle.program)), job.paddle)
    rows = {name: (array_key(a), a.dtype.name, a.shape) for name, a in results.items()}
    for name, (stored, _, _) in rows.items():
        workspace.store.put_value(stored, results[name])
    return Computed(rows)


def find_equal_values(workspace: Workspace, job: FindEqualValues) -> EqualValues:
    precise = Interpreter(workspace, workspace.graph(job.paddle.program), exact=True)
    results = _run_ops(precise, job.paddle).values()
    return EqualValues(any(np.unique(array).size < array.size for array in results))


def _error(exact: Array, got: Any, floored: bool = False) -> float | None:
    """The error against a float64 result, or None where the two are not comparable."""
    if not hasattr(got, "shape"):
        return None
    got = runs.widen(exact, got)
    difference = measure(exact, got.astype(exact.dtype) if is_float(got) else got, floored=floored)
    return difference.error if difference.issue is None else None


def _in_float64(precise: Interpreter, job: Referee) -> dict[str, Array]:
    """The results of a whole model are stored, since several files are measured against them."""
    if not job.onnx.whole or len(job.paddle.ops) <= 1:
        return _run_ops(precise, job.paddle)
    store, sources = precise.workspace.store, key(job.REVISION, sorted(job.paddle.values))
    keys = {name: key("float64", sources, own) for name, own in job.onnx.expect.items()}
    if job.reuse:
        with contextlib.suppress(LostError):
            return {name: store.get_value(stored)[0] for name, stored in keys.items()}
    exact = _run_ops(precise, job.paddle)
    for name, stored in keys.items():
        store.put_value(stored, exact[name])
    return exact


def referee(workspace: Workspace, job: Referee) -> Refereed:
    graph, expect = workspace.graph(job.paddle.program), job.onnx.expect
    precise, plain = Interpreter(workspace, graph, exact=True), Interpreter(workspace, graph)
    exact = _in_float64(precise, job)
    got = runs.outputs_of(workspace, job.onnx)
    against = functools.partial(_error, floored=job.onnx.floored)
    theirs = {name: against(exact[name], got[name]) for name in expect}
    own = {name: against(exact[name], workspace.value(expect[name])) or 0.0 for name in expect}
    spread = dict.fromkeys(expect, 0.0)
    operands = [] if job.onnx.whole else list(workspace.values(job.onnx.feeds).values())
    beyond = any((theirs[name] or 0) > own[name] for name in expect)
    is_cheap = operands and sum(array.nbytes for array in operands) <= _JITTER_BYTES
    if job.nearby or (beyond and is_cheap):
        for name, error in _errors_nearby(precise, plain, job.paddle, exact):
            spread[name] = max(spread.get(name, 0.0), error)
    return Refereed(
        {name: Ruling(theirs[name], own[name], spread[name]) for name in expect},
        operands=max((magnitude(a) for a in operands if is_float(a)), default=0.0),
        float64=not precise.widened or len(job.paddle.ops) > 1,
    )


def _errors_nearby(
    precise: Interpreter, plain: Interpreter, run: PaddleRun, exact: dict[str, Array]
) -> Iterator[tuple[str, float]]:
    """Paddle's own rounding errors on slightly moved operands."""
    for seed in range(_JITTERS):
        moved = functools.partial(_jitter, plain.graph, seed)
        try:
            truth, own = _run_ops(precise, run, moved), _run_ops(plain, run, moved)
        except FailedError:
            return
        for name in exact:
            difference = measure(truth[name], own[name].astype(truth[name].dtype))
            comparable = not difference.issue and own[name].shape == exact[name].shape
            if comparable and difference.absolute:
                # In the units of the original result, which may be far nearer to zero.
                shifted = exact[name] + (own[name].astype(np.float64) - truth[name])
                yield name, _error(exact[name], shifted) or 0.0


def _jitter(graph: Graph, seed: int, leaf: int, array: Array) -> Array:
    source = graph.definer.get(leaf)
    if array.dtype != np.float32 or (source is not None and graph.is_literal(graph.ops[source])):
        return array
    noise = np.random.default_rng([seed, abs(leaf)]).uniform(-1e-6, 1e-6, array.shape)
    return np.asarray(array * (1 + noise), np.float32)


class _OverridingInterpreter(Interpreter):
    """Paddle, except that chosen ops get their results from their ONNX export."""

    def __init__(self, workspace: Workspace, job: Alter) -> None:
        super().__init__(workspace, workspace.graph(job.paddle.program), edits=dict(job.edits))
        self.overrides = {override.op: override for override in job.overrides}

    def finish(self, op: Op, reads: Values, writes: Values, trips: int | None) -> Values:
        if op.id not in self.overrides:
            return writes
        override = self.overrides[op.id]
        feeds = self.workspace.values(override.onnx.feeds)
        feeds |= {
            name: reads[leaf].tensor for name, leaf in override.inputs.items() if leaf in reads
        }
        got = runs.load(self.workspace, override.onnx, feeds).run(feeds)
        replaced = {leaf: got[name] for name, leaf in override.outputs.items() if leaf in writes}
        return writes | {k: KeyedValue(writes[k].key, np.asarray(a)) for k, a in replaced.items()}


def alter(workspace: Workspace, job: Alter) -> Differences:
    got = runs.outputs_of(workspace, job.onnx) if job.against_onnx else {}
    swapped = {leaf: got[name] for name, leaf in job.onnx_operands.items()}
    filled = dict(job.fills)

    def change(leaf: int, array: Array) -> Array:
        return np.full_like(array, filled[leaf]) if leaf in filled else swapped.get(leaf, array)

    pairs = _run_ops(_OverridingInterpreter(workspace, job), job.paddle, change).items()
    if job.against_onnx:
        return Differences({n: runs.compare(r, got[n]) for n, r in pairs})
    return Differences({n: runs.compare(workspace.value(job.onnx.expect[n]), r) for n, r in pairs})


def run_natively(workspace: Workspace, run: PaddleRun) -> dict[str, Data]:
    graph = workspace.graph(run.program)
    leaves = [leaf for leaf, _ in run.outputs.values()]
    whole = cut(graph, [graph.ops[k] for k in run.ops], leaves, bake="nothing")
    sources = {graph.home(leaf): ref.key for leaf, ref in run.sources.items()}
    feeds = ((p.name, workspace.value(sources[graph.home(p.leaf)])) for p in whole.inputs)
    try:
        results = Executor(workspace, whole.text).run(feeds)
    except (RuntimeError, ValueError, IndexError) as error:
        raise FailedError("paddle", paddle_message(error)) from None
    return dict(zip(run.outputs, results, strict=True))


def native(workspace: Workspace, job: RunNatively) -> Differences:
    pairs = run_natively(workspace, job.paddle).items()
    return Differences({n: runs.compare(workspace.value(job.expect[n]), r) for n, r in pairs})


def repeat(workspace: Workspace, job: Repeat) -> RunToRunErrors:
    interpreter = Interpreter(workspace, workspace.graph(job.paddle.program))
    feeds = workspace.values(job.onnx.feeds)

    def in_paddle() -> dict[str, Array]:
        interpreter.draw += 1
        return _run_ops(interpreter, job.paddle)

    sides: dict[Literal["paddle", "onnx"], Callable[[], dict[str, Array]]] = {
        "paddle": in_paddle,
        "onnx": functools.partial(runs.LoadedRun(workspace, job.onnx, feeds).run, feeds),
    }
    varies: dict[Literal["paddle", "onnx"], float] = {}
    for side, once in sides.items():
        first = once()
        for _ in range(job.times - 1):
            for name, result in once().items():
                difference = measure(first[name], result)
                if difference.issue or difference.error:
                    varies[side] = max(varies.get(side, 0.0), difference.error)
    return RunToRunErrors(varies)
