"""Run a quantised file from quantiser to quantiser."""

import numpy as np

from opdiff.jobs.repair import CountSteps, Steps
from opdiff.runtimes.onnx import runs
from opdiff.runtimes.workspace import Workspace


def count_steps(workspace: Workspace, job: CountSteps) -> Steps:
    """Only the integer tensors are cut, so the runtime fuses what it would in the file."""
    from opdiff.onnx_writer import models
    from opdiff.onnx_writer.passes.int8 import cut_at

    feeds, expected = workspace.values(job.onnx.feeds), {}
    for levels, key in job.levels:
        exact = np.rint(workspace.value(key) / np.float32(levels.step)) + levels.zero
        expected[levels.name] = feeds[f"{levels.name}.given"] = np.asarray(exact, levels.dtype)
    model = models.to_proto(cut_at(models.load(workspace, job.onnx.export[0]), expected))
    names = [*expected, *job.onnx.expect]
    results = runs.start(workspace, model, job.onnx.target).run(names, feeds)
    got = dict(zip(names, results, strict=True))
    apart = [np.abs(got[name].astype(np.int16) - exact) for name, exact in expected.items()]
    return Steps(
        [int(steps.max(initial=0)) for steps in apart],
        [int(np.count_nonzero(steps)) / max(steps.size, 1) for steps in apart],
        {name: runs.compare(workspace.value(k), got[name]) for name, k in job.onnx.expect.items()},
    )
