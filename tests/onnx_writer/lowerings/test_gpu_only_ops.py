"""Ops that Paddle's CPU build can neither make nor run, so that no table can hold them."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from opdiff.onnx_writer.lowerings.builder import Builder, declare
from opdiff.onnx_writer.lowerings.registry import lowerings_for


@pytest.mark.parametrize("shape", [(4,), (3, 4)])
def test_rms_norm_divides_by_the_root_mean_square_of_the_last_axes(shape):
    rng, b = np.random.default_rng(0), Builder(13)
    x, scale = rng.standard_normal((2, 3, 4)), rng.standard_normal(shape)
    (lowering,) = lowerings_for("pd_op.rms_norm")
    y = lowering(b, b.constant(x), b.constant(scale), epsilon=0.1, normalized_shape=shape)
    graph = helper.make_graph(b.nodes, "rms_norm", [], [declare(y.name, y.dtype)])
    (got,) = ReferenceEvaluator(graph, opsets={"": 13}).run(None, {})
    mean = np.mean(x * x, tuple(range(-len(shape), 0)), keepdims=True)
    np.testing.assert_allclose(got, x / np.sqrt(mean + 0.1) * scale)


def test_sync_batch_norm_is_batch_norm():
    assert lowerings_for("pd_op.sync_batch_norm_") == lowerings_for("pd_op.batch_norm") != []
