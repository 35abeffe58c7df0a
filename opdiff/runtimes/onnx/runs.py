"""Run an export, or part of one, on Paddle's values and measure what comes out."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from opdiff.jobs.failure import FailedError
from opdiff.jobs.infer_onnx import Measure, Measured, OnnxRun, Tap
from opdiff.jobs.infer_paddle import Differences
from opdiff.jobs.repair import CountDiffering, MeasureWithSlack, Shares, TakeTallies, Tallies
from opdiff.judge.agreement import tallies
from opdiff.judge.meaning import difference_map, meaning
from opdiff.judge.measure import (
    Difference,
    WorstElement,
    details,
    in_any_order,
    measure,
    measure_layout,
)
from opdiff.judge.shares import differing_elements, differing_rows, moved_closer
from opdiff.limits import GPU_SESSIONS
from opdiff.onnx_writer.lowerings.lower import as_pairs
from opdiff.program.weights import Array
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.onnx.graphs import Carver, Feed
from opdiff.runtimes.runners.providers import RUNNERS
from opdiff.runtimes.runners.runner import Runner
from opdiff.runtimes.workspace import Workspace
from opdiff.targets import Target

_SEGMENT_NODES = 500
_NODES_LISTED = 50
# What a loaded session costs beyond its model's bytes, for the cache's accounting.
_SESSION_BYTES = 2**17


def carver(workspace: Workspace, export: Sequence[str]) -> Carver:
    return workspace.latest(
        "carver", export[0], lambda: Carver(onnx.load_from_string(workspace.export(export)))
    )


def start(workspace: Workspace, model: onnx.ModelProto | bytes, target: Target) -> Runner:
    content = model if isinstance(model, bytes) else model.SerializeToString()
    return RUNNERS[target.provider](content, workspace.store.root / "objects", target)


def run_nodes(
    workspace: Workspace,
    run: OnnxRun,
    nodes: Sequence[int],
    feeds: Mapping[str, Feed],
    outputs: Sequence[str],
) -> list[Any] | None:
    """Run some nodes of an export. Gives None if the runtime refuses them."""
    model, names = carver(workspace, run.export).carve(nodes, feeds, outputs)
    if run.bound:
        graphs.bound_loops(model, run.bound)
    try:
        return start(workspace, model, run.target).run(names, feeds)
    except FailedError as error:
        if error.failure.kind not in ("refused", "invalid_graph"):
            raise
        return None


class LoadedRun:
    """A run's graph, ready to run. If ``seeded``, each load gives the same series of draws."""

    def __init__(
        self, workspace: Workspace, run: OnnxRun, feeds: Mapping[str, Feed], seeded: bool = False
    ) -> None:
        self.outputs: list[str] = list(run.expect)
        self.names = self.outputs
        self.nodes: list[str] = []
        model: onnx.ModelProto | bytes
        if run.carve:
            source = carver(workspace, run.export)
            needed = source.nodes_for(self.outputs, feeds)
            model, self.names = source.carve(needed, feeds, self.outputs)
            nodes = (source.nodes[k] for k in needed)
            working = [node for node in nodes if node.op_type not in graphs.NOT_COMPUTING]
            self.nodes = [graphs.label(node) for node in working[-_NODES_LISTED:]]
        else:
            model = workspace.export(run.export)
        if run.any_rank:
            model = onnx.load_from_string(model) if isinstance(model, bytes) else model
            for value in (*model.graph.input, *model.graph.output):
                value.type.tensor_type.ClearField("shape")
        if run.bound:
            model = onnx.load_from_string(model) if isinstance(model, bytes) else model
            graphs.bound_loops(model, run.bound)
            if run.count_trips and graphs.count_trips(model):
                self.outputs = [*self.outputs, graphs.TRIPS]
                self.names = [*self.names, graphs.TRIPS]
        if seeded:
            model = onnx.load_from_string(model) if isinstance(model, bytes) else model
            graphs.seed_random_nodes(model)
        self.size = len(model) if isinstance(model, bytes) else 0
        self.runner = start(workspace, model, run.target)

    def run(self, feeds: Mapping[str, Feed]) -> dict[str, Any]:
        if not self.outputs:
            return {}
        real = {name: x if isinstance(x, list) else as_pairs(x) for name, x in feeds.items()}
        return dict(zip(self.outputs, self.runner.run(self.names, real), strict=True))


def load(workspace: Workspace, run: OnnxRun, feeds: Mapping[str, Feed]) -> LoadedRun:
    """Probes of equal ops, and of every iteration, share one session."""
    workspace.drop("export")
    if run.carve or run.whole:
        return LoadedRun(workspace, run, feeds)
    which = run.export, tuple(run.expect), run.target, run.bound, run.count_trips, run.any_rank
    make = functools.partial(LoadedRun, workspace, run, feeds)
    if run.target.gpu:
        return workspace.latest("gpu", which, make, GPU_SESSIONS)
    return workspace.cached(which, make, lambda loaded: loaded.size + _SESSION_BYTES)


def _kept_loaded(workspace: Workspace, run: OnnxRun, feeds: Mapping[str, Feed]) -> LoadedRun:
    """For one of many runs of a whole export."""
    which = run.export, tuple(run.expect), run.target, run.bound
    workspace.drop("model")
    return workspace.latest("export", which, lambda: LoadedRun(workspace, run, feeds))


