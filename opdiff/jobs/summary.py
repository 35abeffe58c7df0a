"""Jobs behind the summary of a proved file: what the file declares, and how long a run takes."""

from opdiff.jobs.infer_onnx import OnnxJob
from opdiff.jobs.infer_paddle import RunSample
from opdiff.jobs.job import Job, Result

# A name, a dtype and a shape. A dynamic axis is its name or None, and an unknown rank is None.
DeclaredTensor = tuple[str, str, list[int | str | None] | None]


class Described(Result, frozen=True):
    """``size`` is in bytes, external data included."""

    inputs: list[DeclaredTensor]
    outputs: list[DeclaredTensor]
    size: int


class DescribeFile(Job[Described], frozen=True):
    KIND, RESULT = "describe", Described
    whole = True

    export: tuple[str, ...]

    @property
    def objects(self) -> tuple[str, ...]:
        return self.export


class Timed(Result, frozen=True):
    """The time of the fastest of so many runs."""

    seconds: float
    runs: int


class TimeOnnx(OnnxJob[Timed], frozen=True):
    KIND, RESULT, COUNTED_AS = "time onnx", Timed, None

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(self.onnx.feeds.values())


class TimePaddle(RunSample[Timed], frozen=True):
    KIND, RESULT, UNKEYED = "time paddle", Timed, ("weights_file",)
    whole = True
