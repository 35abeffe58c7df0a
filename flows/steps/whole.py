"""The whole model's export, and the subjects that can be carved out of it."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from opdiff.flows.steps import probes
from opdiff.flows.steps.assess import differences
from opdiff.flows.steps.case import Case, Subject
from opdiff.judge import rules
from opdiff.program.cut import Cut, Port, cut
from opdiff.program.dtypes import numpy_type
from opdiff.program.graph import Graph, reach
from opdiff.program.model import INPUTS
from opdiff.program.names import export_names
from opdiff.program.read import read_program
from opdiff.program.trace import ARRAY, Ref
from opdiff.runtimes.failure import Failure
from opdiff.tasks import infer_onnx
from opdiff.tasks.export import Export, Settings, export_cut, export_model, read_export

# Tapped values are held this many bytes at a time, or a sixteenth of the memory budget if less.
_SEGMENT_BYTES = 2**27


class Whole:
    """An export of the main block, with the ONNX name of each Paddle value that it holds.

    ``inputs`` are the graph's inputs. In a *stand-in*, exported without the ops in ``absent``,
    they include those ops' results. ``outputs`` gives the ONNX name for each fetch op.
    """

    def __init__(
        self,
        case: Case,
        export: Export,
        names: dict[int, str],
        inputs: dict[str, int],
        outputs: dict[int, str],
        absent: Collection[int] = (),
    ) -> None:
        self.case, self.graph, self.export = case, case.graph, export
        self.inputs, self.outputs, self.absent = inputs, outputs, set(absent)
        present = set(export.values)
        self.names = {
            leaf: name
            for leaf, name in names.items()
            if name in present and self.graph.types[leaf].is_portable
        } | {leaf: name for name, leaf in inputs.items()}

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
        return op not in graph.fixed and self.can_replace(op)

    def region(self, ops: Iterable[int]) -> set[int]:
        """These ops, and those upstream that the export has merged into them."""
        producers = self.graph.producers
        return reach(ops, lambda op: [k for k in producers[op] if not self._is_boundary(k)])

    def producers(self, op: int, replaced: Collection[int]) -> list[int]:
        """The nearest ops upstream that can be tapped."""
        members = self.region([op])
        near = {k for member in members for k in self.graph.producers[member]} - members
        return sorted(k for k in near if k not in replaced and self.taps(k))

    def subject(
        self, sample: int, expect: dict[Port, Ref], members: Collection[int], op: int | None = None
    ) -> Subject:
        """Compute the expected values from Paddle's values of all that members read."""
        graph, trace = self.graph, self.case.traces[sample]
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
        return Subject(
            op, ops, sample, (), self.export, tuple(fed), tuple(expect), feeds,
            {port.name: ref for port, ref in expect.items()}, self.case.runtime, carve=True,
            loose=tuple(port.name for port in expect) if step and step.random else (),
            trips=step.trips if step else None,
        )  # fmt: skip

    def _runs(self, op: int) -> bool:
        return self.graph.is_computation(self.graph.ops[op]) or self.graph.is_literal(
            self.graph.ops[op]
        )

    def results(self, sample: int, ops: Iterable[int]) -> dict[Port, Ref]:
        steps = [step for op in ops if (step := self.case.traces[sample].step(op))]
        return {port: step.writes[port.leaf] for step in steps for port in self.taps(step.op)}

    def alone(self, sample: int, op: int, others: Iterable[int] = ()) -> Subject:
        """An op's own nodes, on Paddle's operands."""
        return self.subject(sample, self.results(sample, [op]), self.region([op, *others]), op)

    def tap(self, sample: int, ops: Collection[int], replaced: Collection[int]) -> Subject:
        return self.subject(sample, self.results(sample, ops), self.graph.ancestors(ops, replaced))

    def ends(self, sample: int, replaced: Collection[int]) -> Subject:
        """The model's outputs, with Paddle's values put in at the replaced ops."""
        graph, trace = self.graph, self.case.traces[sample]
        expect, starts = {}, set()
        for fetch, name in self.outputs.items():
            for leaf, ref in trace.by_op[fetch][0].reads.items() if fetch not in replaced else ():
                if (source := graph.sources[fetch][leaf]) not in replaced and ref.dtype != ARRAY:
                    expect[Port(name, leaf)] = ref
                    starts.add(source)
        subject = self.subject(sample, expect, graph.ancestors(starts, replaced))
        if set(replaced) - self.absent:
            return subject
        random = graph.descendants(self.case.random_ops() - self.absent, self.absent)
        loose = tuple(name for fetch, name in self.outputs.items() if fetch in random)
        return replace(subject, carve=False, loose=loose)


