"""Jobs on random ops: compare their distributions, and record Paddle's draws."""

from typing import Literal

from opdiff.jobs.infer_onnx import ReplayJob
from opdiff.jobs.infer_paddle import RunSample
from opdiff.jobs.job import Result
from opdiff.program.draws import DrawPort
from opdiff.program.trace import Ref

# Made-up values for an operand: evenly spread, or a few large ones in each row and many near zero.
Filling = Literal["even", "peaked"]


class DrawsCompared(Result, frozen=True):
    """``draws`` counts those of each side. It is 0 where Paddle has none to compare with.

    ``difference`` says in what the two sides differ. ``certain`` says that Paddle always drew the
    same.
    """

    draws: int = 0
    difference: str = ""
    certain: bool = False


class CompareDraws(ReplayJob[DrawsCompared], frozen=True):
    """Run both sides many times, with fixed seeds. No tensor is stored.

    ``made_up`` gives one operand other values. It holds its ONNX name, its leaf and the filling.
    """

    KIND, RESULT, GROUP = "compare draws", DrawsCompared, "synthetic"

    tolerance: float
    made_up: tuple[str, int, Filling] | None = None


class DrawsRecorded(Result, frozen=True):
    """The value at each port, by name, and the key of each leaf that the model fetches."""

    ports: dict[str, Ref]
    outputs: list[tuple[int, str]]


class RecordDraws(RunSample[DrawsRecorded], frozen=True):
    """Run one sample with the draws that a trace has, and store only the ports and the outputs."""

    KIND, RESULT, UNKEYED = "record draws", DrawsRecorded, ("weights_file",)
    REVISION = 2
    whole = True

    ports: tuple[DrawPort, ...]
