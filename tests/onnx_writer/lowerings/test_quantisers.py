"""The quantisers that a table cannot try.

Saving a model sets every is_test, and Paddle's executor quantises where it should dequantise.
"""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from opdiff.onnx_writer.lowerings import quantisers
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, declare

LEVELS = np.arange(-128, 128).reshape(4, 8, 8)
X = np.linspace(-3, 3, 24, dtype="float32").reshape(4, 6)


def evaluate(b, value):
    graph = helper.make_graph(b.nodes, "test", [], [declare(value.name, value.dtype)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", b.opset)], ir_version=8)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), None, ["CPUExecutionProvider"]
    )
    return session.run(None, {})[0]


@pytest.mark.parametrize("axis", [-1, 0, 1])
@pytest.mark.parametrize(
    ("stored", "dtype", "top"),
    [("float32", "float32", 127), ("int8", "float64", 127), ("float32", "float32", 2047)],
)
def test_dequantize_linear_scales_the_levels(axis, stored, dtype, top):
    b, shape = Builder(13), [size if k == axis else 1 for k, size in enumerate(LEVELS.shape)]
    scale = np.linspace(2, 0, max(shape), dtype=dtype)
    operands = b.constant(LEVELS, stored), b.constant(scale), b.constant(scale * 0), None, None
    made = quantisers.dequantize_linear(
        b, *operands, quant_axis=axis, qmax=top, only_observer=False
    )
    got = evaluate(b, made)
    np.testing.assert_allclose(got, LEVELS * scale.reshape(shape) / top, rtol=1e-6)
    assert got.dtype == dtype


def test_channels_are_quantised_by_their_own_scale_unless_it_is_left_from_another_run():
    b, options = Builder(13), {"bit_length": 8, "round_type": 0, "quant_axis": 0}
    levels, _ = quantisers.fake_quantize_abs_max(b, b.constant(X), **options)
    expected = np.round(X / np.abs(X).max(1, keepdims=True) * 127)
    np.testing.assert_array_equal(evaluate(b, levels), expected)
    with pytest.raises(DeclinedError, match="earlier run"):
        quantisers.fake_quantize_abs_max(b, b.constant(X), is_test=True, **options)


@pytest.mark.parametrize(
    "lowering",
    [
        quantisers.fake_quantize_moving_average_abs_max,
        quantisers.fake_quantize_dequantize_moving_average_abs_max,
    ],
)
def test_training_mode_is_declined(lowering):
    b = Builder(13)
    with pytest.raises(DeclinedError, match="training mode"):
        lowering(
            b,
            b.constant(X),
            b.constant([1.0]),
            None,
            None,
            bit_length=8,
            round_type=1,
            is_test=False,
        )
