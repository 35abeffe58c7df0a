"""The job that runs a fragment on plain values, such as zeros, in float32 and in float16."""

import msgspec

from opdiff.jobs.infer_onnx import OnnxJob
from opdiff.jobs.job import Result


class Fill(msgspec.Struct, frozen=True):
    """The value of one ``operand``, while the others hold zeros. With no name, of them all."""

    value: float
    operand: str = ""


class Filled(msgspec.Struct, frozen=True):
    """What a fragment gives on a fill.

    It ``breaks`` if float16 turns a finite result into NaN or infinity, and ``underflows`` if a
    whole result is below float16's range. ``unusual`` has each result's very large or small values.
    """

    breaks: bool
    underflows: bool
    unusual: dict[str, list[float]]


class FillsTried(Result, frozen=True):
    results: list[Filled]


class TryFills(OnnxJob[FillsTried], frozen=True):
    """The ``varied`` feeds are filled. ``rounding`` is the export with float16 simulated."""

    KIND, RESULT, OWN_CODE = "try fills", FillsTried, True

    rounding: str | None
    varied: tuple[str, ...]
    fills: tuple[Fill, ...]

    @property
    def objects(self) -> tuple[str, ...]:
        return (*self.onnx.export, *filter(None, [self.rounding]))
