"""Widen a recording: other values, other sizes, and the branches that no sample took."""

import math
from collections.abc import Iterable
from dataclasses import replace

from opdiff.limits import CHEAP_BYTES, CHEAP_STEPS
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import add_sample, explore
from opdiff.probe.recording import Recording
from opdiff.program.model import Op
from opdiff.program.trace import ARRAY, Trace
from opdiff.repair import variations
from opdiff.repair.variations import Sizes

# Values are also tried this much larger, negated and smaller, as a threshold may have been dropped.
_FACTORS = (8, -1, 1 / 256)


def _is_cheap(recording: Recording) -> bool:
    trace, graph = recording.traces[0], recording.graph
    steps = [step for step in trace.steps if step.op not in graph.constant_ops]
    elements = sum(math.prod(ref.shape) for step in steps for ref in step.writes.values())
    return len(steps) <= CHEAP_STEPS and 4 * elements <= CHEAP_BYTES


def _ranks(trace: Trace) -> set[tuple[int, int]]:
    written = (item for step in trace.steps for item in step.writes.items())
    return {(leaf, len(ref.shape)) for leaf, ref in written if ref.dtype != ARRAY}


def _keeps_ranks(first: Trace, other: Trace) -> bool:
    """At other ranks, as after a squeeze of a batch of one, Paddle runs another model."""
    known = _ranks(first)
    leaves = {leaf for leaf, _ in known}
    return all(pair in known or pair[0] not in leaves for pair in _ranks(other))


def _with_first_accepted(
    prober: Prober, recording: Recording, plans: Iterable[Sizes], factor: float = 1
) -> Recording:
    tried = {sample.source for sample in recording.samples}
    for plan in plans:
        sample = variations.variation(recording.samples[0], plan, len(recording.samples), factor)
        if sample.source in tried:
            continue
        tried.add(sample.source)
        added = add_sample(prober.engine, recording, sample, prober.options.iterations)
        if isinstance(added, Recording) and _keeps_ranks(added.traces[0], added.traces[-1]):
            return added
    return recording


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


def widen(prober: Prober) -> Recording:
    """Every model gets a larger and a smaller sample. One that runs quickly gets more."""
    recording = prober.recording
    sizes = variations.dynamic_sizes(recording.samples[0], recording.graph.program.signature)
    for plans in (variations.larger(sizes), variations.smaller(sizes)):
        recording = _with_first_accepted(prober, recording, plans)
    for stuck in sizes:
        if stuck in recording.unvaried_axes():
            recording = _with_first_accepted(prober, recording, variations.apart(sizes, stuck))
    if _is_cheap(recording):
        for plans in variations.awkward(sizes):
            recording = _with_first_accepted(prober, recording, plans)
        for factor in _FACTORS:
            recording = _with_first_accepted(prober, recording, [sizes], factor)
    return _with_every_block(prober, recording)
