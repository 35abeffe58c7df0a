"""Run an export, or part of one, on Paddle's values and measure what comes out.

A *trial* is JSON: ``export`` (object names), ``feeds`` and ``expect`` (ONNX names to value keys),
``loose`` (outputs compared by shape and dtype only), ``carve`` (run only what lies between feeds
and outputs), ``bound`` (the most trips of a loop), ``trips`` (count them) and ``runtime``.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx

from opdiff.judge.measure import details, measure, measure_layout
from opdiff.program.model import Json
from opdiff.program.weights import Array
from opdiff.runtimes import onnx_graph
from opdiff.runtimes.failure import FailedError
from opdiff.runtimes.onnx_graph import Carver, Feed
from opdiff.runtimes.session import Reference, Session
from opdiff.runtimes.workspace import Workspace
from opdiff.store.keys import key

_SEGMENT_NODES = 500
_NODES_LISTED = 50
_INERT = ("Constant", "Identity")
# What a loaded session costs beyond its model's bytes, for the cache's accounting.
_SESSION_BYTES = 2**17


def carver(workspace: Workspace, export: Sequence[str]) -> Carver:
    def parse() -> Carver:
        for external in export[1:]:
            workspace.store.object_path(external)
        return Carver(onnx.load_from_string(workspace.store.get_object(export[0])))

    return workspace.latest("carver", export[0], parse)


def start(
    workspace: Workspace, model: onnx.ModelProto | bytes, runtime: Json
) -> Session | Reference:
    folder = workspace.store.root / "objects"
    if runtime["provider"] == "reference":
        return Reference(
            onnx.load_from_string(model) if isinstance(model, bytes) else model, folder
        )
    return Session(
        model if isinstance(model, bytes) else model.SerializeToString(), folder, runtime
    )


class Loaded:
    """A trial's graph, ready to run."""

    def __init__(self, workspace: Workspace, trial: Json, feeds: Mapping[str, Feed]) -> None:
        self.outputs: list[str] = list(trial["expect"])
        self.names = self.outputs
        self.nodes: list[str] = []
        model: onnx.ModelProto | bytes
        if trial["carve"]:
            source = carver(workspace, trial["export"])
            cone = source.cone(self.outputs, feeds)
            model, self.names = source.carve(cone, feeds, self.outputs)
            working = [source.nodes[k] for k in cone if source.nodes[k].op_type not in _INERT]
            self.nodes = [onnx_graph.label(node) for node in working[-_NODES_LISTED:]]
        else:
            for external in trial["export"][1:]:
                workspace.store.object_path(external)
            model = workspace.store.get_object(trial["export"][0])
        if trial["bound"]:
            model = onnx.load_from_string(model) if isinstance(model, bytes) else model
            onnx_graph.bound_loops(model, trial["bound"])
            if trial["trips"] and onnx_graph.count_trips(model):
                self.outputs = [*self.outputs, onnx_graph.TRIPS]
                self.names = [*self.names, onnx_graph.TRIPS]
        self.session = start(workspace, model, trial["runtime"])

    def run(self, feeds: Mapping[str, Feed]) -> dict[str, Any]:
        if not self.outputs:
            return {}
        return dict(zip(self.outputs, self.session.run(self.names, feeds), strict=True))


def load(workspace: Workspace, trial: Json, feeds: Mapping[str, Feed]) -> Loaded:
    """Probes of equal ops, and of every iteration, share one session."""
    if trial["carve"] or trial["whole"]:
        return Loaded(workspace, trial, feeds)
    parts = trial["export"], list(trial["expect"]), trial["runtime"], trial["bound"], trial["trips"]
    return workspace.cached(
        key(*parts),
        lambda: Loaded(workspace, trial, feeds),
        lambda loaded: loaded.session.size + _SESSION_BYTES,
    )


def outputs_of(workspace: Workspace, trial: Json) -> dict[str, Any]:
    feeds = workspace.values(trial["feeds"])
    return load(workspace, trial, feeds).run(feeds)


def widen(expected: Array, got: Any) -> Any:
    """Inside a model converted to float16, that type stands for Paddle's float32."""
    converted = expected.dtype == "float32" and getattr(got, "dtype", None) == "float16"
    return got.astype("float32") if converted else got


def compare(expected: Array, got: Any, loose: bool = False, like: Array | None = None) -> Json:
    if not hasattr(got, "shape"):
        raise FailedError("invalid_graph", "The export yields a sequence in place of a tensor.")
    got = widen(expected, got)
    return (measure_layout(expected, got) if loose else measure(expected, got, like=like)).to_json()


def run(workspace: Workspace, trial: Json, detail: bool = False) -> Json:
    """Measure a trial. One that expects nothing only proves that the export loads."""
    feeds = workspace.values(trial["feeds"])
    loaded = load(workspace, trial, feeds)
    got = loaded.run(feeds)
    result: Json = {"differences": {}, "providers": loaded.session.providers, "nodes": loaded.nodes}
    if onnx_graph.TRIPS in got:
        result["trips"] = len(got[onnx_graph.TRIPS])
    like = next(iter(feeds.values()), None)
    for name, value in trial["expect"].items():
        expected = workspace.value(value)
        result["differences"][name] = compare(expected, got[name], name in trial["loose"], like)
        if detail:
            histogram, elements = details(expected, got[name])
            result.setdefault("histograms", {})[name] = histogram
            result.setdefault("private", {})[name] = elements
    return result


def taps(workspace: Workspace, trial: Json, sizes: dict[str, int], budget: int) -> Json:
    """Run a model with every expected value tapped, a segment at a time.

    Only values that a later segment reads are carried on, so memory stays within the budget.
    A segment that fails ends the run; the taps before it still count.
    """
    source = carver(workspace, trial["export"])
    fed = workspace.values(trial["feeds"])
    order = [k for k in source.cone(trial["expect"], fed) if source.nodes[k].op_type != "Constant"]
    last_read = {name: k for k in order for name in source.inputs[k]}
    live: dict[str, Feed] = dict(fed)
    differences = {}
    for segment in _segments(source, order, sizes, budget):
        made = [name for k in segment for name in source.nodes[k].output if name]
        carried = {name for name in made if last_read.get(name, -1) > segment[-1]}
        wanted = [name for name in made if name in trial["expect"] or name in carried]
        if not wanted:
            continue
        read = {
            source.producer.get(n, -1) for k in segment for n in source.inputs[k] if n not in live
        }
        constants = [k for k in read if k >= 0 and source.nodes[k].op_type == "Constant"]
        model, names = source.carve(sorted([*constants, *segment]), live, wanted)
        if trial["bound"]:
            onnx_graph.bound_loops(model, trial["bound"])
        try:
            results = start(workspace, model, trial["runtime"]).run(names, live)
        except FailedError as error:
            if error.failure.kind not in ("refused", "invalid_graph"):
                raise
            break
        live = {
            name: value for name, value in live.items() if last_read.get(name, -1) > segment[-1]
        }
        while wanted:
            name, got = wanted.pop(), results.pop()
            if name in trial["expect"] and hasattr(got, "shape"):
                expected = workspace.store.get_value(trial["expect"][name])[0]
                differences[name] = compare(expected, got, name in trial["loose"])
            if name in carried:
                live.setdefault(name, got)
    return {"differences": differences}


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
