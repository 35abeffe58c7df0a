"""OpenCV 4.14 refuses each of these graphs or gets it wrong, until the pass has rewritten it."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from opdiff.onnx_writer.passes import opencv
from opdiff.runtimes.runners.providers import RUNNERS
from opdiff.targets import CPU, OPENCV

_RNG = np.random.default_rng(0)
CONSTANTS = {
    "zero": np.float32(0), "one": np.float32(1), "three": np.array([3]), "last": np.array([-1]),
    "least": np.array([-99]), "axes": np.array([1, 2]), "grid": np.array([3, 4]),
    "axis": np.array(-1), "flags": np.array([True, False, False, True]),
    "vector": _RNG.standard_normal(4, "f"), "matrix": _RNG.standard_normal((3, 4), "f"),
    "kernel": _RNG.standard_normal((3, 1, 3, 3), "f"),
}  # fmt: skip
VECTOR, MATRIX, IMAGE = (4,), (3, 4), (2, 3, 6, 8)
REUSING = "a = Add(x, x) b = Mul(a, a) c = Add(b, b) d = ReduceMax<axes = [1]>(c)"
COMPARED = "a = Greater(x, zero) b = Less(x, one)"


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        (MATRIX, "y = Cast<to = 6>(x)"),
        (MATRIX, "y = Cast<to = 9>(x)"),
        (MATRIX, "a = Cast<to = 7>(x) y = Div(a, three)"),
        *((MATRIX, f"{COMPARED} y = {name}(a, b)") for name in ("And", "Or", "Xor")),
        (MATRIX, "y = Where(flags, x, one)"),
        (MATRIX, "a = Mul(x, x) y = Softplus(a)"),
        (VECTOR, "y = Sub(x, vector)"),
        (VECTOR, "y = Mul(matrix, x)"),
        (VECTOR, "y = Expand(x, grid)"),
        (VECTOR, "y = Softmax(x)"),
        (VECTOR, "y = CumSum(x, axis)"),
        (VECTOR, "y = ReduceMean<axes = [-1]>(x)"),
        (VECTOR, "y = Concat<axis = -1>(vector, x)"),
        (VECTOR, "y = MatMul(matrix, x)"),
        ((2, 3, 4), "y = MatMul(x, vector)"),
        (MATRIX, "y = Concat<axis = 0>(matrix, x)"),
        ((1, 8), f"{REUSING} y = Gather<axis = 1>(d, last)"),
        (MATRIX, "y = Unsqueeze(x, axes)"),
        (MATRIX, "y = Slice(x, last, least, last, last)"),
        (MATRIX, "y = Identity(vector)"),
        (IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
        (IMAGE, "y = Conv<kernel_shape = [3, 3], group = 3, pads = [0, 1, 2, 0]>(x, kernel)"),
        (IMAGE, "y = ConvTranspose<kernel_shape = [3, 3], pads = [0, 1, 2, 0]>(x, kernel)"),
    ],
)
def test_opencv_runs_the_rewritten_graph_and_it_stays_the_same(shape, nodes, tmp_path):
    header = f'<ir_version: 8, opset_import: ["" : 17]> g (float{list(shape)} x) => (float y)'
    model = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
    model.graph.output[0].ClearField("type")
    used = {name for node in model.graph.node for name in node.input} & CONSTANTS.keys()
    model.graph.initializer.extend(onnx.numpy_helper.from_array(CONSTANTS[k], k) for k in used)
    model = onnx.shape_inference.infer_shapes(model)
    feeds = {"x": np.random.default_rng(1).standard_normal(shape, "f") * 8}

    def run(model, target):
        runner = RUNNERS[target.provider](model.SerializeToString(), tmp_path, target)
        return runner.run(["y"], feeds)[0]

    expected, rewritten = run(model, CPU), ir.to_proto(opencv.apply(ir.from_proto(model)))
    onnx.checker.check_model(rewritten)
    for target in (CPU, OPENCV):
        got = run(rewritten, target)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, 1e-5, 1e-5)
