"""A culprit as a model of its own, with real or synthetic operands."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opdiff.program import synthetic
from opdiff.program.weights import Array, write_weights
from opdiff.report.files import writing_to


@dataclass(frozen=True)
class Candidate:
    """A program, and an array for each of its inputs and weights, by name."""

    text: str
    inputs: dict[str, Array]
    weights: dict[str, Array]

    @property
    def arrays(self) -> dict[str, Array]:
        return self.inputs | self.weights

    def save(self, folder: Path) -> None:
        with writing_to(folder):
            (folder / "model.json").write_text(self.text)
            (folder / "model.pdiparams").unlink(missing_ok=True)
            if self.weights:
                write_weights(folder / "model.pdiparams", self.weights.values())
            np.savez(folder / "inputs.npz", allow_pickle=False, **self.inputs)


def synthesise(
    real: Candidate, style: int, kept: set[str], shapes: dict[str, tuple[int, ...]] | None = None
) -> Candidate:
    arrays = {
        name: array
        if name in kept
        else synthetic.draw(style, array.dtype.name, shapes[name] if shapes else array.shape, k)
        for k, (name, array) in enumerate(real.arrays.items())
    }
    return Candidate(
        real.text, {n: arrays[n] for n in real.inputs}, {n: arrays[n] for n in real.weights}
    )
