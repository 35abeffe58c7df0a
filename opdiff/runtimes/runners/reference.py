"""ONNX's reference implementation: slow, but independent of ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import version_converter

from opdiff.runtimes.onnx.graphs import Feed, all_graphs
from opdiff.runtimes.runners.runner import refusal
from opdiff.targets import Target

# onnx.reference gives these ops today's meaning at any opset, though it dates from these opsets.
_REDEFINED = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "RoiAlign": 16}
# Below these opsets, ONNX's version converter changes what these ops do.
_MISCONVERTED = {"Resize": 11, "Upsample": 11, "Hardmax": 13}


def _with_current_ops(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    types = {node.op_type for graph in all_graphs(model.graph) for node in graph.node}
    if (needed := max((_REDEFINED.get(name, 0) for name in types), default=0)) <= opset:
        return model
    if unclear := sorted(name for name in types if opset < _MISCONVERTED.get(name, 0)):
        raise ValueError(f"onnx.reference cannot read {unclear[0]} at opset {opset}.")
    return version_converter.convert_version(model, needed)


class ReferenceRunner:
    def __init__(self, content: bytes, folder: Path, target: Target) -> None:
        self._model = onnx.load_from_string(content)
        onnx.load_external_data_for_model(self._model, str(folder))
        self.providers = ["onnx.reference"]

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Feed]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator

        from opdiff.runtimes.runners.reference_resize import Resize

        quick: list[Any] = [Resize]
        try:
            with np.errstate(all="ignore"):
                evaluator = ReferenceEvaluator(_with_current_ops(self._model), new_ops=quick)
                results = evaluator.run(list(outputs), dict(feeds))
            return [np.asarray(result) for result in results]
        except Exception as error:
            raise refusal(error) from None
