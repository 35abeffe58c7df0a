"""Weights in int8, on graphs of one node."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from opdiff.jobs.repair import Int8
from opdiff.onnx_writer import models
from opdiff.onnx_writer.passes import quantise


def run(model, x):
    session = onnxruntime.InferenceSession(models.to_proto(model).SerializeToString())
    return session.run(None, {"x": x})[0]


@pytest.mark.parametrize(("opset", "symmetric"), [(11, False), (17, False), (17, True)])
@pytest.mark.parametrize(
    ("op_type", "attributes", "shape", "axis", "x_shape"),
    [
        ("Conv", {}, (8, 4, 2, 2), 0, (1, 4, 3, 3)),
        ("ConvTranspose", {}, (4, 8, 2, 2), 1, (1, 4, 3, 3)),
        ("MatMul", {}, (16, 8), 1, (9, 16)),
        ("Gemm", {"transB": 1}, (8, 16), 0, (9, 16)),
    ],
)
def test_each_channel_has_its_own_step(op_type, attributes, shape, axis, x_shape, opset, symmetric):
    rng = np.random.default_rng(0)
    gains = np.float32([0, 1e-6, 1e-3, 1, 1, 10, 1e3, 1e6])
    values = np.moveaxis(
        np.moveaxis(rng.standard_normal(shape, "float32"), axis, -1) * gains, -1, axis
    )
    x, y = ir.val("x", ir.DataType.FLOAT, x_shape), ir.val("y", ir.DataType.FLOAT)
    weight = ir.val("w", const_value=ir.Tensor(np.ascontiguousarray(values)))
    node = ir.node(op_type, [x, weight], attributes, outputs=[y], name="node")
    node.meta[quantise.OP] = 7
    graph = ir.Graph([x], [y], nodes=[node], initializers=[weight], opset_imports={"": opset})
    model, fed = ir.Model(graph, ir_version=7), rng.standard_normal(x_shape, "float32")
    exact = run(model, fed)
    model.meta[quantise.ASKED] = quantise.Quantisation(Int8((7,), symmetric), dict)
    model = quantise.apply(model)
    stored = [value.const_value for value in model.graph.initializers.values()]
    assert [tensor.dtype for tensor in stored if tensor.size == values.size] == [ir.DataType.INT8]
    assert (np.abs(run(model, fed) - exact).swapaxes(1, -1) <= 0.15 * gains + 1e-30).all()
