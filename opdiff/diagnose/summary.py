"""The summary of a proved file: its inputs and outputs, and its cost beside other forms."""

from msgspec import structs

from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.jobs.builds import build
from opdiff.jobs.failure import Failure
from opdiff.jobs.job import Job
from opdiff.jobs.summary import DeclaredTensor, DescribeFile, Timed, TimeOnnx, TimePaddle
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import supply_inputs
from opdiff.probe.whole import Whole
from opdiff.repair.assembly import proving_runtime
from opdiff.report.summary_schema import Cost, FileSummary, Latency, Tensor


def summarise_file(
    diagnosis: Diagnosis, prober: Prober, file: Whole, objects: tuple[str, ...]
) -> FileSummary | None:
    """``objects`` hold the file as it was written. The three are timed in turn, never at once."""
    described = prober.engine.one(DescribeFile(objects), "describing the file")
    if isinstance(described, Failure):
        return None
    sample = prober.recording.samples[0]
    return FileSummary(
        inputs=_tensors(described.inputs), outputs=_tensors(described.outputs),
        timed_shapes={name: list(array.shape) for name, array in sample.arrays.items()},
        file=_onnx_cost(prober, file, described.size), plain_export=_plain_cost(diagnosis, prober),
        paddle=_paddle_cost(prober),
    )  # fmt: skip


def _tensors(declared: list[DeclaredTensor]) -> list[Tensor]:
    return [Tensor(name=name, dtype=dtype, shape=shape) for name, dtype, shape in declared]


def _latency(prober: Prober, job: Job[Timed], label: str) -> Latency:
    timed = prober.engine.one(structs.replace(job, time_limit=prober.options.timeout), label)
    if isinstance(timed, Failure):
        return Latency(failure=timed.message)
    return Latency(milliseconds=float(f"{1000 * timed.seconds:.3g}"), runs=timed.runs)


def _onnx_cost(prober: Prober, whole: Whole, size: int) -> Cost:
    run = whole.recording.onnx_run(whole.ends(0, ()))
    job = TimeOnnx(structs.replace(run, target=prober.target))
    return Cost(
        runtime=proving_runtime(prober.target), bytes=size, nodes=whole.export.nodes,
        latency=_latency(prober, job, "timing an ONNX file"),
    )  # fmt: skip


def _plain_cost(diagnosis: Diagnosis, prober: Prober) -> Cost | None:
    if (whole := diagnosis.first.whole) is None:
        return None
    described = prober.engine.one(DescribeFile(whole.export.objects), "describing the export")
    return None if isinstance(described, Failure) else _onnx_cost(prober, whole, described.size)


def _paddle_cost(prober: Prober) -> Cost:
    model = prober.recording.model
    inputs = supply_inputs(prober.engine, prober.recording.samples[0])
    job = TimePaddle(model.program, model.weights_file, model.weights, inputs)
    return Cost(
        runtime=f"Paddle {build('paddle').version} (cpu executor)",
        bytes=model.weight_bytes,
        latency=_latency(prober, job, "timing Paddle"),
    )
