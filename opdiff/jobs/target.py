"""Where an export runs."""

import platform
from dataclasses import dataclass

from opdiff.errors import OpdiffError
from opdiff.jobs.builds import build
from opdiff.program.model import Json

# The library behind each provider. Each provider also has a runner in runtimes/runners.
LIBRARIES = {
    "cpu": "onnxruntime",
    "cuda": "onnxruntime",
    "openvino": "openvino",
    "reference": "onnx",
}
_RUNTIMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "onnx": "onnx.reference"}


@dataclass(frozen=True)
class Target:
    """A runtime on a device. ``rewrite_graph`` lets the runtime optimise what it loads."""

    provider: str
    device: str
    tf32: bool = False
    rewrite_graph: bool = True

    def __post_init__(self) -> None:
        if self.provider not in LIBRARIES:
            known = ", ".join(LIBRARIES)
            raise OpdiffError(f"There is no provider {self.provider!r}. Choose from {known}.")

    @property
    def key_parts(self) -> Json:
        return {
            "provider": self.provider,
            "device": self.device,
            "tf32": self.tf32,
            "optimise": self.rewrite_graph,
            "build": build(self.library),
        }

    @property
    def library(self) -> str:
        return LIBRARIES[self.provider]

    @property
    def runtime(self) -> str:
        """The library's name for people."""
        return _RUNTIMES[self.library]

    @property
    def always_rewrites(self) -> bool:
        """Whether the runtime optimises a graph whatever ``rewrite_graph`` says."""
        return self.provider == "openvino"

    @property
    def needs_ranks(self) -> bool:
        """Whether it runs only graphs in which the rank of every value is known."""
        return self.provider == "openvino"

    @property
    def gpu(self) -> bool:
        return self.provider == "cuda"


CPU = Target("cpu", platform.machine())
REFERENCE = Target("reference", "numpy")


def reference_for(opset: int | None) -> Target:
    """Release 0.1.0 stored results in which the reference misread ops of opsets below 16."""
    return REFERENCE if opset is None or opset >= 16 else Target("reference", "numpy, upgraded")
