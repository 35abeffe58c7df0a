"""ONNX's reference implementation: slow, but independent of ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from opdiff.jobs.target import Target
from opdiff.runtimes.onnx.graphs import Feed
from opdiff.runtimes.runners.runner import refusal


class ReferenceRunner:
    def __init__(self, content: bytes, folder: Path, target: Target) -> None:
        self._model = onnx.load_from_string(content)
        onnx.load_external_data_for_model(self._model, str(folder))
        self.providers = ["onnx.reference"]

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Feed]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator

        try:
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(self._model).run(list(outputs), dict(feeds))
            return [np.asarray(result) for result in results]
        except Exception as error:
            raise refusal(error) from None
