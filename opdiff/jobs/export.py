"""Jobs that convert a cut, or the whole model, with paddle2onnx."""

import functools
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from opdiff import limits
from opdiff.jobs.builds import build
from opdiff.jobs.failure import Failure
from opdiff.jobs.job import Job, Result
from opdiff.messages import Wording, chosen_opset, converter_warnings
from opdiff.program.model import Json
from opdiff.store.keys import key

_OPTIMIZER_LIBRARIES = {
    "polygraphy": ("polygraphy", "onnx-graphsurgeon", "onnxruntime"),
    "onnxoptimizer": ("onnxoptimizer",),
}
# As float32, these bytes read 3156.3 and -6328.7.
FILLERS = (0x45, 0xC5)


@dataclass(frozen=True)
class Recipe:
    """How to export. The converter raises the opset where an op needs that.

    ``narrowed`` are op types whose float64 attributes are rewritten as float32 beforehand.
    Weights of over ``inline_bytes`` become external data. ``filler`` is the byte that the converter
    finds in memory that it has not initialised. With ``paired``, a complex input or output is
    declared as a real tensor with a last axis of 2, as the converter holds it in between.
    """

    opset: int
    optimizer: str = "none"
    fp16: bool = False
    narrowed: tuple[str, ...] = ()
    inline_bytes: int = field(default_factory=lambda: limits.MAX_INLINE_WEIGHT_BYTES)
    filler: int = FILLERS[0]
    paired: bool = False

    @functools.cached_property
    def key(self) -> str:
        libraries = ["paddle2onnx", "paddle", "onnx", *_OPTIMIZER_LIBRARIES.get(self.optimizer, ())]
        return key(asdict(self), [build(library) for library in libraries])


class Export(Result, frozen=True):
    """An ONNX model in the store. ``objects`` holds its file, then any external data.

    ``values`` are the names that its nodes give, and ``inferred`` ONNX's own idea of the outputs'
    shapes. ``unread`` are the inputs that no node reads, ``optimized`` says whether the optimiser's
    result was kept, ``warnings`` pairs op types with the converter's words, and ``attached`` says
    that some weights were kept from the converter.
    """

    objects: tuple[str, ...]
    holds_weights: bool
    opset: int
    inputs: list[str]
    outputs: list[str]
    values: list[str]
    float16: bool
    inferred: dict[str, list[int]]
    uses: tuple[str, ...] = ()  # Its ONNX op types, dtypes and forms, for `Target.accepts`.
    nodes: int = 0  # Subgraphs count too. Constant and Identity nodes, which cost nothing, do not.
    stored_elements: int = 0  # Those of the tensors in it.
    unread: list[str] = []
    optimized: bool | None = None
    warnings: list[tuple[str, str]] = []
    attached: bool = False


class Conversion(Job[Export], frozen=True, kw_only=True):
    """A job that runs paddle2onnx.

    Of over ``converted_bytes`` of weights, the large ones are kept from it. None keeps none.
    """

    RESULT, COUNTED_AS, REVISION = Export, "export", 2
    converted_bytes: int | None = msgspec.field(
        default_factory=lambda: limits.MAX_CONVERTED_WEIGHT_BYTES
    )

    def with_output(self, record: Json, output: str) -> Json:
        if "failure" in record:
            return {"failure": {**record["failure"], "opset": chosen_opset(output)}}
        return {**record, "warnings": converter_warnings(output)}

    def interpret(self, failure: Failure) -> Failure:
        """The converter aborts both when it crashes and when it declines; its log tells which."""
        if Wording.NO_CONVERTER.search(failure.message):
            text = "paddle2onnx has no converter for it."
            return replace(failure, kind="unsupported", message=text)
        if failure.kind == "crash" and failure.logged and failure.signal == "SIGABRT":
            return replace(failure, kind="export_error")
        return failure


class ExportCut(Conversion, frozen=True):
    """Export a program given as text, with the stored values that it bakes in as weights."""

    KIND, GROUP, REVISION = "export", "converter", 3

    text: str
    weights: tuple[str, ...]
    recipe: Recipe

    @property
    def values(self) -> tuple[str, ...]:
        return self.weights

    @property
    def whole(self) -> bool:
        return not self.ops

    @property
    def portable(self) -> bool:
        return not self.whole


class ExportModel(Conversion, frozen=True):
    """Export a stored program with its weights file, as the paddle2onnx command would."""

    KIND, UNKEYED = "export model", ("weights_file",)
    whole = True

    program: str
    weights_file: str | None
    weights_digest: str | None
    recipe: Recipe

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.program,)


class WrittenSize(Result, frozen=True):
    size: int


class ExportFiles(Job[WrittenSize], frozen=True):
    """Give the converter a user's files under their own names, and see how much it writes."""

    KIND, RESULT = "export files", WrittenSize
    whole = True

    program: str
    weights: str | None
    model_digest: str

    def key_parts(self) -> tuple[Any, ...]:
        return Path(self.program).suffix, self.model_digest, build("paddle2onnx")


class TryConverter(Job[WrittenSize], frozen=True):
    """Export a small program, to see whether paddle2onnx works on this machine.

    A failure is not stored, as its cause may lie outside the builds: a missing library, say.
    """

    KIND, RESULT, AREA, GROUP = "try converter", WrittenSize, "private", "converter"
    LIBRARIES, STORES_FAILURES = ("paddle2onnx", "paddle", "onnx"), False

    text: str


class JoinedFile(Result, frozen=True):
    objects: list[str]


class JoinWeights(Job[JoinedFile], frozen=True):
    """Make one file of an export and its external data."""

    KIND, RESULT, AREA = "join", JoinedFile, "private"
    whole = True
    export: tuple[str, ...]

    @property
    def objects(self) -> tuple[str, ...]:
        return self.export
