from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
from cases import Case, Tensor, newer
from paddle import _C_ops

EDGES = [0, 1e-6, 0.5, 1, 2, 3, 6, 15, 25, 100, 1e4, 1e30]
ROWS, IMAGE = Tensor((4, 7), 6), Tensor((2, 0), 6, (3, 2), 4)
DOUBLES = Tensor((4, 7), 6, dtype="float64")
VERY_NEGATIVE = Tensor(50, values=lambda rng, shape: rng.uniform(-60, -15, shape))
INPUTS = {
    "rows": Tensor((40, 0), 6, values=lambda rng, shape: 3 * rng.standard_normal(shape)),
    "edges": Tensor(2, len(EDGES), values=lambda *_: np.outer([1, -1], EDGES)),
    "NaN": Tensor(1, 5, values=lambda *_: [[np.nan, np.inf, -np.inf, 1, -1]]),
    "0-d": Tensor(),
    "float64": DOUBLES,
}
POINTWISE = [
    ("gelu", F.gelu, {}),
    ("gelu", F.gelu, {"approximate": True}),
    ("leaky_relu", F.leaky_relu, {"negative_slope": 0.2}),
    ("leaky_relu", F.leaky_relu, {"negative_slope": 1.5}),
    ("softplus", F.softplus, {}),
    ("softplus", F.softplus, {"beta": 2.0, "threshold": 3.0}),
    ("elu", F.elu, {"alpha": 0.7}),
    ("celu", F.celu, {"alpha": 0.7}),
    ("selu", F.selu, {"scale": 1.2, "alpha": 0.7}),
    ("rrelu", F.rrelu, {"training": False}),
    ("stanh", paddle.stanh, {}),
    ("hardtanh", F.hardtanh, {"min": -0.5, "max": 2.0}),
    ("hardsigmoid", F.hardsigmoid, {"slope": 0.3, "offset": 0.4}),
    ("hardswish", F.hardswish, {}),
    ("hardshrink", F.hardshrink, {"threshold": 1.0}),
    ("softshrink", F.softshrink, {"threshold": 1.0}),
    ("thresholded_relu", F.thresholded_relu, {"threshold": 0.5, "value": 0.75}),
    ("mish", F.mish, {}),
    ("logsigmoid", F.log_sigmoid, {}),
    ("tanh_shrink", F.tanhshrink, {}),
    ("softsign", F.softsign, {}),
    ("relu", F.relu, {}),
    ("relu6", F.relu6, {}),
    ("silu", F.silu, {}),
    ("swish", F.swish, {}),
    ("sigmoid", F.sigmoid, {}),
    ("dropout", F.dropout, {"p": 0.3, "training": False}),
]

CASES = [
    Case(op, f"{what}, {options}", partial(function, **options), tensor)
    for op, function, options in POINTWISE
    for what, tensor in INPUTS.items()
]
for op, function in [("softmax", F.softmax), ("log_softmax", F.log_softmax)]:
    CASES += [Case(op, what, function, INPUTS[what]) for what in ("rows", "0-d", "float64")]
    CASES += [Case(op, f"axis {axis}", partial(function, axis=axis), IMAGE) for axis in (1, -2)]
    CASES += [Case(op, "far apart", function, INPUTS["edges"])]
downscale = partial(F.dropout, p=0.3, training=False, mode="downscale_in_infer")
CASES += [
    Case("dropout", "downscale", downscale, IMAGE),
    Case("dropout", "downscale, float64", downscale, DOUBLES),
    Case("sigmoid", "very negative", F.sigmoid, VERY_NEGATIVE),
    Case("sigmoid", "int64", F.sigmoid, Tensor(9, dtype="int64")),
    Case("silu", "very negative", F.silu, VERY_NEGATIVE),
    Case(
        "fused_softmax_mask",
        "heads",
        paddle.incubate.softmax_mask_fuse,
        Tensor((2, 3), 2, 3, 4),
        Tensor((2, 3), 1, 3, 4),
    ),
    Case("prelu", "one slope", F.prelu, IMAGE, Tensor(1)),
    Case("prelu", "0-d", F.prelu, Tensor(), Tensor(1)),
    Case("prelu", "channels", F.prelu, IMAGE, Tensor(6)),
    Case("prelu", "rows, float64", F.prelu, DOUBLES, Tensor(6, dtype="float64")),
    Case("prelu", "NHWC", partial(F.prelu, data_format="NHWC"), IMAGE, Tensor(4)),
    Case(
        "prelu",
        "elements",
        lambda x, slopes: _C_ops.prelu(x, slopes, "NCHW", "element"),
        Tensor((2, 3), 3, 4),
        Tensor(1, 3, 4),
    ),
    Case("maxout", "channels", lambda x: F.maxout(x, 3), IMAGE),
    Case("maxout", "last axis", lambda x: F.maxout(x, 2, -1), IMAGE),
    Case("swiglu", "one operand", newer("nn.functional.swiglu"), Tensor((3, 0), 6)),
    Case("swiglu", "two operands, float64", newer("nn.functional.swiglu"), DOUBLES, DOUBLES),
]
