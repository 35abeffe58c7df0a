"""The demo's models: ordinary Paddle code, some of which paddle2onnx 2.1 exports wrongly."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle
from paddle import nn
from paddle.vision.models import mobilenet_v3_small

from opdiff.jobs.infer_paddle import BuildDemo, DemoModels
from opdiff.runtimes.workspace import Workspace

Layer: Any = nn.Layer


class _Survival(Layer):  # type: ignore[misc]
    """The chance to outlast each step, as a running product."""

    def __init__(self) -> None:
        super().__init__()
        self.hazard = nn.Linear(16, 8)

    def forward(self, x: Any) -> Any:
        return paddle.cumprod(1 - nn.functional.sigmoid(self.hazard(x)), dim=1)


class _RingBuffer(Layer):  # type: ignore[misc]
    """A recurrent cell whose state is rotated by more than its length at each step."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.Linear(16, 16)

    def forward(self, x: Any) -> Any:
        state, step = paddle.tanh(x), paddle.zeros([1], "int64")
        while step < 4:
            state = paddle.roll(paddle.tanh(self.cell(state)), 19, axis=1)
            step = step + 1
        return state


def _detector() -> Any:
    return nn.Sequential(
        nn.Conv2D(3, 8, 3, padding=1), nn.BatchNorm2D(8), nn.LeakyReLU(0.1), nn.MaxPool2D(2),
        nn.Conv2D(8, 16, 3, padding=1), nn.BatchNorm2D(16), nn.ReLU(), nn.Conv2D(16, 5, 1),
    )  # fmt: skip


def _mlp() -> Any:
    return nn.Sequential(
        nn.LayerNorm(16), nn.Linear(16, 64), nn.GELU(approximate=True), nn.Linear(64, 16)
    )


_MODELS: dict[str, tuple[Callable[[], Any], list[int]]] = {
    "mobilenet_v3": (lambda: mobilenet_v3_small(num_classes=10), [3, 96, 96]),
    "leaky_detector": (_detector, [3, -1, -1]),
    "gelu_mlp": (_mlp, [16]),
    "ring_buffer": (_RingBuffer, [16]),
    "survival": (_Survival, [16]),
}


def build(workspace: Workspace, job: BuildDemo) -> DemoModels:
    """The same bytes come out each time."""
    paddle.disable_static()
    for name, (make, shape) in _MODELS.items():
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            layer = make()
            layer.eval()
            spec = [paddle.static.InputSpec([None, *shape], "float32", "x")]
            static = paddle.jit.to_static(layer, input_spec=spec, full_graph=True)
            paddle.jit.save(static, str(Path(job.folder, name, "inference")))
        # This side file is a pickle that only training needs.
        Path(job.folder, name, "inference.pdiparams.info").unlink(missing_ok=True)
    return DemoModels(list(_MODELS))
