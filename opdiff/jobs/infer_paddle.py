"""Jobs that run Paddle alone, always on the CPU."""

from typing import Any, Literal

import msgspec

from opdiff.jobs.builds import build
from opdiff.jobs.job import Job, LocalJob, R, Result
from opdiff.jobs.load import Translate, Weight
from opdiff.judge.measure import Difference, is_finite, overflows_float16
from opdiff.program.draws import DrawPort
from opdiff.program.trace import Ref, RefRow, Stop, TraceRecord
from opdiff.store.keys import key
from opdiff.store.store import Store


class PaddleRun(msgspec.Struct, frozen=True):
    """Paddle's side of a trial: some ops of a stored program, run on recorded values.

    ``outputs`` maps ONNX names to a leaf and an item. The ``watched`` ports are outputs too.
    """

    program: str
    ops: tuple[int, ...]
    sources: dict[int, Ref]
    outputs: dict[str, tuple[int, int | None]]
    watched: tuple[DrawPort, ...] = ()

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(item.key for ref in self.sources.values() for item in ref.tensors())


class Differences(Result, frozen=True):
    differences: dict[str, Difference]


class _ProgramJob(Job[R], frozen=True):
    LIBRARIES = ("paddle",)

    program: str

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.program,)


class RunSample(_ProgramJob[R], frozen=True):
    """Run a stored program on one sample. ``inputs`` gives each input's key."""

    weights_file: str | None
    weights: dict[str, Weight]
    inputs: dict[str, str]

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(self.inputs.values())


class RecordTrace(RunSample[TraceRecord], frozen=True):
    """Run one sample, and store every op's operands and results.

    ``stop`` names an op that killed an earlier attempt; the run ends before it, and is not stored.
    Without ``reuse``, values that the store holds are computed anyway.
    ``forced`` are blocks, by op and branch, to run once on the side where they are not taken.
    ``computed_by`` is part of the key of every value that the run computes.
    With ``memory``, the run fails if it needs more than so many bytes.
    """

    KIND, RESULT, REVISION = "trace", TraceRecord, 2
    UNKEYED = ("weights_file", "reuse", "computed_by", "memory")

    iterations: int
    stop: Stop | None = None
    reuse: bool = True
    forced: tuple[tuple[int, int], ...] = ()
    memory: int | None = None
    computed_by: str = msgspec.field(
        default_factory=lambda: key(RecordTrace.REVISION, build("paddle"))
    )

    @property
    def area(self) -> Literal["records"] | None:
        return None if self.stop else "records"


class ModelOutputs(Result, frozen=True):
    """The value of each leaf that the model fetches."""

    leaves: list[int]
    refs: list[RefRow]


class RunModel(RunSample[ModelOutputs], frozen=True):
    """Run one sample, and store the outputs alone."""

    KIND, RESULT, UNKEYED = "outputs", ModelOutputs, ("weights_file",)
    whole = True


class SymbolicShapes(Result, frozen=True):
    """The text of Paddle's inference for each op in depth-first order, or none if it failed."""

    texts: list[str]


class InferShapes(_ProgramJob[SymbolicShapes], frozen=True):
    KIND, RESULT = "symbolic", SymbolicShapes


class _OpsJob(Job[R], frozen=True):
    LIBRARIES = ("paddle",)

    paddle: PaddleRun

    @property
    def values(self) -> tuple[str, ...]:
        return self.paddle.values

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.paddle.program,)


class RunNatively(_OpsJob[Differences], frozen=True):
    """Let Paddle run ops in one go, to confirm that stepping through them changed nothing."""

    KIND, RESULT = "native", Differences
    whole = True

    expect: dict[str, str]

    def key_parts(self) -> tuple[Any, ...]:
        return self.paddle.program, self.expect, build("paddle")

    @property
    def values(self) -> tuple[str, ...]:
        return (*self.paddle.values, *self.expect.values())


class RunOriginal(Job[Differences], frozen=True):
    """Run a legacy model's own files on the old executor. ``expect`` has variables' keys.

    Variables that follow from random numbers are compared with the outputs of ``drawing`` instead.
    That is the translated program, run whole from the same state of Paddle's generator.
    """

    KIND, RESULT = "original", Differences
    whole = True

    files: Translate
    inputs: dict[str, str]
    expect: dict[str, str]
    drawing: PaddleRun | None = None

    def key_parts(self) -> tuple[Any, ...]:
        return self.files.key_parts(), self.inputs, self.expect, *filter(None, [self.drawing])

    @property
    def values(self) -> tuple[str, ...]:
        sources = self.drawing.values if self.drawing else ()
        return (*self.inputs.values(), *self.expect.values(), *sources)

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.drawing.program,) if self.drawing else ()


class Computed(Result, frozen=True):
    """The key, dtype and shape of each result."""

    results: dict[str, tuple[str, str, tuple[int, ...]]]


class RunOps(_OpsJob[Computed], frozen=True):
    """Run ops on stored operands, and store their results."""

    KIND, RESULT = "run ops", Computed


class EqualValues(Result, frozen=True):
    found: bool


class FindEqualValues(_OpsJob[EqualValues], frozen=True):
    """Run ops in float64, and see whether a result holds some value twice."""

    KIND, RESULT = "equal values", EqualValues
    whole = True


class Overflows(Result, frozen=True):
    values: list[str]


class FindOverflows(LocalJob[Overflows], frozen=True):
    """Which of Paddle's values hold a finite number that float16 cannot."""

    KIND, RESULT = "overflows", Overflows

    keys: tuple[str, ...]

    @property
    def values(self) -> tuple[str, ...]:
        return self.keys

    def compute(self, store: Store) -> Overflows:
        return Overflows([k for k in self.keys if overflows_float16(store.get_value(k)[0])])


class Finite(Result, frozen=True):
    finite: bool


class AreFinite(LocalJob[Finite], frozen=True):
    """Whether these values of Paddle's hold neither NaN nor infinity."""

    KIND, RESULT, OWN_CODE = "are finite", Finite, True

    keys: tuple[str, ...]

    @property
    def values(self) -> tuple[str, ...]:
        return self.keys

    def compute(self, store: Store) -> Finite:
        return Finite(all(is_finite(store.get_value(key)[0]) for key in self.keys))


class DemoModels(Result, frozen=True):
    names: list[str]


class BuildDemo(Job[DemoModels], frozen=True):
    """Save each of the demo's models in a folder of its name."""

    KIND, RESULT, AREA = "demo", DemoModels, None

    folder: str
