"""Match the values of a foreign ONNX file with Paddle's, by name, structure and value.

Nodes run one at a time. A result that equals a Paddle value computable from the same matched
values is matched with it, and replaced by it. After a wrong node nothing matches any more, so a
match is then *guessed*, and kept if the nodes that follow reproduce Paddle's later values.
Names are only hints: an optimiser may keep a convolution's name for the result of a fusion.
"""

import functools
import heapq
from collections import ChainMap, defaultdict
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass
from typing import Any

from opdiff.jobs.infer_onnx import Align, Aligned
from opdiff.judge.measure import measure
from opdiff.program.graph import reach
from opdiff.runtimes.onnx import runs
from opdiff.runtimes.workspace import Workspace

_MAX_REGION_NODES = 96
_MAX_REGION_OPS = 48
_CONFIRM_NODES = 32
_SAME_SHAPE_GUESSES = 6
_MAX_VALUES_GUESSED = 64
_SAMPLED_ELEMENTS = 512


@dataclass(frozen=True)
class _OnnxValue:
    """An ONNX value. ``cut`` holds the nearest matched Paddle values that it is computed from."""

    cut: frozenset[int]
    leaf: int | None = None
    data: Any = None
    depth: int = 0

    @property
    def too_deep(self) -> bool:
        """Whether it lies so far past the last match that it is not computed."""
        return self.depth > _MAX_REGION_NODES


State = MutableMapping[str, _OnnxValue]


