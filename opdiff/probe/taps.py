"""Run a whole export with every value tapped, to see how error accumulates."""

import math
from collections.abc import Callable
from dataclasses import replace

from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import Tap
from opdiff.judge import rules
from opdiff.judge.measure import Difference
from opdiff.probe.prober import Prober
from opdiff.probe.whole import Whole
from opdiff.program.dtypes import numpy_type

# Tapped values are held this many bytes at a time, or a sixteenth of the memory budget if less.
_SEGMENT_BYTES = 2**27


def start_taps(prober: Prober, whole: Whole) -> Callable[[], dict[int, Difference]]:
    """Begin the run. The function returned gives each op's worst accumulated difference."""
    replaced = whole.replacing(prober.recording.random_ops)
    ops = [op.id for op in prober.graph.program.body.ops if op.id not in replaced]
    budget = min(_SEGMENT_BYTES, (prober.options.memory_budget or 2**60) // 16)
    target = replace(prober.target, rewrite_graph=False)
    trials = [replace(whole.tap(sample, ops, replaced), target=target) for sample in prober.samples]
    jobs = []
    for trial in trials:
        sizes = {
            name: math.prod(ref.shape) * numpy_type(ref.dtype).itemsize
            for name, ref in trial.expect.items()
        }
        jobs.append(Tap(prober.recording.onnx_run(trial), sizes, budget))
    wait = prober.engine.start(jobs, "running the model tapped")

    def finish() -> dict[int, Difference]:
        worst: dict[int, Difference] = {}
        for trial, result in zip(trials, wait(), strict=True):
            found = {} if isinstance(result, Failure) else result.differences
            for port in trial.outputs:
                op, new = prober.graph.definer[port.leaf], found.get(port.name)
                if new and rules.worst([worst.get(op, new), new]) is new:
                    worst[op] = new
        return worst

    return finish
