"""Find the GPU, and prove that a model runs on it."""

import ctypes
import sys

import numpy as np
import onnx

from opdiff.jobs.failure import FailedError
from opdiff.jobs.infer_onnx import Device, FindGpu
from opdiff.runtimes.runners.providers import RUNNERS
from opdiff.runtimes.workspace import Workspace
from opdiff.targets import CUDA

# It needs both cuDNN and cuBLAS.
_SOUND_MODEL = """
<ir_version: 8, opset_import: ["" : 13]> g (float[1,1,1,1] x) => (float[1,1,1,1] y) {
    c = Conv(x, x)
    y = MatMul(c, x)
}"""


def gpu_name() -> str:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    name = ctypes.create_string_buffer(256)
    if code := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        raise OSError(f"the driver answers with error {code}")
    return name.value.decode()


def find_gpu(workspace: Workspace, job: FindGpu) -> Device:
    try:
        name = gpu_name()
    except OSError as error:
        raise FailedError("input", f"No usable GPU was found ({error}).") from None
    content = onnx.parser.parse_model(_SOUND_MODEL).SerializeToString()
    try:
        runner = RUNNERS[CUDA.provider](content, workspace.scratch, CUDA.on(name))
        runner.run(["y"], {"x": np.ones((1, 1, 1, 1), np.float32)})
    except FailedError as error:
        raise FailedError("input", f"The GPU ({name}) is not usable. {error}") from None
    return Device(name)
