"""The quick Resize of the reference runner gives what onnx.reference's own does."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from opdiff.runtimes.runners.reference_resize import Resize


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("how", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    ("operands", "to"), [(", s", np.float32([1, 1.7, 0.5])), (", , s", np.int64([2, 1, 13]))]
)
@pytest.mark.parametrize("opset", [13, 19])
def test_it_agrees(mode, how, operands, to, opset):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : {opset}]> '
        f"g (float[2, 5, 9] x, {'float' if to.dtype == 'float32' else 'int64'}[3] s) => (float y) "
        f'{{ y = Resize <mode = "{mode}", coordinate_transformation_mode = "{how}"> '
        f"(x, {operands}) }}"
    )
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 5, 9), "float32"), "s": to}
    (own,), (quick,) = (
        ReferenceEvaluator(model, new_ops=o).run(None, feeds) for o in ([], [Resize])
    )
    assert quick.dtype == own.dtype
    np.testing.assert_allclose(quick, own, atol=1e-6)
