"""The whole model's export, and the trials that can be carved out of it."""

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from opdiff.jobs.export import Export
from opdiff.jobs.infer_onnx import OnnxRun
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Trial
from opdiff.program.cut import Port
from opdiff.program.graph import Graph, reach
from opdiff.program.model import INPUTS
from opdiff.program.trace import ARRAY, Ref
from opdiff.targets import Target


class Whole:
    """An export of the main block, with the ONNX name of each Paddle value that it holds.

    ``inputs`` are the graph's inputs. In a *stand-in*, exported without the ops in ``absent``,
    they include those ops' results. ``outputs`` gives the ONNX name for each fetch op.
    """

    def __init__(
        self,
        prober: Prober,
        export: Export,
        names: dict[int, str],
        inputs: dict[str, int],
        outputs: dict[int, str],
        absent: Collection[int] = (),
    ) -> None:
        self.recording, self.target = prober.recording, prober.target
        self.graph, self.export = prober.graph, export
        self.inputs, self.outputs, self.absent = inputs, outputs, set(absent)
        present = set(export.values)
        self.names = {
            leaf: name
            for leaf, name in names.items()
            if name in present and self.graph.types[leaf].is_portable
        } | {leaf: name for name, leaf in inputs.items()}

    def on(self, target: Target) -> "Whole":
        other = copy.copy(self)
        other.target = target
        return other

    @property
    def finished(self) -> "Whole":
        """The export as its user gets it."""
        return self

    def completed(self, runs: Sequence[OnnxRun]) -> list[OnnxRun]:
        """Runs on other inputs than the samples, with all that this export needs beside those."""
        return list(runs)

    def behind(self, names: Collection[str] | None) -> set[int]:
        """The ops that give these outputs, or all."""
        fetches = (op for op, name in self.outputs.items() if names is None or name in names)
        return {k for fetch in fetches for k in self.graph.producers[fetch]}

    def taps(self, op: int) -> list[Port]:
        """The op's used results that can be seen in the export."""
        graph = self.graph
        if op in self.absent or not graph.is_computation(graph.ops[op]):
            return []
        own = [leaf for leaf in graph.used(graph.ops[op]) if graph.definer.get(leaf) == op]
        return [Port(self.names[leaf], leaf) for leaf in own if leaf in self.names]

    def can_replace(self, op: int) -> bool:
        return op in self.absent or len(self.taps(op)) == len(self.graph.used(self.graph.ops[op]))

    def replacing(self, ops: Iterable[int]) -> set[int]:
        """The main-block ops to feed Paddle's values at, so that these ops have no effect."""
        return downstream_until(self.graph, ops, self.can_replace) | self.absent

    def _is_boundary(self, op: int) -> bool:
        graph = self.graph
        if graph.ops[op].name in INPUTS or op in self.absent:
            return True
        return op not in graph.constant_ops and self.can_replace(op)

    def region(self, ops: Iterable[int]) -> set[int]:
        """These ops, and those upstream that the export has merged into them."""
        producers = self.graph.producers
        return reach(ops, lambda op: [k for k in producers[op] if not self._is_boundary(k)])

    def producers(self, op: int, replaced: Collection[int]) -> list[int]:
        """The nearest ops upstream that can be tapped."""
        members = self.region([op])
        near = {k for member in members for k in self.graph.producers[member]} - members
        return sorted(k for k in near if k not in replaced and self.taps(k))

    def trial(
        self, sample: int, expect: dict[Port, Ref], members: Collection[int], op: int | None = None
    ) -> Trial:
        """Compute the expected values from Paddle's values of all that members read."""
        graph, trace = self.graph, self.recording.traces[sample]
        fed = {Port(name, leaf): trace.first.get(leaf) for name, leaf in self.inputs.items()}
        for member in sorted(members):
            for leaf, source in graph.sources[member].items():
                # An overwritten value has two names, and the export may read either.
                for writer in dict.fromkeys([source, graph.definer.get(leaf, source)]):
                    if writer not in members and (step := trace.step(writer)):
                        fed |= {port: step.writes[port.leaf] for port in self.taps(writer)}
        feeds = {port.name: ref for port, ref in fed.items() if ref and ref.dtype != ARRAY}
        ops = tuple(k for k in sorted(members) if self._runs(k))
        step = trace.step(op) if op is not None else None
        return Trial(
            op, ops, sample, (), self.export, tuple(fed), tuple(expect), feeds,
            {port.name: ref for port, ref in expect.items()}, self.target, carve=True,
            loose=tuple(port.name for port in expect) if step and step.random else (),
            trips=step.trips if step else None,
        )  # fmt: skip

    def _runs(self, op: int) -> bool:
        return self.graph.is_computation(self.graph.ops[op]) or self.graph.is_literal(
            self.graph.ops[op]
        )

    def results(self, sample: int, ops: Iterable[int]) -> dict[Port, Ref]:
        steps = [step for op in ops if (step := self.recording.traces[sample].step(op))]
        return {port: step.writes[port.leaf] for step in steps for port in self.taps(step.op)}

    def alone(self, sample: int, op: int, others: Iterable[int] = ()) -> Trial:
        """An op's own nodes, on Paddle's operands."""
        return self.trial(sample, self.results(sample, [op]), self.region([op, *others]), op)

    def tap(self, sample: int, ops: Collection[int], replaced: Collection[int]) -> Trial:
        return self.trial(sample, self.results(sample, ops), self.graph.ancestors(ops, replaced))

    def ends(self, sample: int, replaced: Collection[int]) -> Trial:
        """The model's outputs, with Paddle's values put in at the replaced ops."""
        graph, trace = self.graph, self.recording.traces[sample]
        expect, starts = {}, set()
        for fetch, name in self.outputs.items():
            for leaf, ref in trace.by_op[fetch][0].reads.items() if fetch not in replaced else ():
                if (source := graph.sources[fetch][leaf]) not in replaced and ref.dtype != ARRAY:
                    expect[Port(name, leaf)] = ref
                    starts.add(source)
        trial = self.trial(sample, expect, graph.ancestors(starts, replaced))
        if set(replaced) - self.absent:
            return trial
        random = graph.descendants(self.recording.random_ops - self.absent, self.absent)
        loose = tuple(name for fetch, name in self.outputs.items() if fetch in random)
        return replace(trial, carve=False, loose=loose)


def downstream_until(graph: Graph, ops: Iterable[int], suits: Callable[[int], bool]) -> set[int]:
    """The main-block ops that hold these, and their consumers for as long as one does not suit."""
    program = graph.program

    def onward(op: int) -> list[int]:
        consumers = [] if suits(op) else [program.top(graph.ops[k]) for k in graph.consumers[op]]
        return [consumer.id for consumer in consumers if graph.is_computation(consumer)]

    return reach({program.top(graph.ops[op]).id for op in ops}, onward)
