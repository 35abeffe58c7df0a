"""Run a quantised file from quantiser to quantiser."""

import numpy as np
import onnx

from opdiff.jobs.repair import CountSteps, Steps
from opdiff.onnx_writer.lowerings.builder import declare
from opdiff.runtimes.onnx import runs
from opdiff.runtimes.workspace import Workspace


def count_steps(workspace: Workspace, job: CountSteps) -> Steps:
    """Only the integer tensors are cut, so the runtime fuses what it would in the file."""
    model = onnx.load_from_string(workspace.store.get_object(job.onnx.export[0]))
    feeds, expected = workspace.values(job.onnx.feeds), {}
    for levels, key in job.levels:
        exact = np.rint(workspace.value(key) / np.float32(levels.step)) + levels.zero
        expected[levels.name] = feeds[f"{levels.name}.given"] = np.asarray(exact, np.uint8)
        model.graph.input.append(declare(f"{levels.name}.given", "uint8", exact.shape))
        model.graph.output.append(declare(levels.name, "uint8"))
    for node in model.graph.node:
        node.input[:] = [f"{name}.given" if name in expected else name for name in node.input]
    names = [*expected, *job.onnx.expect]
    results = runs.start(workspace, model, job.onnx.target).run(names, feeds)
    got = dict(zip(names, results, strict=True))
    apart = [np.abs(got[name].astype(np.int16) - exact) for name, exact in expected.items()]
    return Steps(
        [int(steps.max(initial=0)) for steps in apart],
        [int(np.count_nonzero(steps)) / max(steps.size, 1) for steps in apart],
        {name: runs.compare(workspace.value(k), got[name]) for name, k in job.onnx.expect.items()},
    )