def outputs_of(workspace: Workspace, run: OnnxRun) -> dict[str, Any]:
    feeds = workspace.values(run.feeds)
    return load(workspace, run, feeds).run(feeds)


def widen(expected: Array, got: Any) -> Any:
    """In an export, pairs stand for complex numbers, and float16 may stand for float32."""
    if expected.dtype.kind == "c" and np.shape(got)[-1:] == (2,) and got.dtype.kind == "f":
        return np.asarray(got[..., 0] + 1j * got[..., 1])
    converted = expected.dtype == "float32" and getattr(got, "dtype", None) == "float16"
    return got.astype("float32") if converted else got


def compare(
    expected: Array, got: Any, loose: bool = False, like: Array | None = None, floored: bool = False
) -> Difference:
    if not hasattr(got, "shape"):
        raise FailedError("invalid_graph", "The export yields a sequence in place of a tensor.")
    got = widen(expected, got)
    if loose:
        return measure_layout(expected, got)
    return measure(expected, got, like=like, floored=floored)


def measure_run(workspace: Workspace, job: Measure) -> Measured:
    run = job.onnx
    feeds = workspace.values(run.feeds)
    loaded = (_kept_loaded if job.one_of_many and not run.carve else load)(workspace, run, feeds)
    got, like = loaded.run(feeds), next(iter(feeds.values()), None)
    differences, histograms, meanings = {}, {}, {}
    private: dict[str, list[WorstElement] | str] = {}
    for name, value in run.expect.items():
        expected = workspace.value(value)
        differences[name] = compare(expected, got[name], name in run.loose, like, run.floored)
        result = widen(expected, got[name])
        if run.unordered is not None:
            found = differences[name]
            differences[name] = in_any_order(found, expected, result, run.unordered, like)
        if job.detail:
            histograms[name], private[name] = details(expected, result)
        elif run.whole and not run.carve and name not in run.loose:
            meanings[name] = meaning(expected, result)
            if where := difference_map(expected, result):
                private[name] = where
    trips = len(got[graphs.TRIPS]) if graphs.TRIPS in got else None
    providers = loaded.runner.providers
    return Measured(differences, providers, loaded.nodes, trips, histograms, private, meanings)


def _pairs(
    workspace: Workspace, run: OnnxRun, slack: Mapping[str, float]
) -> dict[str, tuple[Array, Array]]:
    """Paddle's value of each output, and ONNX's moved towards it by the slack."""
    feeds = workspace.values(run.feeds)
    got = _kept_loaded(workspace, run, feeds).run(feeds)
    expected = {name: workspace.value(key) for name, key in run.expect.items()}
    return {k: (x, moved_closer(x, got[k], slack.get(k, 0))) for k, x in expected.items()}


def measure_with_slack(workspace: Workspace, job: MeasureWithSlack) -> Differences:
    pairs = _pairs(workspace, job.onnx, job.slack).items()
    return Differences({name: compare(*pair, name in job.onnx.loose) for name, pair in pairs})


def count_differing(workspace: Workspace, job: CountDiffering) -> Shares:
    pairs = _pairs(workspace, job.onnx, {})
    return Shares(
        {name: differing_elements(*pair, job.tolerance) for name, pair in pairs.items()},
        {name: differing_rows(*pair, job.tolerance) for name, pair in pairs.items()},
    )


def take_tallies(workspace: Workspace, job: TakeTallies) -> Tallies:
    return Tallies(tallies(_pairs(workspace, job.onnx, job.slack), job.tolerance))


def tap(workspace: Workspace, job: Tap) -> Differences:
    """Run the model a segment at a time.

    Only values that a later segment reads are carried on, so memory stays within the budget.
    A segment that fails ends the run; the taps before it still count.
    """
    run = job.onnx
    source = carver(workspace, run.export)
    fed = workspace.values(run.feeds)
    order = [k for k in source.nodes_for(run.expect, fed) if source.nodes[k].op_type != "Constant"]
    last_read = {name: k for k in order for name in source.inputs[k]}
    live: dict[str, Feed] = dict(fed)
    differences = {}
    for segment in _segments(source, order, job.sizes, job.budget):
        made = [name for k in segment for name in source.nodes[k].output if name]
        carried = {name for name in (*live, *made) if last_read.get(name, -1) > segment[-1]}
        wanted = [name for name in made if name in run.expect or name in carried]
        if not wanted:
            continue
        read = {
            source.producer.get(n, -1) for k in segment for n in source.inputs[k] if n not in live
        }
        constants = [k for k in read if k >= 0 and source.nodes[k].op_type == "Constant"]
        results = run_nodes(workspace, run, sorted([*constants, *segment]), live, wanted)
        if results is None:
            break
        live = {name: value for name, value in live.items() if name in carried}
        while wanted:
            name, got = wanted.pop(), results.pop()
            if name in run.expect and hasattr(got, "shape"):
                expected = workspace.store.get_value(run.expect[name])[0]
                differences[name] = compare(expected, got, name in run.loose)
            if name in carried:
                live.setdefault(name, got)
    return Differences(differences)


def _segments(
    source: Carver, order: list[int], sizes: Mapping[str, int], budget: int
) -> Iterator[list[int]]:
    segment: list[int] = []
    total = 0
    for k in order:
        size = sum(sizes.get(name, 0) for name in source.nodes[k].output)
        if segment and (total + size > budget or len(segment) == _SEGMENT_NODES):
            yield segment
            segment, total = [], 0
        segment.append(k)
        total += size
    if segment:
        yield segment
