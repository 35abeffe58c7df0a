"""Check the reference itself: that Paddle keeps its own promises."""

from opdiff.diagnose.findings import Findings, rule
from opdiff.judge.shapes import broken_declarations, broken_symbolic
from opdiff.probe.prober import Prober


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
