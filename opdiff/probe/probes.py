"""Probes: an op cut out alone, exported, and tried on op cases."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from opdiff.jobs.export import Export, ExportCut, Recipe
from opdiff.jobs.job import Job
from opdiff.judge.shapes import contradicted
from opdiff.limits import MAX_ARRAY_ELEMENTS, MAX_ARRAY_LENGTHS
from opdiff.probe.cases import OpCase
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Trial
from opdiff.program.cut import Cut, Facts, cut
from opdiff.program.draws import has_fixed_seed
from opdiff.program.graph import Graph
from opdiff.program.model import Type
from opdiff.program.trace import ARRAY, Ref, Step
from opdiff.targets import Target

# The one reason for which a probe may have no case, and so no outcome.
NO_CASES = f"It reads a tensor array of over {MAX_ARRAY_ELEMENTS:,} elements."


@dataclass(frozen=True)
class Probe:
    """How to try an op. ``others`` are ops cut out with it, and ``only`` is one step to try.

    ``declared`` says which types stay as declared: an op must not fail for a false declaration
    upstream, so by default only its results do, and those only if its operands are true to theirs.
    Without a recipe or a target, the prober's own applies. ``paired`` is added to the recipe.
    ``job`` makes the job that takes the place of a cut's plain export. With ``any_rank``, an
    export is also run on operands of another rank than it declares, as it would be in a model.
    The export may count on the recorded values of the ``known`` leaves. With ``same_seed``, an op
    with a fixed seed must give Paddle's very numbers.
    """

    op: int
    others: tuple[int, ...] = ()
    bake: Literal["nothing", "literals", "weights"] = "literals"
    declared: Literal["results", "nothing", "everything"] = "results"
    recipe: Recipe | None = None
    target: Target | None = None
    only: Step | None = None
    reshaped: frozenset[int] = frozenset()
    paired: bool = False
    any_rank: bool = False
    same_seed: bool = False
    known: frozenset[int] = frozenset()
    job: Callable[[Cut, ExportCut], Job[Export]] | None = None

    @property
    def ops(self) -> tuple[int, ...]:
        return tuple(sorted({self.op, *self.others}))


def baked(graph: Graph, op: int) -> Probe:
    """The probe with every operand that is constant in the model built in."""
    steady = [graph.definer[leaf] for leaf in graph.reads[op] if graph.is_constant(leaf)]
    chain = [k for k in graph.ancestors(steady) if graph.is_computation(graph.ops[k])]
    return Probe(op, tuple(sorted(chain)), "weights")


def can_bake(recording: Recording, probe: Probe) -> bool:
    """Whether the probe has constants to bake in, and Paddle got far enough to read them."""
    weights = cut_for(recording, probe, None).weights
    read = all(recording.first_value(port.leaf) for port in weights)
    return bool(weights or probe.others) and read


def placeholders(recording: Recording, op: int) -> set[int]:
    """A legacy loop starts its unset variables from constants that belie their declared type."""
    graph, steps = recording.graph, recording.steps(op)
    untrue = contradicted(graph, steps[0].reads) if steps and graph.ops[op].blocks else {}
    return {
        k for k in untrue if k in graph.definer and graph.is_literal(graph.ops[graph.definer[k]])
    }


def _elements(refs: dict[int, Ref]) -> dict[int, list[Type]]:
    return {
        leaf: [Type("tensor", item.dtype, (-1,) * len(item.shape)) for item in ref.items[1:]]
        for leaf, ref in refs.items()
        if ref.dtype == ARRAY
    }


def _facts(recording: Recording, probe: Probe, step: Step | None) -> Facts:
    if step is None:
        return Facts()
    reads: dict[int, Ref] = {}
    for op in probe.ops:
        # What is written in place enters the probe as its first reader saw it.
        seen = step if op == probe.op else recording.traces[step.sample].step(op, step.iteration)
        reads = (seen.reads if seen else {}) | reads
    types = {} if probe.declared == "everything" else contradicted(recording.graph, reads)
    if types and probe.bake != "nothing":
        unset = placeholders(recording, probe.op)
        types = {leaf: true for leaf, true in types.items() if leaf not in unset}
    if types or probe.declared == "nothing":
        types |= contradicted(recording.graph, step.writes)
    return Facts(types, _elements(reads), _elements(step.writes), reshaped=probe.reshaped)


def cut_for(
    recording: Recording, probe: Probe, step: Step | None, index: Mapping[int, Cut] | None = None
) -> Cut:
    """The probe's program at one step. ``index`` holds the plain cuts, already made."""
    graph, facts = recording.graph, _facts(recording, probe, step)
    if index and probe.op in index and not (facts or probe.others) and probe.bake == "literals":
        return index[probe.op]
    ops = [graph.ops[k] for k in probe.ops]
    return cut(graph, ops, graph.used(graph.ops[probe.op]), bake=probe.bake, facts=facts)


def _steps_for(recording: Recording, probe: Probe) -> Sequence[Step | None]:
    """The steps to try, or one None for an op that never ran."""
    steps, lengths = [], set[tuple[int, ...]]()
    for step in [probe.only] if probe.only else recording.steps(probe.op):
        sizes = tuple(ref.shape[0] for ref in step.reads.values() if ref.dtype == ARRAY)
        if max(sizes, default=0) <= MAX_ARRAY_ELEMENTS and (
            sizes in lengths or len(lengths) < MAX_ARRAY_LENGTHS
        ):
            lengths.add(sizes)
            steps.append(step)
    return steps if recording.steps(probe.op) else [None]


def recorded_cases(recording: Recording, probe: Probe, index: Mapping[int, Cut]) -> list[OpCase]:
    """A case for each of the probe's steps."""
    cases = []
    for step in _steps_for(recording, probe):
        alone = cut_for(recording, probe, step, index)
        weights = ((name, recording.first_value(leaf)) for name, leaf, _ in alone.weights)
        operands, results = {name: ref for name, ref in weights if ref}, {}
        if step:
            known = recording.sources(probe.ops, step.sample, step.iteration)
            first = recording.traces[step.sample].first
            for name, leaf, item in alone.inputs:
                operands[name] = (known.get(recording.graph.home(leaf)) or first[leaf]).pick(item)
            results = {name: step.writes[leaf].pick(item) for name, leaf, item in alone.outputs}
        cases.append(OpCase(alone, operands, results, step))
    return cases


def trial_for(graph: Graph, probe: Probe, case: OpCase, export: Export, target: Target) -> Trial:
    """The trial of one case. An op that never ran is only loaded."""
    trial = Trial(probe.op, probe.ops, 0, (), export, (), (), {}, {}, target, case=case)
    if case.origin is None:
        return trial
    inputs = case.cut.inputs
    feeds = {port.name: case.operands[port.name] for port in inputs}
    reranked = any(len(feeds[p.name].shape) != len(graph.types[p.leaf].shape) for p in inputs)
    trial = replace(
        trial, inputs=inputs, outputs=case.cut.outputs, feeds=feeds, expect=case.results,
        any_rank=probe.any_rank and reranked,
    )  # fmt: skip
    if not isinstance(step := case.origin, Step):
        return trial
    repeats = probe.same_seed and has_fixed_seed(graph.ops[probe.op])
    loose = tuple(case.results) if step.random and not repeats else ()
    return replace(
        trial, sample=step.sample, iteration=step.iteration, trips=step.trips, loose=loose
    )
