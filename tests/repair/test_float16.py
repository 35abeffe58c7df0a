"""With --fp16, zeros and masks that no sample holds give no NaN and no infinity."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("normalised", {"maximum", "divide"}),
        ("root_mean_square", {"scale", "rsqrt", "multiply"}),
        ("masked_by_a_billion", {"scale", "unsqueeze", "add", "softmax"}),
        ("mask_with_temperature", {"add", "scale"}),
    ],
)
def test_what_float16_would_break_stays_in_float32(fix, build, name, kept):
    """ONNX's evaluator really computes in float16, as a GPU does."""
    folder = build("sampled_models") / name
    report, file = fix(folder, fp16=True)
    assert {op.op.removeprefix("pd_op.") for op in report.fix.float32_ops} == kept
    (result,) = ReferenceEvaluator(onnx.load(file)).run(None, dict(np.load(folder / "later.npz")))
    assert np.isfinite(result).all()
