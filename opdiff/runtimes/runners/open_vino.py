"""OpenVINO on the CPU, in float32."""

import functools
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from opdiff.jobs.failure import FailedError
from opdiff.messages import Wording
from opdiff.program.dtypes import BFLOAT16, is_bfloat16, numpy_type
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.onnx.graphs import Feed
from opdiff.runtimes.runners.runner import refusal
from opdiff.targets import Target

# Left to itself it picks bfloat16 where the processor has that.
_SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",
    "EXECUTION_MODE_HINT": "ACCURACY",
    "INFERENCE_NUM_THREADS": 1,
    "ENABLE_CPU_PINNING": False,
}


@functools.cache
def _openvino() -> tuple[Any, Any]:
    """The library and its core. It starts threads, so it is imported only after the fork."""
    # Its import would send an event. Without this module it uses a stub of its own.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError as error:
        raise FailedError("input", f"OpenVINO does not start: {error}.") from None
    return openvino, openvino.Core()


def _refusal(error: Exception) -> FailedError:
    return refusal(RuntimeError(Wording.OPENVINO_LOCATION.remove(str(error))))


def _compile(content: bytes, external: list[str], folder: Path, ranks: Mapping[str, int]) -> Any:
    # Every child imports this module, and would start later with all that this one needs.
    from opdiff.store.dvc_repo import link

    openvino, core = _openvino()
    (temporary := folder.parent / "tmp").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=temporary, ignore_cleanup_errors=True) as scratch:
        # It finds external data only beside a file.
        for name in external:
            link(folder / name, Path(scratch, name))
        (file := Path(scratch, "model.onnx")).write_bytes(content)
        model = core.read_model(file)
        used = {name for port in model.inputs for name in port.get_names()}
        if shapes := {k: openvino.PartialShape([-1] * ranks[k]) for k in used & ranks.keys()}:
            model.reshape(shapes)
        return core.compile_model(model, "CPU", _SETTINGS)


class OpenVinoRunner:
    """It must know the rank of each input, so a graph that declares none waits for its feeds."""

    def __init__(self, content: bytes, folder: Path, target: Target) -> None:
        model = onnx.load_from_string(content)
        self.providers = ["OpenVINO CPU"]
        # Where two outputs are one tensor it keeps one name, but it always keeps their order.
        self._positions = {value.name: k for k, value in enumerate(model.graph.output)}
        tensors = (value for value in model.graph.input if value.type.HasField("tensor_type"))
        self._open = [
            value.name for value in tensors if not value.type.tensor_type.HasField("shape")
        ]
        self._source = content, graphs.external_files(model), folder
        self._compiled: dict[tuple[int, ...], Any] = {}
        if not self._open:
            self._for_ranks(())

    def _for_ranks(self, ranks: tuple[int, ...]) -> Any:
        if ranks not in self._compiled:
            try:
                named = dict(zip(self._open, ranks, strict=True))
                self._compiled[ranks] = _compile(*self._source, named)
            except RuntimeError as error:
                raise _refusal(error) from None
        return self._compiled[ranks]

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Feed]) -> list[Any]:
        compiled = self._for_ranks(tuple(np.ndim(feeds.get(name, 0)) for name in self._open))
        try:
            request = compiled.create_infer_request()
            for port in compiled.inputs:
                for name in sorted(port.get_names() & feeds.keys())[:1]:
                    request.set_tensor(port, _tensor(np.asarray(feeds[name]), port))
            request.infer()
            return [_array(request.get_output_tensor(self._positions[name])) for name in outputs]
        except (RuntimeError, ValueError) as error:
            raise _refusal(error) from None


def _tensor(array: Any, port: Any) -> Any:
    tensor = _openvino()[0].Tensor(port.get_element_type(), list(array.shape))
    with np.errstate(over="ignore"):
        tensor.data[...] = array.view(tensor.data.dtype) if is_bfloat16(array) else array
    return tensor


def _array(tensor: Any) -> Any:
    array = np.array(tensor.data)
    is_brain_float = tensor.get_element_type() == _openvino()[0].Type.bf16
    return array.view(numpy_type(BFLOAT16)) if is_brain_float else array
