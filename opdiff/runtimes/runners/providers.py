"""The runner of each provider. jobs/target.py lists the same providers, with their libraries."""

from opdiff.runtimes.runners.onnx_runtime import OnnxRuntimeRunner
from opdiff.runtimes.runners.open_vino import OpenVinoRunner
from opdiff.runtimes.runners.reference import ReferenceRunner
from opdiff.runtimes.runners.runner import Runner

RUNNERS: dict[str, type[Runner]] = {
    "cpu": OnnxRuntimeRunner,
    "cuda": OnnxRuntimeRunner,
    "openvino": OpenVinoRunner,
    "reference": ReferenceRunner,
}
