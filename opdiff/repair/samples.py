"""Widen a recording: other values, other sizes, and the branches that no sample took."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from opdiff.errors import OpdiffError, StoreError
from opdiff.jobs.infer_paddle import AreFinite, Finite
from opdiff.limits import SAMPLED_ELEMENTS, SAMPLED_STEPS
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import (
    add_sample,
    explore,
    relations_between_inputs,
    trace_ahead,
    untaken_blocks,
)
from opdiff.probe.recording import Recording
from opdiff.program.inputs import Sample, Values, Variant
from opdiff.program.relations import Sizes
from opdiff.program.trace import ARRAY, Trace
from opdiff.repair import variations

# This many groups of inputs are tried as empty caches.
_CACHES = 3


def _has_room(recording: Recording) -> bool:
    """Whether one more sample like the first would stay within the limits."""
    traces, constant = (*recording.traces, recording.traces[0]), recording.graph.constant_ops
    steps = [step for trace in traces for step in trace.steps if step.op not in constant]
    elements = sum(math.prod(ref.shape) for step in steps for ref in step.writes.values())
    return len(steps) <= SAMPLED_STEPS and elements <= SAMPLED_ELEMENTS


def _is_large_enough(recording: Recording, sizes: Sizes) -> bool:
    """Whether opdiff made a costly first sample, and it has several rows on every dynamic axis.

    With the smaller sample, that covers the sizes that a single image and its larger sample do.
    """
    batches = all(axis == 0 and size > 1 for (_, axis), size in sizes.items())
    return bool(sizes) and batches and recording.samples[0].generated and not _has_room(recording)


def _with_every_block(prober: Prober, recording: Recording) -> Recording:
    for sample in recording.samples:
        blocks = untaken_blocks(recording)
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


def _is_degenerate(recording: Recording) -> bool:
    """Whether the last sample empties a value, or has fewer rows than images.

    Paddle's results on such operands can be arbitrary, as for the minimum of no numbers.
    """
    first, last = recording.traces[0].first, recording.traces[-1].first
    empties = any(0 in ref.shape and 0 not in first.get(k, ref).shape for k, ref in last.items())
    return empties or variations.has_too_few_rows(recording.samples[-1], recording.samples[0])


def widen(prober: Prober, without: Collection[Variant] = (), droppable: bool = True) -> Recording:
    """Every model gets a larger sample, a smaller one, and some that are ``droppable``.

    Those are odd, very small and padded, or have empty caches, or turn out degenerate. A model that
    runs quickly gets more. The variants in ``without`` are left out.
    """
    recording, tried = prober.recording, set[Variant | None](without)
    first, iterations = recording.samples[0], prober.options.iterations
    sizes = variations.dynamic_sizes(first, recording.graph.program.signature)

    relations = relations_between_inputs(prober.engine, recording.model)

    def add_one(candidates: Iterable[Sample], unusual: bool = False) -> bool:
        nonlocal recording
        for sample in candidates:
            if sample.variant in tried or (unusual and not droppable):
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
            if unusual or _is_degenerate(added):
                if not droppable or (
                    not _is_finite(prober, added.traces[-1]) and _is_finite(prober, added.traces[0])
                ):
                    continue
                marked = replace(sample, droppable=True)
                added = replace(added, samples=(*recording.samples, marked))
            recording = added
            return True
        return False

    def at(plans: Iterable[Sizes], values: Values = Values.MOVED) -> Iterator[Sample]:
        return (variations.variation(first, plan, values) for plan in plans)

    def or_fitted(plans: Iterable[Sizes], values: Values = Values.MOVED) -> Iterator[Sample]:
        """A plan that is not taken is tried again, with sizes that fit together."""
        for plan in plans:
            yield variations.variation(first, plan, values)
            if relations().relations:
                yield variations.fitting(first, plan, values, relations())

    larger = [] if _is_large_enough(recording, sizes) else variations.larger(sizes)
    smaller = variations.smaller(sizes)
    # Where nothing can shrink, the padded sample takes the place of the smaller one.
    smaller, spare = ([], smaller[:1]) if droppable and smaller[0] == sizes else (smaller, [])
    odd = [plan for plan in [variations.odd(sizes)] if droppable and smaller and plan != smaller[0]]
    small = variations.very_small(first, sizes) if droppable else []
    likely = [*at(larger[:1]), *at(odd or smaller[:1]), *at(small[:1], Values.PADDED)]
    trace_ahead(prober.engine, recording, likely if sizes else [], iterations)
    add_one(or_fitted(larger))
    if not add_one(or_fitted(odd), unusual=True):
        add_one(or_fitted(smaller))
    for stuck in sizes:
        if stuck in recording.unvaried_axes():
            (name, axis), moved = stuck, or_fitted(variations.apart(sizes, stuck))
            add_one(each for each in moved if each.arrays[name].shape[axis] != sizes[stuck])
    for candidates in itertools.chain(
        ([sample] for sample in itertools.chain(at(spare), variations.recounted(first))),
        (or_fitted([plan], values) for plan, values in variations.further(sizes)),
        ([sample] for sample in variations.doubled(first, sizes)),
    ):
        if not _has_room(recording):
            break
        add_one(candidates)
    add_one(or_fitted(small, Values.PADDED), unusual=True)
    caches = variations.empty_caches(first, sizes, recording.content_inputs)
    for plans in caches[:_CACHES]:
        add_one(or_fitted(plans), unusual=True)
    step = variations.one_step(sizes, recording.content_inputs)
    if caches and step != sizes and relations().relations:
        add_one([variations.fitting(first, step, Values.MOVED, relations())], unusual=True)
    return _with_every_block(prober, recording)
