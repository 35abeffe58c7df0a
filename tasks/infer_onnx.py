"""Infer on ONNX: run exports on Paddle's values and measure the results.

A key covers the exported bytes, the keys of operands and results, and the runtime. It does not
cover the converter, so a new converter that emits the same bytes reruns nothing.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opdiff.program.model import Json
from opdiff.program.trace import Ref
from opdiff.runtimes.builds import build
from opdiff.store.keys import key
from opdiff.tasks.infer_paddle import piece_values
from opdiff.tasks.job import Job, Stage

INFER_ONNX = Stage("infer-onnx", "Run exports on Paddle's operands and measure the results.")


@dataclass(frozen=True)
class Runtime:
    """Where an export runs: ``cpu``, ``cuda``, or ``reference`` for onnx.reference."""

    provider: str
    device: str
    tf32: bool = False
    optimise: bool = True

    @functools.cached_property
    def json(self) -> Json:
        library = "onnx" if self.provider == "reference" else "onnxruntime"
        fields = {"provider": self.provider, "tf32": self.tf32, "optimise": self.optimise}
        return {**fields, "device": self.device, "build": build(library)}


def _job(
    call: str, trial: Json, ops: Sequence[int], piece: Json | None = None, **arguments: Any
) -> Job:
    """The keys of a piece's results cover its ops, so the program's own hash stays out."""
    values = (*trial["feeds"].values(), *trial["expect"].values())
    objects = tuple(trial["export"])
    sources = sorted(piece_values(piece)) if piece else None
    name = key(call, trial, sources, arguments)
    if piece:
        arguments["piece"] = piece
        values, objects = (*values, *piece_values(piece)), (*objects, piece["program"])
    for override in arguments.get("overrides", ()):
        values += tuple(override["trial"]["feeds"].values())
        objects += tuple(override["trial"]["export"])
    return Job(
        INFER_ONNX, name, call, {"trial": trial, **arguments}, values, objects,
        ops=tuple(ops), whole=trial["whole"], portable=True,
        gpu=trial["runtime"]["provider"] == "cuda",
    )  # fmt: skip


def measure(trial: Json, ops: Sequence[int], detail: bool = False) -> Job:
    return _job("trials.run", trial, ops, detail=detail)


def taps(trial: Json, sizes: dict[str, int], budget: int) -> Job:
    """The segments do not change the result, so their size stays out of the key."""
    job = _job("trials.taps", trial, ())
    job.arguments.update(sizes=sizes, budget=budget)
    return job


def referee(trial: Json, piece: Json, ops: Sequence[int]) -> Job:
    return _job("replay.referee", trial, ops, piece)


def altered(
    trial: Json,
    piece: Json,
    ops: Sequence[int],
    *,
    against_onnx: bool,
    overrides: Sequence[Json] = (),
    edits: Sequence[tuple[int, Json]] = (),
    fills: Sequence[tuple[int, float]] = (),
    onnx_operands: dict[str, int] | None = None,
) -> Job:
    return _job(
        "replay.altered", trial, ops, piece, against_onnx=against_onnx, overrides=overrides,
        edits=edits, fills=fills, onnx_operands=onnx_operands or {},
    )  # fmt: skip


def repeat(trial: Json, piece: Json, ops: Sequence[int], times: int) -> Job:
    return _job("replay.repeat", trial, ops, piece, times=times)


def align(
    trial: Json, program: str, values: list[tuple[int, Ref]], hints: dict[str, int], same: float
) -> Job:
    """Gives the ONNX name of each Paddle value that a foreign export also computes."""
    job = _job("align.align", trial, (), program=program, values=values, hints=hints, same=same)
    needs = (*job.values, *(ref.key for _, ref in values))
    return replace(job, values=needs, objects=(*job.objects, program))


def gpu() -> Job:
    return Job(INFER_ONNX, key("gpu"), "session.gpu", area=None, portable=True, gpu=True)
