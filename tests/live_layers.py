"""Check and mend live Layers: python live_layers.py DIR. It fails on the first surprise."""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import paddle
import pytest
from paddle import nn

import opdiff

folder = Path(sys.argv[1])
settings = {"store": folder / "store", "opset": 17}


class Gated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.GELU(approximate=True))

    def forward(self, x, gate, scale=2.0):
        return self.body(x) * gate * scale


class Untraceable(nn.Layer):
    def forward(self, x):
        return x + (1 if paddle.in_dynamic_mode() else 2)


class Branching(nn.Layer):
    def forward(self, x):
        return x + (1 if paddle.in_dynamic_mode() and float(x.sum()) > 100 else 2)


layer, x = Gated(), paddle.randn([2, 4])
report = opdiff.fix(layer, folder / "model.onnx", (x, np.ones((2, 1))), **settings)
assert (report.exit_code, [c.op for c in report.culprits]) == (0, ["pd_op.gelu"])
# The Layer is as it was, and the file takes any batch.
assert layer.body[1].training
layer(x, x).sum().backward()
assert layer.body[0].weight.grad is not None
layer.eval()
feeds = {"x": np.ones((5, 4), "float32"), "gate": np.ones((5, 1), "float32")}
session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
expected = layer(*map(paddle.to_tensor, feeds.values())).numpy()
np.testing.assert_allclose(session.run(None, feeds)[0], expected, 1e-5, 1e-6)

examples = [np.ones((1, 3, 4), "float32"), paddle.randn([1, 5, 4])]
report = opdiff.check(paddle.jit.to_static(nn.Linear(4, 2)), examples, **settings)
assert (report.verdict, len(report.inputs), len(report.unvaried_axes)) == ("match", 2, 1)

assert not any("input_spec" in note for note in report.notes)
specs = [paddle.static.InputSpec([None, 4], "float32", name) for name in ("gate", "x")]
report = opdiff.check(layer, (x, x), input_spec=specs, **settings)
assert "the input named gate is forward's x, and the input named x is" in " ".join(report.notes)


class Nested(nn.Layer):
    def forward(self, pair, doubled):
        return (pair[0] - pair[1]) * (2 if doubled else 1)


# An input_spec alone is enough, also one with lists and constants.
specs = [[paddle.static.InputSpec([None, 4], "float32", name) for name in ("gate", "x")], True]
assert opdiff.fix(Nested(), folder / "spec.onnx", input_spec=specs, **settings).exit_code == 0
session = onnxruntime.InferenceSession(folder / "spec.onnx", providers=["CPUExecutionProvider"])
assert (session.run(None, {"x": feeds["x"], "gate": 4 * feeds["x"]})[0] == 6).all()
with pytest.raises(opdiff.OpdiffError, match="gives other results than the Layer"):
    opdiff.check(Untraceable(), input_spec=specs[0][1:], **settings)

for model, inputs, said in (
    (layer, None, "forward takes x, gate, scale. Give it example inputs"),
    (layer, x, "forward takes x, gate, scale"),
    (layer, {"x": x, "scale": x}, "holds x, scale, and the Layer's forward takes x, gate, scale"),
    (layer, [(x, x), (x, x, x)], "different arguments"),
    (Branching(), [x, x + 100], "gives other results than the Layer"),
    (nn.Linear(3, 2), x, "cannot save the Layer"),
    (Untraceable(), x, "gives other results than the Layer"),
    (lambda x: x, x, "not function"),
):
    with pytest.raises(opdiff.OpdiffError, match=said):
        opdiff.check(model, inputs, **settings)
