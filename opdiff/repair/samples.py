"""Widen a recording: other values, other sizes, and the branches that no sample took."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from opdiff.errors import OpdiffError, StoreError
from opdiff.limits import SAMPLED_ELEMENTS, SAMPLED_STEPS
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import add_sample, explore, trace_ahead
from opdiff.probe.recording import Recording
from opdiff.program.inputs import Sample, Variant
from opdiff.program.model import Op
from opdiff.repair import variations
from opdiff.repair.variations import Sizes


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


def widen(prober: Prober, without: Collection[Variant] = ()) -> Recording:
    """Every model gets a larger and a smaller sample, and one that runs quickly gets more.

    The variants in ``without`` are left out.
    """
    recording, tried = prober.recording, set[Variant | None](without)
    first = recording.samples[0]
    sizes = variations.dynamic_sizes(first, recording.graph.program.signature)

    def add_one(candidates: Iterable[Sample]) -> None:
        nonlocal recording
        for sample in (sample for sample in candidates if sample.variant not in tried):
            tried.add(sample.variant)
            try:
                added = add_sample(prober.engine, recording, sample, prober.options.iterations)
            except StoreError:
                raise
            except OpdiffError:
                continue  # It takes too much memory, or a loop never ends on it.
            if isinstance(added, Recording):
                recording = added
                return

    def at(plans: Iterable[Sizes]) -> Iterator[Sample]:
        return (variations.variation(first, plan) for plan in plans)

    larger, smaller = variations.larger(sizes), variations.smaller(sizes)
    likely = at([larger[0], smaller[0]] if sizes else [])
    trace_ahead(prober.engine, recording.model, likely, prober.options.iterations)
    add_one(at(larger))
    add_one(at(smaller))
    for stuck in sizes:
        if stuck in recording.unvaried_axes():
            add_one(at(variations.apart(sizes, stuck)))
    further = (variations.variation(first, *plan) for plan in variations.further(sizes))
    for sample in itertools.chain(
        variations.recounted(first), further, variations.doubled(first, sizes)
    ):
        if not _has_room(recording):
            break
        add_one([sample])
    return _with_every_block(prober, recording)
