"""Results that must be exactly zero, which the tolerance of the op cases cannot see."""

import numpy as np
import pytest
from small_programs import evaluate

from opdiff.onnx_writer.lowerings import decompositions, sequences, signals
from opdiff.onnx_writer.lowerings.builder import Builder, Value, declare
from opdiff.onnx_writer.lowerings.lower import model_of


def results(lowering, *arrays, **attributes):
    b, feeds = Builder(17), {f"x{k}": array for k, array in enumerate(arrays)}
    operands = [Value(b, name, array.dtype.name, array.shape) for name, array in feeds.items()]
    made = lowering(b, *operands, **attributes)
    outputs = [declare(y.name, y.dtype) for y in (made if isinstance(made, tuple) else [made])]
    inputs = [declare(x.name, x.dtype, [-1] * x.rank) for x in operands]
    return evaluate(model_of(b, inputs, outputs), **feeds)


@pytest.mark.parametrize("length", [1, 2, 7, 16, 400])
def test_a_symmetric_frame_has_a_real_spectrum(length):
    values = np.random.default_rng(0).standard_normal((3, length)).astype("float32")
    frames = values + values[:, -np.arange(length)]
    options = {"axes": [1], "normalization": "backward", "forward": True, "onesided": True}
    (spectrum,) = results(signals.fft_r2c, frames, **options)
    np.testing.assert_allclose(spectrum[..., 0], np.fft.rfft(frames).real, atol=1e-4)
    assert not spectrum[..., 1].any()


def test_lu_reports_a_pivot_that_is_too_small_for_its_result():
    matrix = np.float32([[1, 1e-30], [1e-30, 0]])
    factors, _, failed = results(decompositions.lu, matrix, pivot=True)
    assert (factors[1, 1], failed) == (0, 2)


def test_a_tree_of_no_steps_keeps_its_shape():
    ids = np.zeros((0, 2, 4), "int64")
    assert results(sequences.gather_tree, ids, ids)[0].shape == ids.shape
