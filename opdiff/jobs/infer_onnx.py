"""Jobs that run exports on Paddle's values, and measure the results.

A key covers the exported bytes, the keys of operands and results, and the target. It does not
cover the converter, so a new converter that emits the same bytes reruns nothing.
"""

from typing import Any, ClassVar, Literal

import msgspec

from opdiff.jobs.infer_paddle import Differences, PaddleRun
from opdiff.jobs.job import Counted, Job, R, Result
from opdiff.judge.meaning import Meaning
from opdiff.judge.measure import Difference, Ruling, WorstElement
from opdiff.messages import loader_error
from opdiff.program.model import Json
from opdiff.program.trace import Ref
from opdiff.targets import Target


class OnnxRun(msgspec.Struct, frozen=True):
    """ONNX's side of a trial. ``feeds`` and ``expect`` map ONNX names to the keys of values.

    ``loose`` outputs are compared by shape and dtype only. With ``carve``, only what lies between
    the feeds and the outputs runs. No loop makes over ``bound`` trips. With ``floored``, errors
    of negligible elements do not count. With ``any_rank``, the graph declares no shapes. Along
    the axis ``unordered``, the op promises no order of its results.
    """

    export: tuple[str, ...]
    feeds: dict[str, str]
    expect: dict[str, str]
    target: Target
    loose: tuple[str, ...] = ()
    carve: bool = False
    whole: bool = False
    bound: int | None = None
    count_trips: bool = False
    floored: bool = False
    any_rank: bool = False
    unordered: int | None = None


class OnnxJob(Job[R], frozen=True):
    """A job that runs an export."""

    COUNTED_AS: ClassVar[Counted | None] = "probe"
    portable = True

    onnx: OnnxRun

    @property
    def values(self) -> tuple[str, ...]:
        return (*self.onnx.feeds.values(), *self.onnx.expect.values())

    @property
    def objects(self) -> tuple[str, ...]:
        return self.onnx.export

    @property
    def whole(self) -> bool:
        return self.onnx.whole

    @property
    def gpu(self) -> bool:
        return self.onnx.target.gpu


class ReplayJob(OnnxJob[R], frozen=True):
    """A job that runs Paddle too. Its results' keys cover the ops, so the program's stays out."""

    UNKEYED: ClassVar[tuple[str, ...]] = ("paddle",)

    paddle: PaddleRun

    def key_parts(self) -> tuple[Any, ...]:
        return *super().key_parts(), sorted(self.paddle.values)

    @property
    def values(self) -> tuple[str, ...]:
        return (*super().values, *self.paddle.values)

    @property
    def objects(self) -> tuple[str, ...]:
        return (*super().objects, self.paddle.program)


class Measured(Result, frozen=True):
    """``private`` is stored apart: each output's worst elements, or its map of differences.

    Only the outputs of a whole export have ``meanings`` and maps.
    """

    differences: dict[str, Difference]
    providers: list[str]
    nodes: list[str]
    trips: int | None = None
    histograms: dict[str, list[int]] = {}
    private: dict[str, list[WorstElement] | str] = {}
    meanings: dict[str, Meaning] = {}

    @property
    def maps(self) -> dict[str, str]:
        return {name: found for name, found in self.private.items() if isinstance(found, str)}

    def worst_elements(self, name: str) -> list[WorstElement]:
        return found if isinstance(found := self.private.get(name), list) else []


class Measure(OnnxJob[Measured], frozen=True):
    """Compare a run with Paddle's values. One that expects nothing proves that the export loads.

    For ``one_of_many`` runs of a whole export, the child keeps it loaded.
    """

    KIND, RESULT, UNKEYED = "measure", Measured, ("one_of_many",)
    REVISION = 2

    detail: bool = False
    one_of_many: bool = False


class Tap(OnnxJob[Differences], frozen=True):
    """Measure every expected value of a whole model, holding ``budget`` bytes at a time."""

    KIND, RESULT, UNKEYED = "tap", Differences, ("sizes", "budget")

    sizes: dict[str, int]
    budget: int


class Refereed(Result, frozen=True):
    """``operands`` is their largest magnitude; ``float64`` is whether Paddle had that kernel."""

    rulings: dict[str, Ruling]
    operands: float
    float64: bool


class Referee(ReplayJob[Refereed], frozen=True):
    """Measure both sides against the same ops run in float64.

    With ``nearby``, Paddle's error on slightly moved operands is measured for a whole model too.
    Without ``reuse``, float64 results that the store holds are computed anyway.
    """

    KIND, RESULT, UNKEYED = "referee", Refereed, ("paddle", "reuse")

    nearby: bool = False
    reuse: bool = True


class Override(msgspec.Struct, frozen=True):
    """An export to run in its op's place. ``inputs`` and ``outputs`` map ONNX names to leaves."""

    op: int
    onnx: OnnxRun
    inputs: dict[str, int]
    outputs: dict[str, int]


class Alter(ReplayJob[Differences], frozen=True):
    """Run Paddle with something changed, and measure it against ONNX or its own first results.

    ``edits`` give ops other attributes, ``fills`` give leaves one value throughout, and
    ``onnx_operands`` give them the values of ONNX's outputs.
    """

    KIND, RESULT = "alter", Differences

    against_onnx: bool
    overrides: tuple[Override, ...] = ()
    edits: tuple[tuple[int, Json], ...] = ()
    fills: tuple[tuple[int, float], ...] = ()
    onnx_operands: dict[str, int] = {}

    @property
    def values(self) -> tuple[str, ...]:
        return (*super().values, *(k for o in self.overrides for k in o.onnx.feeds.values()))

    @property
    def objects(self) -> tuple[str, ...]:
        return (*super().objects, *(name for o in self.overrides for name in o.onnx.export))


class RunToRunErrors(Result, frozen=True):
    """The largest difference between runs, for each side that varies."""

    varies: dict[Literal["paddle", "onnx"], float]


class Repeat(ReplayJob[RunToRunErrors], frozen=True):
    KIND, RESULT = "repeat", RunToRunErrors

    times: int


class Aligned(Result, frozen=True):
    matches: dict[str, int]


class Align(OnnxJob[Aligned], frozen=True):
    """Find the leaf for each value of a foreign file. Values within ``same`` count as one.

    ``hints`` maps ONNX names to leaves; those of the run's inputs and outputs are binding.
    """

    KIND, RESULT = "align", Aligned

    program: str
    known: dict[int, Ref]
    hints: dict[str, int]
    same: float

    @property
    def values(self) -> tuple[str, ...]:
        return (*super().values, *(ref.key for ref in self.known.values()))

    @property
    def objects(self) -> tuple[str, ...]:
        return (*super().objects, self.program)


class Device(Result, frozen=True):
    name: str


class FindGpu(Job[Device], frozen=True):
    """Name the GPU, after proving that a model runs on it."""

    KIND, RESULT, AREA = "gpu", Device, None
    portable = gpu = True

    def with_output(self, record: Json, output: str) -> Json:
        if "failure" not in record:
            return record
        advice = "It needs an NVIDIA driver and opdiff's extra `cuda`. Or use --provider cpu."
        said = [record["failure"]["message"], loader_error(output), advice]
        return {"failure": {**record["failure"], "message": " ".join(filter(None, said))}}
