"""Instrument-export: convert a probe, a piece or the whole model with paddle2onnx."""

import functools
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from opdiff import limits
from opdiff.program.model import Json
from opdiff.runtimes.builds import build
from opdiff.runtimes.failure import Failure
from opdiff.store.keys import digest, key
from opdiff.tasks.job import Job, Stage

EXPORT = Stage("instrument-export", "Convert probes and whole models to ONNX.")

_OPTIMISERS = {
    "polygraphy": ("polygraphy", "onnx-graphsurgeon"),
    "onnxoptimizer": ("onnxoptimizer",),
}
_UNSUPPORTED = re.compile(r"unsupported operators|not supported yet", re.IGNORECASE)


@dataclass(frozen=True)
class Settings:
    """The converter's switches. It raises the opset where an op needs that.

    ``narrowed`` are op types whose float64 attributes are rewritten as float32 beforehand.
    Weights of over ``inline_bytes`` become external data.
    """

    opset: int
    optimize: str
    fp16: bool
    narrowed: tuple[str, ...] = ()
    inline_bytes: int = field(default_factory=lambda: limits.MAX_INLINE_WEIGHT_BYTES)

    @functools.cached_property
    def key(self) -> str:
        libraries = ["paddle2onnx", "paddle", "onnx", *_OPTIMISERS.get(self.optimize, ())]
        libraries += ["onnxruntime"] if self.optimize == "polygraphy" else []
        return key(asdict(self), [build(library) for library in libraries])


@dataclass(frozen=True)
class Export:
    """An ONNX model in the store: its file, then any external data."""

    objects: list[str]
    holds_weights: bool
    opset: int
    inputs: list[str]
    outputs: list[str]
    values: list[str]
    float16: bool
    inferred: dict[str, list[int]]


def export_cut(text: str, weights: Sequence[str], settings: Settings, ops: Sequence[int]) -> Job:
    name = key("export", digest(text.encode()), weights, settings.key)
    arguments = {"text": text, "weights": list(weights), "settings": asdict(settings)}
    call = "converter.export_cut"
    return Job(EXPORT, name, call, arguments, tuple(weights), ops=tuple(ops), portable=True)


def export_model(
    program: str, weights: Path | None, weights_digest: str | None, settings: Settings
) -> Job:
    name = key("export model", program, weights_digest, settings.key)
    file = weights and str(weights.absolute())
    arguments = {"program": program, "weights": file, "settings": asdict(settings)}
    return Job(EXPORT, name, "converter.export_model", arguments, objects=(program,), whole=True)


def read_export(result: Json) -> Export | Failure:
    """The converter aborts both when it crashes and when it declines; its message tells which."""
    failure = Failure.of(result)
    if failure is None:
        return Export(**result)
    if _UNSUPPORTED.search(failure.message):
        return replace(failure, kind="unsupported", message="paddle2onnx has no converter for it.")
    if failure.kind == "crash" and not failure.message.startswith("The process ended"):
        return replace(failure, kind="export_error" if failure.signal == "SIGABRT" else "crash")
    return failure