def downstream_until(graph: Graph, ops: Iterable[int], suits: Callable[[int], bool]) -> set[int]:
    """The main-block ops that hold these, and their consumers for as long as one does not suit."""
    program = graph.program

    def onward(op: int) -> list[int]:
        consumers = [] if suits(op) else [program.top(graph.ops[k]) for k in graph.consumers[op]]
        return [consumer.id for consumer in consumers if graph.is_computation(consumer)]

    return reach({program.top(graph.ops[op]).id for op in ops}, onward)


def start_export(case: Case, settings: Settings) -> Callable[[], Whole | Failure]:
    model = case.model
    job = export_model(model.program, model.weights_file, model.weights_digest, settings)
    wait = case.engine.start([job], "exporting the model")

    def finish() -> Whole | Failure:
        export = read_export(wait()[0])
        if isinstance(export, Failure):
            return export
        program = case.graph.program
        inputs = {op.attributes["name"]: op.results[0] for op in program.inputs}
        outputs = {op.id: op.attributes["name"] for op in program.outputs}
        if len(export.outputs) == len(outputs) and not set(export.outputs) >= {*outputs.values()}:
            # The converter renames an output that has the name of an input.
            outputs = dict(zip(outputs, export.outputs, strict=True))
        return Whole(case, export, export_names(case.graph, outputs), inputs, outputs)

    return finish


def export_piece(
    case: Case, ops: Iterable[int], leaves: Iterable[int], settings: Settings
) -> tuple[Cut, Export | Failure]:
    graph = case.graph
    members = [graph.ops[k] for k in sorted(ops) if graph.is_computation(graph.ops[k])]
    piece = cut(graph, members, leaves, bake="weights")
    weights = [probes.weight_key(case, port.leaf) for port in piece.weights]
    job = replace(export_cut(piece.text, weights, settings, ()), whole=True, portable=False)
    return piece, read_export(case.engine.run([job], "exporting part of the model")[0])


def removable(case: Case, ops: Iterable[int]) -> set[int]:
    """The main-block ops to leave out, so that these are gone and only tensors stand in."""
    graph = case.graph

    def yields_tensors(op: int) -> bool:
        return not graph.is_literal(graph.ops[op]) and all(
            graph.types[leaf].is_portable and graph.definer.get(leaf) == op
            for leaf in graph.writes[op]
        )

    return downstream_until(graph, ops, yields_tensors)


def stand_in(case: Case, absent: set[int], settings: Settings) -> Whole | Failure | None:
    """Export the model with inputs in place of some ops. None if nothing is left of it."""
    graph = case.graph
    kept = {op.id for op in graph.program.body.ops if graph.is_computation(op)} - absent
    leaves = {
        leaf: None
        for reader in graph.program.body.ops
        if reader.id not in kept
        for leaf, source in graph.sources[reader.id].items()
        if source in kept and graph.types[leaf].kind == "tensor"
    }
    if not leaves:
        return None
    piece, export = export_piece(case, kept, leaves, settings)
    if isinstance(export, Failure):
        return export
    exported = Graph(read_program(piece.text))
    spelled = export_names(exported)
    names = {
        leaf: spelled[new]
        for value, number in piece.values.items()
        if value in graph.leaves
        for leaf, new in zip(graph.leaves[value], exported.leaves[number], strict=True)
        if graph.definer.get(leaf) in kept and new in spelled
    } | {port.leaf: port.name for port in piece.outputs}
    fetched = {port.leaf: port.name for port in piece.outputs}
    outputs = {
        fetch.id: fetched[leaf]
        for fetch in graph.program.outputs
        for leaf in graph.reads[fetch.id]
        if leaf in fetched
    }
    return Whole(case, export, names, {p.name: p.leaf for p in piece.inputs}, outputs, absent)


def start_taps(case: Case, whole: Whole) -> Callable[[], None]:
    """Begin the tapped run. The function returned fills in each op's worst accumulated error."""
    replaced = whole.replacing(case.random_ops())
    ops = [op.id for op in case.graph.program.body.ops if op.id not in replaced]
    budget = min(_SEGMENT_BYTES, (case.options.memory_budget or 2**60) // 16)
    runtime = replace(case.runtime, optimise=False)
    subjects, jobs = [], []
    for sample in range(len(case.traces)):
        subject = replace(whole.tap(sample, ops, replaced), runtime=runtime)
        sizes = {
            name: math.prod(ref.shape) * numpy_type(ref.dtype).itemsize
            for name, ref in subject.expect.items()
        }
        subjects.append(subject)
        jobs.append(infer_onnx.taps(case.trial(subject), sizes, budget))
    wait = case.engine.start(jobs, "running the model tapped")

    def finish() -> None:
        for subject, result in zip(subjects, wait(), strict=True):
            found = differences(result)
            for port in subject.outputs:
                op, new = case.graph.definer[port.leaf], found.get(port.name)
                if new and rules.worst([case.accumulated.get(op, new), new]) is new:
                    case.accumulated[op] = new

    return finish
