"""Test the distribution of random ops in the branches that no sample takes."""

from dataclasses import replace

from opdiff.probe.prober import Prober
from opdiff.probe.recorder import explore, untaken_blocks


def with_wrong_draws(prober: Prober, ops: list[int]) -> Prober | None:
    """A prober whose first sample runs every block, if one of these ops then draws wrongly."""
    recording = prober.recording
    idle = [op for op in ops if not (recording.steps(op) or prober.graph.ops[op].blocks)]
    if not (idle and recording.complete):
        return None
    iterations, blocks = prober.options.iterations, untaken_blocks(recording)
    trace = explore(prober.engine, recording.model, recording.samples[0], 0, iterations, blocks)
    if trace is None:
        return None
    forced = replace(prober, recording=replace(recording, traces=(trace, *recording.traces[1:])))
    tried = forced.try_ops(forced.recording.random_ops.intersection(idle))
    flaws = (outcome.flaw for outcomes in tried.values() for outcome in outcomes)
    return forced if "wrong_distribution" in flaws else None
