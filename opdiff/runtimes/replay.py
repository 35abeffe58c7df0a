"""Rerun a piece of the model in Paddle with one thing changed.

A *piece* is JSON: ``program``, ``ops`` (ids), ``sources`` (leaves with their Refs) and ``outputs``
(ONNX names to a leaf and an item).
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opdiff.judge.measure import is_float, magnitude, measure
from opdiff.program.cut import cut
from opdiff.program.graph import Graph
from opdiff.program.model import Json, Op
from opdiff.program.trace import ARRAY, Ref, as_ref
from opdiff.program.weights import Array
from opdiff.runtimes import trials
from opdiff.runtimes.failure import FailedError, paddle_message
from opdiff.runtimes.interpreter import Interpreter, Value, Values
from opdiff.runtimes.kernels import Executor, PaddleError
from opdiff.runtimes.workspace import Workspace

_JITTERS = 6
_JITTER_BYTES = 2**24

Change = Callable[[int, Array], Array]


def _unchanged(leaf: int, array: Array) -> Array:
    return array


def _load(workspace: Workspace, leaf: int, ref: Ref, change: Change) -> Value:
    if ref.dtype == ARRAY:
        return Value(ref.key, tuple(_load(workspace, leaf, item, change) for item in ref.items[1:]))
    return Value(ref.key, change(leaf, workspace.value(ref.key)))


def _play(interpreter: Interpreter, piece: Json, change: Change = _unchanged) -> dict[str, Array]:
    sources = {
        leaf: functools.partial(_load, interpreter.workspace, leaf, as_ref(ref), change)
        for leaf, ref in piece["sources"]
    }
    ops = [interpreter.graph.ops[k] for k in piece["ops"]]
    leaves = [leaf for leaf, _ in piece["outputs"].values()]
    try:
        values = interpreter.run(ops, sources, [*leaves, *piece.get("keep", ())])
        return {name: values[leaf].pick(item) for name, (leaf, item) in piece["outputs"].items()}
    except (PaddleError, IndexError) as error:
        raise FailedError("paddle", str(error)) from None


def _error(exact: Array, got: Any) -> float | None:
    """The error against a float64 result, or None where the two are not comparable."""
    if not hasattr(got, "shape"):
        return None
    difference = measure(exact, got.astype(exact.dtype) if is_float(got) else got)
    return difference.error if difference.issue is None else None


def referee(workspace: Workspace, trial: Json, piece: Json) -> Json:
    """Measure both sides against the same piece run in float64."""
    graph = workspace.graph(piece["program"])
    precise, plain = Interpreter(workspace, graph, exact=True), Interpreter(workspace, graph)
    exact = _play(precise, piece)
    got = trials.outputs_of(workspace, trial)
    rulings = {
        name: {
            "onnx": _error(exact[name], got[name]),
            "paddle": _error(exact[name], workspace.value(value)) or 0.0,
            "spread": 0.0,
        }
        for name, value in trial["expect"].items()
    }
    operands = [] if trial["whole"] else list(workspace.values(trial["feeds"]).values())
    beyond = any((r["onnx"] or 0) > (r["paddle"] or 0) for r in rulings.values())
    if beyond and operands and sum(array.nbytes for array in operands) <= _JITTER_BYTES:
        for seed in range(_JITTERS):
            moved = functools.partial(_jitter, graph, seed)
            try:
                truth, own = _play(precise, piece, moved), _play(plain, piece, moved)
            except FailedError:
                break
            for name, ruling in rulings.items():
                if (
                    difference := measure(truth[name], own[name].astype(truth[name].dtype))
                ).absolute:
                    # In the units of the original result, which may be far nearer to zero.
                    shifted = exact[name] + (own[name].astype(np.float64) - truth[name])
                    same = difference.issue is None and shifted.shape == exact[name].shape
                    error = _error(exact[name], shifted) if same else None
                    ruling["spread"] = max(ruling["spread"] or 0.0, error or 0.0)
    return {
        "rulings": rulings,
        "operands": max((magnitude(a) for a in operands if is_float(a)), default=0.0),
        "float64": not precise.widened or len(piece["ops"]) > 1,
    }


def _jitter(graph: Graph, seed: int, leaf: int, array: Array) -> Array:
    source = graph.definer.get(leaf)
    if array.dtype != np.float32 or (source is not None and graph.is_literal(graph.ops[source])):
        return array
    noise = np.random.default_rng([seed, abs(leaf)]).uniform(-1e-6, 1e-6, array.shape)
    return np.asarray(array * (1 + noise), np.float32)


class _Hybrid(Interpreter):
    """Paddle, except that chosen ops get their results from their ONNX export."""

    def __init__(
        self, workspace: Workspace, graph: Graph, overrides: list[Json], edits: Mapping[int, Json]
    ) -> None:
        super().__init__(workspace, graph, edits=edits)
        self.overrides = {override["op"]: override for override in overrides}

    def finish(self, op: Op, reads: Values, writes: Values, trips: int | None) -> Values:
        if op.id not in self.overrides:
            return writes
        override = self.overrides[op.id]
        feeds = self.workspace.values(override["trial"]["feeds"])
        for name, leaf in override["inputs"].items():
            if leaf in reads:
                feeds[name] = reads[leaf].tensor
        got = trials.load(self.workspace, override["trial"], feeds).run(feeds)
        replaced = {leaf: got[name] for name, leaf in override["outputs"].items() if leaf in writes}
        return writes | {k: Value(writes[k].key, np.asarray(a)) for k, a in replaced.items()}


def altered(
    workspace: Workspace,
    piece: Json,
    trial: Json,
    against_onnx: bool,
    overrides: list[Json],
    edits: list[tuple[int, Json]],
    fills: list[tuple[int, float]],
    onnx_operands: dict[str, int],
) -> Json:
    """Run a piece with ops replaced by their exports, attributes edited or operands swapped.

    The results are measured against Paddle's own, or against the trial's ONNX outputs.
    """
    got = trials.outputs_of(workspace, trial) if against_onnx else {}
    swapped = {leaf: got[name] for name, leaf in onnx_operands.items()}
    filled = dict(fills)

    def change(leaf: int, array: Array) -> Array:
        return np.full_like(array, filled[leaf]) if leaf in filled else swapped.get(leaf, array)

    hybrid = _Hybrid(workspace, workspace.graph(piece["program"]), overrides, dict(edits))
    differences = {
        name: trials.compare(result, got[name])
        if against_onnx
        else trials.compare(workspace.value(trial["expect"][name]), result)
        for name, result in _play(hybrid, piece, change).items()
    }
    return {"differences": differences}


def native(workspace: Workspace, piece: Json, expect: dict[str, str]) -> Json:
    """Let Paddle run a piece in one go, to confirm that stepping through it changed nothing."""
    graph = workspace.graph(piece["program"])
    leaves = [leaf for leaf, _ in piece["outputs"].values()]
    whole = cut(graph, [graph.ops[k] for k in piece["ops"]], leaves, bake="nothing")
    sources = {graph.home(leaf): as_ref(ref).key for leaf, ref in piece["sources"]}
    feeds = {p.name: workspace.value(sources[graph.home(p.leaf)]).copy() for p in whole.inputs}
    try:
        results = Executor(workspace, whole.text).run(feeds)
    except (RuntimeError, ValueError, IndexError) as error:
        raise FailedError("paddle", paddle_message(error)) from None
    pairs = zip(piece["outputs"], results, strict=True)
    return {"differences": {n: trials.compare(workspace.value(expect[n]), r) for n, r in pairs}}


def repeat(workspace: Workspace, trial: Json | None, piece: Json, times: int) -> Json:
    """The largest difference between runs on the same operands, for each side that varies."""
    interpreter = Interpreter(workspace, workspace.graph(piece["program"]))

    def in_paddle() -> dict[str, Array]:
        interpreter.draw += 1
        return _play(interpreter, piece)

    sides: dict[str, Callable[[], dict[str, Array]]] = {"paddle": in_paddle}
    if trial:
        feeds = workspace.values(trial["feeds"])
        sides["onnx"] = functools.partial(trials.Loaded(workspace, trial, feeds).run, feeds)
    varies: Json = {}
    for side, once in sides.items():
        first = once()
        for _ in range(times - 1):
            for name, result in once().items():
                difference = measure(first[name], result)
                if difference.issue or difference.error:
                    varies[side] = max(varies.get(side, 0.0), difference.error)
    return {"varies": varies}
