"""Infer on Paddle: record the reference values, always on the CPU."""

from dataclasses import replace
from pathlib import Path

from opdiff.program.model import Json
from opdiff.program.trace import as_ref
from opdiff.runtimes.builds import build
from opdiff.store.keys import key
from opdiff.tasks.job import Job, Stage

INFER_PADDLE = Stage("infer-paddle", "Run the model in Paddle and record every value.")


def trace(
    program: str,
    weights_file: Path | None,
    weights: dict[str, Json],
    inputs: dict[str, str],
    iterations: int,
    stopped: Json | None = None,
) -> Job:
    """Gives a Trace's record. A run that is cut short for a passing reason is not cached."""
    salt = key(build("paddle"))
    weight_keys = {name: weight["key"] for name, weight in weights.items()}
    arguments = {
        "program": program,
        "weights_file": weights_file and str(weights_file.absolute()),
        "weights": weights,
        "inputs": {name: {"key": value} for name, value in inputs.items()},
        "salt": salt,
        "iterations": iterations,
        "stopped": stopped,
    }
    name = key("trace", program, weight_keys, inputs, salt, iterations, stopped)
    job = Job(INFER_PADDLE, name, "record.trace", arguments, tuple(inputs.values()), (program,))
    return replace(job, area=None) if stopped else job


def symbolic_shapes(program: str) -> Job:
    name = key("symbolic", program, build("paddle"))
    arguments = {"program": program}
    return Job(INFER_PADDLE, name, "record.symbolic_shapes", arguments, objects=(program,))


def piece_values(piece: Json) -> tuple[str, ...]:
    return tuple(item.key for _, ref in piece["sources"] for item in as_ref(ref).tensors())


def native(piece: Json, expect: dict[str, str]) -> Job:
    name = key("native", piece["program"], expect, build("paddle"))
    values = (*piece_values(piece), *expect.values())
    arguments = {"piece": piece, "expect": expect}
    return Job(
        INFER_PADDLE, name, "replay.native", arguments, values, (piece["program"],), whole=True
    )
