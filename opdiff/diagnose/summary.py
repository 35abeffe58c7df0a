"""The summary of a proved file: its inputs and outputs, and its cost beside other forms."""

from collections.abc import Callable
from dataclasses import replace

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
    """``objects`` hold the file as it was written.

    The two ONNX files are timed in turn. Paddle takes longest, so another worker times it.
    """
    model, sample = prober.recording.model, prober.recording.samples[0]
    inputs = supply_inputs(prober.engine, sample)
    job = TimePaddle(model.program, model.weights_file, model.weights, inputs)
    in_paddle = _start_timing(prober, job, "timing Paddle")
    described = prober.engine.one(DescribeFile(objects), "describing the file")
    if isinstance(described, Failure):
        return None
    return FileSummary(
        inputs=_tensors(described.inputs), outputs=_tensors(described.outputs),
        timed_shapes={name: list(array.shape) for name, array in sample.arrays.items()},
        file=_onnx_cost(prober, file, described.size), plain_export=_plain_cost(diagnosis, prober),
        paddle=Cost(
            runtime=f"Paddle {build('paddle').version} (cpu executor)", bytes=model.weight_bytes,
            latency=in_paddle(),
        ),
    )  # fmt: skip


def _tensors(declared: list[DeclaredTensor]) -> list[Tensor]:
    return [Tensor(name=name, dtype=dtype, shape=shape) for name, dtype, shape in declared]


def _start_timing(prober: Prober, job: Job[Timed], label: str) -> Callable[[], Latency]:
    """With a limit of its own, a time-out is stored, and so does not recur on every run."""
    wait = prober.engine.start([structs.replace(job, time_limit=prober.options.timeout)], label)

    def latency() -> Latency:
        if isinstance(timed := wait()[0], Failure):
            return Latency(failure=timed.message)
        return Latency(milliseconds=float(f"{1000 * timed.seconds:.3g}"), runs=timed.runs)

    return latency


def _onnx_cost(prober: Prober, whole: Whole, size: int) -> Cost:
    run = structs.replace(whole.recording.onnx_run(whole.ends(0, ())), target=prober.target)
    latency = _start_timing(prober, TimeOnnx(run), "timing an ONNX file")()
    runtime = proving_runtime(replace(prober, deployed=()))
    return Cost(runtime=runtime, bytes=size, nodes=whole.export.nodes, latency=latency)


def _plain_cost(diagnosis: Diagnosis, prober: Prober) -> Cost | None:
    if (whole := diagnosis.first.whole) is None:
        return None
    described = prober.engine.one(DescribeFile(whole.export.objects), "describing the export")
    return None if isinstance(described, Failure) else _onnx_cost(prober, whole, described.size)
