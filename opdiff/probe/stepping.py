"""Confirm that running a model op by op, as opdiff does, gives what Paddle gives in one go."""

from collections.abc import Iterator

from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import RunNatively
from opdiff.probe.prober import Prober, all_pass
from opdiff.program.cut import Port
from opdiff.program.model import DEQUANTIZE
from opdiff.program.trace import ARRAY


def stepping_doubts(prober: Prober) -> Iterator[str]:
    """Where opdiff drove loops or in-place writes itself, let Paddle run the model natively too."""
    graph, recording = prober.graph, prober.recording
    if not (graph.overwriters or any(op.blocks for op in graph.ops)) or recording.random_ops:
        return
    if any(op.name == DEQUANTIZE for op in graph.ops):
        return
    ops = [
        op.id for op in graph.program.body.ops if graph.is_computation(op) or graph.is_literal(op)
    ]
    for trace in recording.traces:
        if trace.stopped or trace.widened:
            continue
        outputs = {
            Port(f"output {fetch.id}.{leaf}", leaf): ref
            for fetch in graph.program.outputs
            for leaf, ref in trace.by_op[fetch.id][0].reads.items()
            if ref.dtype != ARRAY and graph.sources[fetch.id].get(leaf) in ops
            # Paddle's `if` passes an empty tensor on without its shape.
            if 0 not in ref.shape
        }
        if not outputs:
            continue
        expect = {port.name: ref.key for port, ref in outputs.items()}
        job = RunNatively(recording.replay(ops, outputs, trace.sample, ()), expect)
        result = prober.engine.one(job, "running Paddle natively")
        if isinstance(result, Failure):
            yield f"Paddle runs the model op by op, but not whole: {result.message}"
        elif not all_pass(result, prober.options.tolerance):
            yield "Paddle gives other outputs when it runs the model whole than op by op."
