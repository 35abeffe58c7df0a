"""ONNX Runtime, on the CPU or with CUDA."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from opdiff.jobs.failure import FailedError
from opdiff.messages import Wording
from opdiff.program.dtypes import BFLOAT16, is_bfloat16, numpy_type
from opdiff.program.weights import Array
from opdiff.runtimes.onnx.graphs import Feed
from opdiff.runtimes.runners.runner import refusal
from opdiff.targets import Target

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@functools.cache
def _load_cuda() -> None:
    if CUDA not in onnxruntime.get_available_providers():
        raise FailedError("input", "This ONNX Runtime has no CUDA provider.")
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()


class _Session(onnxruntime.InferenceSession):  # type: ignore[misc]
    """It never goes on with the CPU after CUDA has failed, while it loads or while it runs.

    ONNX Runtime 1.22 ignores ``enable_fallback``, and ``disable_fallback`` comes too late to load.
    """

    _enable_fallback = property(lambda _: False, lambda *_: None)


def session_options(target: Target) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    if not target.rewrite_graph:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if target.gpu:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options


def open_session(model: bytes | str, options: Any, target: Target) -> Any:
    """A session of a model or of its file, on the target's device."""
    providers: list[Any] = [CPU]
    if target.gpu:
        _load_cuda()
        tuning = {"use_tf32": int(target.tf32), "cudnn_conv_algo_search": "HEURISTIC"}
        tuning["arena_extend_strategy"] = "kSameAsRequested"
        providers.insert(0, (CUDA, tuning))
    try:
        session = _Session(model, options, providers=providers, enable_fallback=False)
    except Exception as error:
        invalid = Wording.INVALID_GRAPH.search(str(error))
        raise refusal(error, "invalid_graph" if invalid else "refused") from None
    if target.gpu and session.get_providers()[0] != CUDA:
        raise FailedError("input", "ONNX Runtime could not start its CUDA provider.")
    return session


class OnnxRuntimeRunner:
    def __init__(self, content: bytes, folder: Path, target: Target) -> None:
        options, cuda = session_options(target), target.gpu
        entry = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(entry, str(folder))
        self._session = open_session(content, options, target)
        self.providers = [CUDA if cuda else CPU]
        # Nodes without a CUDA kernel run on the CPU; older releases cannot tell which.
        if cuda and hasattr(self._session, "get_provider_graph_assignment_info"):
            parts = self._session.get_provider_graph_assignment_info()
            self.providers = sorted({part.ep_name for part in parts})
        self._inputs = {value.name: value.type for value in self._session.get_inputs()}
        self._types = {value.name: value.type for value in self._session.get_outputs()}

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Feed]) -> list[Any]:
        used = {name: feeds[name] for name in self._inputs if name in feeds}
        for name in (name for name in used if self._inputs[name] == "tensor(float16)"):
            with np.errstate(over="ignore"):
                used[name] = np.asarray(used[name], np.float16)
        try:
            if any("bfloat16" in self._types.get(name, "") for name in outputs) or any(
                is_bfloat16(value) for value in used.values()
            ):
                wrapped = {name: _wrap(np.asarray(value)) for name, value in used.items()}
                return list(map(_unwrap, self._session.run_with_ort_values(outputs, wrapped)))
            return list(self._session.run(list(outputs), used))
        except Exception as error:
            raise refusal(error) from None


def _wrap(array: Array) -> Any:
    """numpy has no bfloat16 that ONNX Runtime knows, so its bits are passed as they are."""
    if not is_bfloat16(array):
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    bits = array.view(np.uint16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _unwrap(value: Any) -> Array:
    if "bfloat16" not in value.data_type():
        return np.array(value.numpy())
    content = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
    return np.frombuffer(content, numpy_type(BFLOAT16)).reshape(value.shape())
