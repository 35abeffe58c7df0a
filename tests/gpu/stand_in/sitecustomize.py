"""With this folder on PYTHONPATH, every Python process takes the CPU for a CUDA device.

Only the driver and ONNX Runtime's native session are replaced. $CUDA_FAILS_AT makes that session
fail at "load" or at "run".
"""

import ctypes
import os
import sys
from importlib.machinery import PathFinder
from types import SimpleNamespace

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
NO_DEVICE = 100


class Library(ctypes.CDLL):
    def __new__(cls, name, *arguments, **options):
        if name != "libcuda.so.1":
            return super().__new__(cls)
        return SimpleNamespace(
            cuInit=lambda _: 0 if os.environ.get("CUDA_VISIBLE_DEVICES") else NO_DEVICE,
            cuDeviceGetName=lambda text, *_: setattr(text, "value", b"The CPU as a GPU"),
        )


def add_cuda(onnxruntime):
    native = onnxruntime.capi._pybind_state
    on_cpu, fails_at = native.InferenceSession, os.environ.get("CUDA_FAILS_AT")

    class Session:
        def __init__(self, *arguments):
            self.real = on_cpu(*arguments)

        def __getattr__(self, name):
            return getattr(self.real, name)

        def initialize_session(self, providers, options, disabled):
            self.providers = providers or [CPU]
            if CUDA in providers and fails_at == "load":
                raise RuntimeError("CUDA failure 2")
            self.real.initialize_session([CPU], [{}], disabled)

        def get_providers(self):
            return self.providers

        def get_provider_graph_assignment_info(self):
            return [SimpleNamespace(ep_name=self.providers[0])]

        def run(self, *arguments):
            if CUDA in self.providers and fails_at == "run":
                raise native.EPFail("CUDA failure 700")
            return self.real.run(*arguments)

    native.InferenceSession, onnxruntime.preload_dlls = Session, lambda: None
    native.get_available_providers = onnxruntime.get_available_providers = lambda: [CUDA, CPU]


class AfterImport(PathFinder):
    """ONNX Runtime must not be imported sooner than it would be."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name == "onnxruntime" and (spec := super().find_spec(name, path)):
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), add_cuda(module))
            return spec
        return None


ctypes.CDLL = Library
sys.meta_path.insert(0, AfterImport)
