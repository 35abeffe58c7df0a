"""Weights in int8, on graphs of a node or two."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from opdiff.jobs.repair import Int8
from opdiff.onnx_writer import models
from opdiff.onnx_writer.passes import draws, quantise


def run(model, x):
    session = onnxruntime.InferenceSession(models.to_proto(model).SerializeToString())
    return session.run(None, {"x": x})[0]


def graph_of(op_type, attributes, x_shape, *stored, opset=17, readers=1):
    """Each reader is an op of its own, from 7 on."""
    x = ir.val("x", ir.DataType.FLOAT, x_shape)
    weights = [ir.val(f"w{k}", const_value=ir.Tensor(each)) for k, each in enumerate(stored)]
    results, nodes = [ir.val(f"y{k}", ir.DataType.FLOAT) for k in range(readers)], []
    for op, y in enumerate(results, 7):
        nodes.append(ir.node(op_type, [x, *weights], attributes, outputs=[y], name=f"node{op}"))
        nodes[-1].meta[quantise.OP] = op
    graph = ir.Graph([x], results, nodes=nodes, initializers=weights, opset_imports={"": opset})
    graph.name = "main"
    return ir.Model(graph, ir_version=7)


def quantised(model, plan):
    model.meta[quantise.ASKED] = quantise.Quantisation(plan, dict)
    model.meta[draws.MARKS] = draws.Marks((), {}, paddles_draws=False)
    return quantise.apply(model)


def types_of(model, size):
    return [tensor.dtype for tensor in model.graph.initializers.tensors() if tensor.size == size]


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
    model = graph_of(op_type, attributes, x_shape, np.ascontiguousarray(values), opset=opset)
    exact = run(model, fed := rng.standard_normal(x_shape, "float32"))
    model = quantised(model, Int8((7,), symmetric))
    assert types_of(model, values.size) == [ir.DataType.INT8]
    assert (np.abs(run(model, fed) - exact).swapaxes(1, -1) <= 0.15 * gains + 1e-30).all()


@pytest.mark.parametrize(
    ("op_type", "attributes", "shapes"),
    [
        ("Conv", {}, [(8, 16, 1, 1)]),
        ("Conv", {"group": 16, "pads": [1] * 4}, [(16, 1, 3, 3), (16,)]),
        ("ConvTranspose", {"strides": [2, 2]}, [(16, 4, 2, 2), (4,)]),
    ],
)
def test_calibration_takes_the_mean_error_out_of_a_convolution(op_type, attributes, shapes):
    rng, shape = np.random.default_rng(0), (1, 16, 2, 9)
    stored = [rng.standard_normal(each, "float32") for each in shapes]
    seen, unseen = 50 + rng.standard_normal((2, *shape), "float32")
    exact = run(graph_of(op_type, attributes, shape, *stored), unseen)

    def mean_error(*samples):
        model = quantised(
            graph_of(op_type, attributes, shape, *stored), Int8((7,), False, (), samples)
        )
        return np.abs((run(model, unseen) - exact).mean((0, 2, 3))).max()

    assert mean_error({"x": seen}) < mean_error() / 20


def test_a_calibrated_weight_with_two_readers_leaves_no_floats_behind():
    x, weight = np.random.default_rng(0).standard_normal((2, 16, 16), "float32")
    model = graph_of("MatMul", {}, x.shape, weight, readers=2)
    model = quantised(model, Int8((7,), False, (7,), ({"x": x},)))
    assert types_of(model, weight.size) == [ir.DataType.INT8]


def test_a_branch_stays_after_the_calibrated_op_that_it_reads():
    x, weight = np.random.default_rng(0).standard_normal((2, 16, 16), "float32")
    model = graph_of("MatMul", {}, x.shape, weight)
    sides, product = {}, model.graph.outputs.pop()
    for side in ("then_branch", "else_branch"):
        node = ir.node("Neg", [product], outputs=[ir.val(side, ir.DataType.FLOAT)], name=side)
        sides[side] = ir.Graph([], node.outputs, nodes=[node], name=side)
    model.graph.register_initializer(flag := ir.val("flag", const_value=ir.tensor(np.array(True))))
    model.graph.outputs.append(result := ir.val("result", ir.DataType.FLOAT, x.shape))
    model.graph.append(ir.node("If", [flag], sides, outputs=[result], name="branch"))
    model = quantised(model, Int8((7,), False, (7,), ({"x": x},)))
    onnx.checker.check_model(models.to_proto(model))
    assert "QuantizeLinear" in {node.op_type for node in model.graph}


@pytest.mark.parametrize(
    ("shape", "groups", "products"), [((64, 64, 3, 3), 1, 288), ((64, 1, 3, 3), 64, 4.5)]
)
def test_a_depthwise_convolution_does_little_work_for_each_value(shape, groups, products):
    model = graph_of("Conv", {"group": groups}, (1, 64, 3, 3), np.ones(shape, "float32"))
    assert [weight.products_per_value for weight in quantise.weighted(model)] == [products]
