"""What is written for old opsets, through the passes."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from opdiff.onnx_writer import models
from opdiff.onnx_writer.lowerings.builder import Value, declare
from opdiff.onnx_writer.lowerings.idioms import reshaped
from opdiff.onnx_writer.lowerings.lower import model_of
from opdiff.onnx_writer.lowerings.older_opsets import OlderBuilder
from opdiff.onnx_writer.passes import clean, fold


@pytest.mark.parametrize("rows", [0, 2])
def test_a_reshape_keeps_a_size_of_0_without_a_branch(rows):
    b = OlderBuilder(11)
    x = Value(b, "x", "float32", (-1, 6))
    y = b.Neg(reshaped(b, x, b.sizes(3, 2, b.size(x, 0))))
    proto = model_of(b, [declare("x", "float32", x.shape)], [declare(y.name, "float32")])
    model = fold.apply(clean.apply(ir.serde.deserialize_model(proto)))
    assert "If" not in {node.op_type for node in model.graph}
    session = onnxruntime.InferenceSession(models.to_proto(model).SerializeToString())
    given = np.arange(rows * 6, dtype="float32").reshape(rows, 6)
    np.testing.assert_array_equal(session.run(None, {"x": given})[0], -given.reshape(3, 2, rows))
