"""What Paddle computed: the reference that every trial is held against."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from opdiff.jobs.infer_onnx import OnnxRun, Override
from opdiff.jobs.infer_paddle import PaddleRun
from opdiff.probe.model import Model
from opdiff.probe.trial import Trial
from opdiff.program.cut import Port
from opdiff.program.draws import UNSPECIFIED, has_fixed_seed
from opdiff.program.graph import Graph
from opdiff.program.images.steps import Preparation
from opdiff.program.inputs import Sample
from opdiff.program.model import WHILE, Op
from opdiff.program.trace import Ref, Step, Trace
from opdiff.synthetic.details import Detail, details_read
from opdiff.synthetic.ranges import Range, content_inputs, inputs_with_weights, ranges
from opdiff.targets import Target


@dataclass(frozen=True)
class Answer:
    """The keys of a sample's inputs, by name, and of Paddle's outputs on it, by leaf.

    The ``filled`` outputs are not empty.
    """

    source: str
    read: Callable[[], Sample]
    inputs: dict[str, str]
    outputs: dict[int, str]
    filled: frozenset[int]


@dataclass(frozen=True, eq=False)
class Recording:
    """A model, its samples and a trace of each. ``doubts`` say where Paddle itself fell short.

    Where samples are too many to trace, each has one of the ``answers``, and ``probed`` numbers
    those that are traced too. ``preparation`` is what images went through.
    """

    model: Model
    samples: tuple[Sample, ...] = ()
    traces: tuple[Trace, ...] = ()
    symbolic_shapes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    answers: tuple[Answer, ...] = ()
    probed: tuple[int, ...] = ()
    preparation: Preparation | None = None

    @functools.cached_property
    def graph(self) -> Graph:
        return self.model.graph.with_random(self.random_ops)

    @property
    def complete(self) -> bool:
        """Whether Paddle reached the outputs on every sample."""
        return not any(trace.stopped for trace in self.traces)

    @functools.cached_property
    def random_ops(self) -> frozenset[int]:
        return frozenset(step.op for trace in self.traces for step in trace.steps if step.random)

    @functools.cached_property
    def seeded_ops(self) -> frozenset[int]:
        """The random ops that give the same numbers on every run."""
        return frozenset(op for op in self.random_ops if has_fixed_seed(self.graph.ops[op]))

    @functools.cached_property
    def drawing_ops(self) -> frozenset[int]:
        """The random ops that draw new numbers on every run, without the blocks around them."""
        ops = (self.graph.ops[op] for op in self.random_ops - self.seeded_ops)
        return frozenset(op.id for op in ops if not op.blocks and op.name not in UNSPECIFIED)

    @functools.cached_property
    def content_inputs(self) -> list[str]:
        return content_inputs(self.graph)

    @functools.cached_property
    def inputs_with_weights(self) -> list[str]:
        return inputs_with_weights(self.graph)

    @functools.cached_property
    def ranges(self) -> dict[int, Range]:
        return ranges(self.graph)

    @functools.cached_property
    def details(self) -> dict[int, tuple[Detail, ...]]:
        return details_read(self.graph)

    @functools.cached_property
    def _has_loops(self) -> bool:
        return any(op.name == WHILE for op in self.graph.ops)

    def unvaried_axes(self) -> dict[tuple[str, int], int]:
        """Each dynamic axis of an input that has the same size in all samples, with that size."""
        found = {}
        for name, declared in self.graph.program.signature.items():
            for axis in (axis for axis, size in enumerate(declared.shape) if size < 0):
                sizes = {sample.arrays[name].shape[axis] for sample in self.samples}
                if len(sizes) == 1:
                    found[name, axis] = sizes.pop()
        return found

    def steps(self, op: int) -> list[Step]:
        return [step for trace in self.traces for step in trace.by_op.get(op, ())]

    def executions(self, op: int) -> int:
        """How often an op ran. In a long loop, only some of these are steps."""
        return sum(trace.executions.get(op, 0) for trace in self.traces)

    def first_value(self, leaf: int) -> Ref | None:
        return next((trace.first[leaf] for trace in self.traces if leaf in trace.first), None)

    def result_types(self, op: Op) -> list[str]:
        """The types of an op's used results: as first seen, or else as declared."""
        seen = next((step.writes for step in self.traces[0].by_op.get(op.id, ())), {})
        return [str(seen.get(leaf) or self.graph.types[leaf]) for leaf in self.graph.used(op)]

    def sources(
        self, ops: Sequence[int], sample: int, iteration: tuple[int, ...]
    ) -> dict[int, Ref]:
        """Paddle's values of all that these ops read from elsewhere, by home leaf."""
        graph, members, found = self.graph, set(ops), dict[int, Ref]()
        for op in ops:
            step = self.traces[sample].step(op, iteration)
            for leaf, ref in step.reads.items() if step else ():
                if graph.sources[op].get(leaf) not in members:
                    found.setdefault(graph.home(leaf), ref)
        return found

    def loop_bound(self, trial: Trial) -> int | None:
        """A power of two well above Paddle's longest loop, for a trial that holds a loop."""
        if not self._has_loops or not any(self.graph.ops[op].blocks for op in trial.ops):
            return None
        return 1 << (2 * self.traces[trial.sample].longest_loop + 64).bit_length()

    def replay(
        self, ops: Sequence[int], outputs: Iterable[Port], sample: int, iteration: tuple[int, ...]
    ) -> PaddleRun:
        wanted = {port.name: (port.leaf, port.item) for port in outputs}
        return PaddleRun(
            self.model.program, tuple(ops), self.sources(ops, sample, iteration), wanted
        )

    def paddle_run(self, trial: Trial) -> PaddleRun:
        if trial.case and isinstance(trial.case.origin, PaddleRun):
            return trial.case.origin
        run = self.replay(trial.ops, trial.outputs, trial.sample, trial.iteration)
        return structs.replace(run, watched=trial.watched)

    def _target(self, trial: Trial) -> Target:
        graph = self.graph
        if trial.op is None and not trial.carve:
            return trial.target
        return trial.target.for_part(
            port.name
            for port in trial.inputs
            if port.name in trial.feeds
            if graph.is_constant(port.leaf) or graph.definer.get(port.leaf) in graph.from_shapes
        )

    @staticmethod
    def _counts_trips(trial: Trial) -> bool:
        """On its own draws, a loop may make any number of trips."""
        return trial.trips is not None and not trial.loose and trial.target.provider != "reference"

    def onnx_run(self, trial: Trial) -> OnnxRun:
        return OnnxRun(
            export=trial.export.objects,
            feeds={name: ref.key for name, ref in trial.feeds.items()},
            expect={name: ref.key for name, ref in trial.expect.items()},
            target=self._target(trial),
            loose=trial.loose,
            carve=trial.carve,
            whole=trial.op is None,
            bound=self.loop_bound(trial),
            count_trips=self._counts_trips(trial),
            floored=trial.floored,
            any_rank=trial.any_rank,
            unordered=self._unordered_axis(trial),
        )

    def _unordered_axis(self, trial: Trial) -> int | None:
        op = None if trial.op is None else self.graph.ops[trial.op]
        is_unsorted = op and op.name == "pd_op.topk" and not op.attributes["sorted"]
        return op.attributes["axis"] if op and is_unsorted else None

    def override(self, trial: Trial) -> Override | None:
        """How to run a trial's export in its op's place. Only real tensors can be passed so."""
        types = (self.graph.types[port.leaf] for port in (*trial.inputs, *trial.outputs))
        if not trial.outputs or trial.loose or not all(t.is_portable for t in types):
            return None
        inputs, outputs = ({p.name: p.leaf for p in side} for side in (trial.inputs, trial.outputs))
        return Override(trial.ops[-1], self.onnx_run(replace(trial, trips=None)), inputs, outputs)
