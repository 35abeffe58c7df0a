"""Each pass, on graphs of a few nodes."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from small_programs import evaluate, onnx_text, op_types

from opdiff.jobs.repair import Quantiser
from opdiff.onnx_writer import models
from opdiff.onnx_writer.passes import clean, float16, int8


def parse(graph):
    return ir.from_proto(onnx_text(graph))


def checked(model):
    onnx.checker.check_model(proto := models.to_proto(model), full_check=True)
    return proto


def test_clean_leaves_only_live_nodes_and_one_of_each_constant():
    model = parse("""g (float[1] x) => (float[1] y) <float a = {2}> {
        b = Constant <value = float {2}> ()
        dead = Neg(x)  sum = Add(x, a)  product = Mul(sum, b)  y = Identity(product) }""")
    proto = checked(clean.apply(model))
    assert (op_types(proto.graph), len(proto.graph.initializer)) == (["Add", "Mul"], 1)
    assert evaluate(proto, x=np.float32([1])) == [6]


def test_clean_removes_what_only_a_dead_branch_reads():
    model = parse("""g (float[1] x, bool c) => (float[1] y) <float w = {2}> {
        inner = Mul(x, w)
        dead = If(c) <then_branch = t () => (float[1] n) { n = Neg(inner) },
                      else_branch = e () => (float[1] m) { m = Abs(inner) }>
        y = Relu(x) }""")
    graph = checked(clean.apply(model)).graph
    assert (op_types(graph), len(graph.initializer)) == (["Relu"], 0)


def test_float16_leaves_the_scales_of_a_resize_and_the_unmarked_nodes_in_float32():
    model = parse("""g (float[2] x) => (float[4] y) <float[1] one = {1}> {
        scales = Add(one, one)  large = Resize(x, , scales)
        more = Add(large, one)  y = Sub(more, one) }""")
    *marked, _ = model.graph
    for node in marked:
        node.meta[float16.MARK] = True
    marked[-1].outputs[0].dtype = ir.DataType.FLOAT
    proto = checked(float16.apply(model))
    assert op_types(proto.graph) == ["Add", "Cast", "Resize", "Add", "Cast", "Sub"]
    kinds = {tensor.name: ir.DataType(tensor.data_type).name for tensor in proto.graph.initializer}
    assert kinds == {"one": "FLOAT", "one.fp16": "FLOAT16"}
    np.testing.assert_array_equal(evaluate(proto, x=np.float32([1, 2])), [[1, 1, 2, 2]])


# Each Identity is a quantiser. With the scale 127, one step is 1.
LAYER = """g (float[1,1,1,4] x) => (float[1,1,1,4] y {more})
    <float[1,1,1,1] w = {{3}}, float[1,1,1,1] bias = {{1}}, float[1] gain = {{-2}},
     float[1] zero = {{0}}, float[1] one = {{1}}> {{
    xq = Identity(x)  wq = Identity(w)  product = Conv(xq, wq)  sum = Add(product, bias)
    normal = BatchNormalization(sum, gain, zero, zero, one)
    out = Relu(normal)  y = Identity(out) }}"""
X = np.float32([[[[-30, -2.2, 0, 5]]]])


def quantised(more="", scale=127):
    model, stored = parse(LAYER.format(more=more)), {"scale": np.float32([scale])}
    stored["weight"] = model.graph.initializers["w"].const_value.numpy()
    for leaf, node in enumerate(model.graph):
        node.name = f"/{leaf}/{node.op_type}"
        if node.op_type == "Identity":
            weight = "weight" if node.inputs[0].name == "w" else None
            quantiser = Quantiser(0, 0, "scale", -1, weight=weight)
            node.meta[int8.MARK] = int8.Mark(quantiser, leaf, node.inputs[0], stored.get)
    return int8.apply(model)


def test_int8_folds_a_bias_a_batch_norm_and_a_relu_away():
    proto = checked(quantised())
    rounding = ["QuantizeLinear", "Clip", "DequantizeLinear"]
    assert op_types(proto.graph) == [*rounding, "DequantizeLinear", "Conv", *rounding]
    np.testing.assert_array_equal(evaluate(proto, x=X)[0].ravel(), [127, 10, 0, 0])


@pytest.mark.parametrize(("name", "values"), [("sum", [-89, -5, 1, 16]), ("out", [178, 10, 0, 0])])
def test_int8_folds_nothing_that_is_also_read_elsewhere(name, values):
    y, other = evaluate(checked(quantised(f", float[1,1,1,4] {name}")), x=X)
    np.testing.assert_array_equal(y.ravel(), [127, 10, 0, 0])
    np.testing.assert_allclose(other.ravel(), values, rtol=1e-4)


def test_int8_leaves_an_activation_whose_scale_is_zero():
    assert "QuantizeLinear" not in op_types(checked(quantised(scale=0)).graph)


def test_an_int8_model_can_be_cut_at_its_levels():
    model = quantised()
    first = next(v.name for node in model.graph for v in node.outputs if int8.LEVELS in v.meta)
    proto = models.to_proto(int8.cut_at(model, {first: np.zeros(X.shape, np.uint8)}))
    y, levels = evaluate(proto, x=X, **{f"{first}.given": np.full(X.shape, 128 - 1, "uint8")})
    np.testing.assert_array_equal([y.ravel(), levels.ravel()], [[4] * 4, [98, 126, 128, 133]])
