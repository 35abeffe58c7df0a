"""Jobs that convert a cut, or the whole model, with paddle2onnx."""

import functools
import re
from dataclasses import dataclass, field, replace
from typing import Any

from opdiff import limits
from opdiff.jobs.builds import build
from opdiff.jobs.failure import Failure
from opdiff.jobs.job import Job, Result
from opdiff.store.keys import digest, key

_OPTIMIZER_LIBRARIES = {
    "polygraphy": ("polygraphy", "onnx-graphsurgeon", "onnxruntime"),
    "onnxoptimizer": ("onnxoptimizer",),
}
_UNSUPPORTED = re.compile(r"unsupported operators|not supported yet", re.IGNORECASE)


@dataclass(frozen=True)
class Recipe:
    """How to export. The converter raises the opset where an op needs that.

    ``narrowed`` are op types whose float64 attributes are rewritten as float32 beforehand.
    Weights of over ``inline_bytes`` become external data.
    """

    opset: int
    optimizer: str = "none"
    fp16: bool = False
    narrowed: tuple[str, ...] = ()
    inline_bytes: int = field(default_factory=lambda: limits.MAX_INLINE_WEIGHT_BYTES)

    @functools.cached_property
    def key(self) -> str:
        parts = {
            "opset": self.opset,
            "optimize": self.optimizer,
            "fp16": self.fp16,
            "narrowed": self.narrowed,
            "inline_bytes": self.inline_bytes,
        }
        libraries = ["paddle2onnx", "paddle", "onnx", *_OPTIMIZER_LIBRARIES.get(self.optimizer, ())]
        return key(parts, [build(library) for library in libraries])


class Export(Result, frozen=True):
    """An ONNX model in the store. ``objects`` holds its file, then any external data.

    ``values`` are the names that its nodes give, and ``inferred`` ONNX's own idea of the outputs'
    shapes.
    """

    objects: tuple[str, ...]
    holds_weights: bool
    opset: int
    inputs: list[str]
    outputs: list[str]
    values: list[str]
    float16: bool
    inferred: dict[str, list[int]]


class _Conversion(Job[Export], frozen=True):
    RESULT, COUNTED_AS = Export, "export"

    def interpret(self, failure: Failure) -> Failure:
        """The converter aborts both when it crashes and when it declines; its log tells which."""
        if _UNSUPPORTED.search(failure.message):
            text = "paddle2onnx has no converter for it."
            return replace(failure, kind="unsupported", message=text)
        if failure.kind == "crash" and failure.logged and failure.signal == "SIGABRT":
            return replace(failure, kind="export_error")
        return failure


class ExportCut(_Conversion, frozen=True):
    """Export a program given as text, with the stored values that it bakes in as weights."""

    KIND = "export"

    text: str
    weights: tuple[str, ...]
    recipe: Recipe

    def key_parts(self) -> tuple[Any, ...]:
        return digest(self.text.encode()), self.weights, self.recipe.key

    @property
    def values(self) -> tuple[str, ...]:
        return self.weights

    @property
    def whole(self) -> bool:
        return not self.ops

    @property
    def portable(self) -> bool:
        return not self.whole


class ExportModel(_Conversion, frozen=True):
    """Export a stored program with its weights file, as the paddle2onnx command would."""

    KIND = "export model"

    program: str
    weights_file: str | None
    weights_digest: str | None
    recipe: Recipe

    def key_parts(self) -> tuple[Any, ...]:
        return self.program, self.weights_digest, self.recipe.key

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.program,)

    @property
    def whole(self) -> bool:
        return True
