"""Read what a file declares, and time whole models. Loading a model is never part of its time."""

import onnx

from opdiff.jobs.failure import FailedError
from opdiff.jobs.summary import DeclaredTensor, Described, DescribeFile, Timed, TimeOnnx, TimePaddle
from opdiff.limits import TIMED_RUNS
from opdiff.messages import paddle_message
from opdiff.program.cut import cut
from opdiff.runtimes.onnx import runs
from opdiff.runtimes.paddle.kernels import Executor
from opdiff.runtimes.paddle.whole import fetched_leaves, sources_of
from opdiff.runtimes.timing import fastest
from opdiff.runtimes.workspace import Workspace


def _declared(value: onnx.ValueInfoProto) -> DeclaredTensor:
    tensor = value.type.tensor_type
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    shape = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    ]
    dtype = {"float": "float32", "double": "float64"}.get(dtype, dtype)
    return value.name, dtype, shape if tensor.HasField("shape") else None


def describe(workspace: Workspace, job: DescribeFile) -> Described:
    graph = onnx.load_from_string(workspace.export(job.export)).graph
    size = sum(workspace.store.path("objects", name).stat().st_size for name in job.export)
    return Described(list(map(_declared, graph.input)), list(map(_declared, graph.output)), size)


def time_onnx(workspace: Workspace, job: TimeOnnx) -> Timed:
    feeds = workspace.values(job.onnx.feeds)
    workspace.drop("model")
    loaded = runs.load(workspace, job.onnx, feeds)
    return fastest(lambda: loaded.run(feeds))


def time_paddle(workspace: Workspace, job: TimePaddle) -> Timed:
    """An executor keeps tensor arrays from run to run, so a model with those runs once."""
    workspace.drop("model")
    workspace.drop("export")
    graph = workspace.graph(job.program)
    ops = [op for op in graph.program.body.ops if graph.is_computation(op) or graph.is_literal(op)]
    whole = cut(graph, ops, fetched_leaves(graph), bake="nothing")
    sources = sources_of(workspace, job)
    has_arrays = any(declared.kind == "array" for declared in graph.types.values())
    try:
        executor = Executor(workspace, whole.text)
        return fastest(
            lambda: executor.run_fed([port.name for port in whole.inputs]),
            lambda: executor.feed(
                (p.name, sources[graph.home(p.leaf)]().tensor) for p in whole.inputs
            ),
            1 if has_arrays else TIMED_RUNS,
        )
    except (RuntimeError, ValueError, IndexError) as error:
        raise FailedError("paddle", paddle_message(error)) from None