class _Aligner:
    def __init__(self, workspace: Workspace, job: Align) -> None:
        self.workspace, self.onnx = workspace, job.onnx
        self.known, self.hints, self.same = job.known, job.hints, job.same
        self.graph = workspace.graph(job.program)
        self.source = runs.carver(workspace, job.onnx.export)
        self.free = self.graph.constant_ops | self.graph.from_shapes
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.dynamic = set(job.onnx.feeds)
        for k, node in enumerate(self.source.nodes):
            if not self.dynamic.isdisjoint(self.source.inputs[k]):
                self.dynamic.update(node.output)
                for name in self.source.inputs[k]:
                    self.readers[name].append(k)
        self.candidates = functools.cache(self._candidates)

    def _candidates(self, cut: frozenset[int]) -> list[int]:
        """The Paddle values that follow from these alone, nearest first."""
        graph, have, found = self.graph, set(cut), list[int]()

        def readers(op: int) -> list[int]:
            return [graph.program.top(graph.ops[k]).id for k in graph.consumers[op]]

        pending = sorted({reader for leaf in cut for reader in readers(graph.definer[leaf])})
        done = set[int]()
        while pending and len(done) < _MAX_REGION_OPS:
            op = heapq.heappop(pending)
            ready = all(
                k in have or graph.definer.get(k) in self.free or graph.types[k].kind == "array"
                for k in graph.reads[op]
            )
            if op in done or op in self.free or not ready:
                continue
            done.add(op)
            have.update(graph.writes[op])
            found += [leaf for leaf in graph.writes[op] if leaf in self.known]
            for reader in readers(op):
                heapq.heappush(pending, reader)
        return found

    def data(self, item: _OnnxValue) -> Any:
        return item.data if item.leaf is None else self.workspace.value(self.known[item.leaf].key)

    def error(self, leaf: int, data: Any) -> float:
        if getattr(data, "shape", None) != self.known[leaf].shape:
            return float("inf")
        expected = self.workspace.value(self.known[leaf].key)
        if (data := runs.widen(expected, data)).dtype != expected.dtype:
            return float("inf")
        stride = expected.size // _SAMPLED_ELEMENTS | 1
        sampled = measure(expected.reshape(-1)[::stride], data.reshape(-1)[::stride])
        full = measure(expected, data) if sampled.error < 4 * self.same and stride > 1 else sampled
        return float("inf") if full.issue else full.error

    def run(self, k: int, state: State) -> dict[str, _OnnxValue]:
        node = self.source.nodes[k]
        read = (name for name in self.source.inputs[k] if name in self.dynamic)
        inputs = {name: state.get(name, _OnnxValue(frozenset())) for name in read}
        cut = frozenset().union(*(item.cut for item in inputs.values()))
        depth = 1 + max(item.depth for item in inputs.values() if item.cut or not cut)
        outputs = [name for name in node.output if name]
        results: list[Any] = [None] * len(outputs)
        if node.op_type in ("Shape", "Size") or not cut:
            cut, depth = frozenset(), 0
        available = all(item.leaf is not None or item.data is not None for item in inputs.values())
        if depth <= _MAX_REGION_NODES and available:
            feeds = {name: self.data(item) for name, item in inputs.items()}
            nodes = self.source.nodes_for(outputs, feeds)
            results = runs.run_nodes(self.workspace, self.onnx, nodes, feeds, outputs) or results
        return {
            n: self.recognise(n, _OnnxValue(cut, None, r, depth))
            for n, r in zip(outputs, results, strict=True)
        }

    def recognise(self, name: str, item: _OnnxValue) -> _OnnxValue:
        if item.data is None or not item.cut:
            return item
        hint = self.hints.get(name)
        same = frozenset(leaf for leaf in item.cut if self.error(leaf, item.data) == 0)
        if hint in self.known and self.error(hint, item.data) <= self.same:
            return _OnnxValue(same | {hint}, hint)
        errors = {leaf: self.error(leaf, item.data) for leaf in self.candidates(item.cut)}
        best = min(errors, key=errors.__getitem__, default=None)
        if best is not None and errors[best] <= (0 if same else self.same):
            return _OnnxValue(same | {best}, best)
        return item

    def propagate(
        self, state: State, changed: Iterable[str], budget: int | None = None
    ) -> set[int]:
        """Rerun what depends on the changed values. Returns the leaves newly matched."""
        pending = sorted({k for name in changed for k in self.readers[name]})
        matched, done = set[int](), set[int]()
        while pending and (budget is None or (len(done) < budget and len(matched) < 2)):
            if (k := heapq.heappop(pending)) in done:
                continue
            done.add(k)
            for name, item in self.run(k, state).items():
                before = state.get(name)
                settled = before and before.leaf is not None and item.leaf in (None, before.leaf)
                if settled or (before and before.too_deep and item.too_deep):
                    continue
                state[name] = item
                matched.update([] if item.leaf is None else [item.leaf])
                for reader in self.readers[name]:
                    heapq.heappush(pending, reader)
        return matched

    def unmatched(self, state: State) -> list[str]:
        """Unmatched values that may stand for a Paddle value, in execution order."""
        graph, source, names = self.graph, self.source, list(state)
        number = {name: k for k, name in enumerate(names)}

        def inputs(k: int) -> list[int]:
            node = source.producer.get(names[k])
            read = source.inputs[node] if node is not None else []
            return [
                number[n] for n in read if n in state and state[n].leaf is None and state[n].cut
            ]

        leaves = {item.leaf for item in state.values()}

        def is_direct(leaf: int | None) -> bool:
            """Whether a match skips no Paddle op, so that nothing before it is left to match."""
            reads = graph.reads[graph.definer[leaf]] if leaf is not None else ()
            known = (k for k in reads if k in self.known and graph.definer[k] not in self.free)
            return leaf is not None and leaves.issuperset(known)

        absorbed = reach((k for k, name in enumerate(names) if is_direct(state[name].leaf)), inputs)
        # A wrong value may still lead to a match by chance, as when two transpositions cancel.
        ends = (k for k, name in enumerate(names) if k not in absorbed and state[name].cut)
        found = (names[k] for k in reach(ends, inputs) if state[names[k]].leaf is None)
        return sorted(found, key=source.producer.__getitem__)

    def guess(self, state: State, name: str) -> int | None:
        item, hint = state[name], self.hints.get(name)
        near = self.candidates(item.cut)
        if name in self.onnx.expect:
            return hint
        shape = getattr(item.data, "shape", None)
        alike = [leaf for leaf in near if self.known[leaf].shape == shape]
        hinted = [leaf for leaf in near if leaf == hint]
        for leaf in dict.fromkeys([*hinted, *alike[:_SAME_SHAPE_GUESSES], *near[:3]]):
            trying = ChainMap({name: _OnnxValue(frozenset({leaf}), leaf)}, state)
            later = self.propagate(trying, [name], _CONFIRM_NODES) & self.leaves_after(leaf)
            value = self.workspace.value(self.known[leaf].key)
            if any(self.error(other, value) > self.same for other in later):
                return leaf
        return hint if hint in near and name.startswith("p2o.pd_op.") else None

    def leaves_after(self, leaf: int) -> set[int]:
        ops = self.graph.descendants([self.graph.definer[leaf]])
        return {k for op in ops for k in self.graph.writes[op]} - {leaf}

    def align(self) -> dict[str, int]:
        state: State = {
            n: _OnnxValue(frozenset({self.hints[n]}), self.hints[n]) for n in self.onnx.feeds
        }
        self.propagate(state, list(state))
        tried: set[str] = set()
        while True:
            for name in [n for n in self.unmatched(state) if n not in tried][:_MAX_VALUES_GUESSED]:
                tried.add(name)
                if (leaf := self.guess(state, name)) is not None:
                    state[name] = _OnnxValue(frozenset({leaf}), leaf)
                    self.propagate(state, [name])
                    tried = {
                        n for n in tried if self.source.producer[n] <= self.source.producer[name]
                    }
                    break
            else:
                return {name: item.leaf for name, item in state.items() if item.leaf is not None}


def align(workspace: Workspace, job: Align) -> Aligned:
    return Aligned(_Aligner(workspace, job).align())
