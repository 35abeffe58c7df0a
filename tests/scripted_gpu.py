"""A fork server whose `cuda` provider is the CPU, with the troubles of a GPU.

$GPU_SCRIPT names a folder. The files in it say what goes wrong, and `log` takes what happened.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

from opdiff.runtimes import preload
from opdiff.runtimes.runners import gpu, providers
from opdiff.runtimes.runners.onnx_runtime import OnnxRuntimeRunner
from opdiff.runtimes.runners.runner import refusal

SCRIPT = Path(os.environ["GPU_SCRIPT"])


def log(*words):
    with (SCRIPT / "log").open("a") as file:
        print(os.getpid(), *words, file=file)


def trouble(name, content):
    """The message in the file of that name, if the ONNX op that it names is in the graph."""
    op, _, message = (
        (SCRIPT / name).read_text().partition(" ") if (SCRIPT / name).exists() else "   "
    )
    return message.strip() if op.strip() and op.encode() in content else None


class Scripted(OnnxRuntimeRunner):
    live, stuck = 0, None

    def __init__(self, content, folder, target):
        super().__init__(content, folder, replace(target, gpu=False))
        self.content, self.providers = content, ["CUDAExecutionProvider"]
        Scripted.live += 1
        log("sessions", Scripted.live)

    def __del__(self):
        Scripted.live -= hasattr(self, "content")

    def run(self, outputs, feeds):
        if trouble("breaks", self.content):
            (SCRIPT / "always").write_text(f"Tanh {trouble('breaks', self.content)}")
            (SCRIPT / "sticky").write_text(f"Conv {trouble('breaks', self.content)}")
        Scripted.stuck = Scripted.stuck or trouble("sticky", self.content)
        if once := trouble("once", self.content):
            (SCRIPT / "once").unlink(missing_ok=True)
        if message := Scripted.stuck or once or trouble("always", self.content):
            raise refusal(RuntimeError(message))
        return super().run(outputs, feeds)


def before_fork():
    log("fork", sys.argv[1], "paddle" in sys.modules, os.environ.get("CUDA_VISIBLE_DEVICES") == "")


providers.RUNNERS["cuda"], gpu.gpu_name = Scripted, lambda: "Scripted GPU"
os.register_at_fork(before=before_fork)
preload.main()
