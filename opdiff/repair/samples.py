"""Widen a recording: other values, other sizes, and the branches that no sample took."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from opdiff.errors import OpdiffError, StoreError
from opdiff.jobs.infer_paddle import AreFinite, Finite
from opdiff.limits import SAMPLED_ELEMENTS, SAMPLED_STEPS
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import add_sample, explore, trace_ahead
from opdiff.probe.recording import Recording
from opdiff.program.inputs import Sample, Values, Variant
from opdiff.program.model import Op
from opdiff.program.trace import ARRAY, Trace
from opdiff.repair import variations
from opdiff.repair.variations import Sizes

# This many groups of inputs are tried as empty caches.
_CACHES = 3


def _has_room(recording: Recording) -> bool:
    """Whether one more sample like the first would stay within the limits."""
    traces, constant = (*recording.traces, recording.traces[0]), recording.graph.constant_ops
    steps = [step for trace in traces for step in trace.steps if step.op not in constant]
    elements = sum(math.prod(ref.shape) for step in steps for ref in step.writes.values())
    return len(steps) <= SAMPLED_STEPS and elements <= SAMPLED_ELEMENTS


def _untaken(recording: Recording) -> list[Op]:
    """The first computing op of each block that has never run."""
    graph = recording.graph
    blocks = (block for op in graph.ops for block in op.blocks)
    computing = ([op for op in block.ops if graph.is_computation(op)] for block in blocks)
    return [ops[0] for ops in computing if any(not recording.steps(op.id) for op in ops)]


def _with_every_block(prober: Prober, recording: Recording) -> Recording:
    for sample in recording.samples:
        blocks = [(op.parent or 0, op.branch) for op in _untaken(recording)]
        number, iterations = len(recording.samples), prober.options.iterations
        trace = blocks and explore(
            prober.engine, recording.model, sample, number, iterations, blocks
        )
        if trace and any(not recording.steps(op) for op in trace.by_op):
            samples, traces = (*recording.samples, sample), (*recording.traces, trace)
            recording = replace(recording, samples=samples, traces=traces)
    return recording


def _is_finite(prober: Prober, trace: Trace) -> bool:
    """Whether Paddle's outputs are."""
    fetches = (step for op in prober.graph.program.outputs for step in trace.by_op.get(op.id, ()))
    keys = [ref.key for step in fetches for ref in step.reads.values() if ref.dtype != ARRAY]
    return prober.engine.one(AreFinite(tuple(keys)), "reading outputs") == Finite(finite=True)


def _empties_a_value(recording: Recording) -> bool:
    """Whether a value is empty on the last sample, and was not on the first."""
    first, last = recording.traces[0].first, recording.traces[-1].first
    return any(0 in ref.shape and 0 not in first.get(k, ref).shape for k, ref in last.items())


def widen(prober: Prober, without: Collection[Variant] = (), droppable: bool = True) -> Recording:
    """Every model gets a larger sample, a smaller one, and some that are ``droppable``.

    Those are odd, very small and padded, or have empty caches. A model that runs quickly gets
    more. The variants in ``without`` are left out.
    """
    recording, tried = prober.recording, set[Variant | None](without)
    first, iterations = recording.samples[0], prober.options.iterations
    sizes = variations.dynamic_sizes(first, recording.graph.program.signature)

    def add_one(candidates: Iterable[Sample]) -> None:
        nonlocal recording
        for sample in candidates:
            if sample.variant in tried or (sample.droppable and not droppable):
                continue
            tried.add(sample.variant)
            try:
                added = add_sample(prober.engine, recording, sample, iterations)
            except StoreError:
                raise
            except OpdiffError:
                continue  # It takes too much memory, or a loop never ends on it.
            if not isinstance(added, Recording):
                continue
            if not sample.droppable and _empties_a_value(added):
                # Paddle gives arbitrary results for some empty operands, as for their minimum.
                if not droppable:
                    continue
                sample = replace(sample, droppable=True)
                added = replace(added, samples=(*recording.samples, sample))
            if (
                not sample.droppable
                or _is_finite(prober, added.traces[-1])
                or not _is_finite(prober, added.traces[0])
            ):
                recording = added
                return

    def at(plans: Iterable[Sizes]) -> Iterator[Sample]:
        return (variations.variation(first, plan) for plan in plans)

    def droppable_at(plans: Iterable[Sizes], values: Values = Values.MOVED) -> Iterator[Sample]:
        made = (variations.variation(first, plan, values) for plan in plans if droppable)
        return (replace(sample, droppable=True) for sample in made)

    larger, smaller = variations.larger(sizes), variations.smaller(sizes)
    # Where nothing can shrink, the padded sample takes the place of the smaller one.
    smaller, spare = ([], smaller[:1]) if droppable and smaller[0] == sizes else (smaller, [])
    odd = list(
        droppable_at(plan for plan in [variations.odd(sizes)] if smaller and plan != smaller[0])
    )
    small = variations.very_small(first, sizes)
    likely = [*at(larger[:1]), *(odd or at(smaller[:1])), *droppable_at(small[:1], Values.PADDED)]
    trace_ahead(prober.engine, recording, likely if sizes else [], iterations)
    add_one(at(larger))
    add_one(itertools.chain(odd, at(smaller)))
    for stuck in sizes:
        if stuck in recording.unvaried_axes():
            add_one(at(variations.apart(sizes, stuck)))
    further = (variations.variation(first, *plan) for plan in variations.further(sizes))
    for sample in itertools.chain(
        at(spare), variations.recounted(first), further, variations.doubled(first, sizes)
    ):
        if not _has_room(recording):
            break
        add_one([sample])
    add_one(droppable_at(small, Values.PADDED))
    for plans in variations.empty_caches(first, sizes, recording.content_inputs)[:_CACHES]:
        add_one(droppable_at(plans))
    return _with_every_block(prober, recording)
