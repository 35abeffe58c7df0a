"""Check the reference itself: that Paddle keeps its own promises."""

from opdiff.diagnose.findings import Findings, rule
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import RunNatively
from opdiff.judge.shapes import broken_declarations, broken_symbolic
from opdiff.probe.prober import Prober, all_pass
from opdiff.program.cut import Port
from opdiff.program.model import DEQUANTIZE
from opdiff.program.trace import ARRAY


@rule
def confirm_stepping(prober: Prober, findings: Findings) -> None:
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
            findings.doubts.append(
                f"Paddle runs the model op by op, but not whole: {result.message}"
            )
        elif not all_pass(result, prober.options.tolerance):
            findings.doubts.append(
                "Paddle gives other outputs when it runs the model whole than op by op."
            )


@rule
def check_symbolic_shapes(prober: Prober, findings: Findings) -> None:
    graph, recording = prober.graph, prober.recording
    if len(recording.symbolic_shapes) != len(graph.ops):
        findings.notes.append(
            "Paddle's symbolic shape inference failed, so its shapes were not compared."
        )
        return
    declared = broken_declarations(graph, recording.traces)
    texts = dict(enumerate(recording.symbolic_shapes))
    for trace in recording.traces:
        for op, broken in broken_symbolic(graph, trace, texts).items():
            if op not in declared:
                findings.warn(op, "shape", f"{broken}.")
