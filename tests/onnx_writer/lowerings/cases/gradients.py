"""Gradient ops, as `paddle.grad` leaves them in a saved model."""

from functools import partial

import paddle
import paddle.nn.functional as F
from cases import Case, Tensor
from cases._inputs import BLOCK, DOUBLES, NO_ROWS, ROWS, TIES, between, given

ORDERS = {"grad": 1, "double_grad": 2, "triple_grad": 3}
POSITIVE = between(0.5, 2, (4, 7), 6)
# Beyond these, the nested sines of a cube turn so fast that rounding decides their values.
SMALL = between(-1, 1, (4, 7), 6)
BIAS, COLUMN, SOMETIMES_ONE = Tensor(6), Tensor((4, 7), 1), Tensor((1, 7), 6)
IMAGE, CUBES = Tensor((1, 2), 4, (7, 10), (8, 5)), Tensor((2, 3), 4, 6)
# Indices of rows, of which some are repeated: any number of them, and one for each of ROWS.
PICKED, EACH_ROW = between(0, 4, (9, 3), dtype="int64"), between(0, 4, (4, 7), dtype="int64")
COLUMNS, SEGMENTS = between(0, 6, (4, 7), 6, dtype="int64"), given([0, 0, 2, 3, 3, 3])
ADDS = {"opset": 16, "by": 1}


def derivatives(function, order, by, *inputs):
    """Of sin(function), so that the gradient which reaches the function depends on the inputs."""
    wanted = inputs[:by]
    for x in wanted:
        x.stop_gradient = False
    found = [function(*inputs)]
    for _ in range(order):
        found = paddle.static.gradients([paddle.sin(y) for y in found], wanted)
    return found


def cases(op, orders, function, *inputs, what="plain", by=None, **expected):
    """With ``by``, only so many of the inputs get a gradient."""
    expected["tolerance"] = 1e-4
    return [
        Case(f"{op}_{kind}", what, partial(derivatives, function, order, by), *inputs, **expected)
        for kind, order in list(ORDERS.items())[:orders]
    ]


def first(op, function, *inputs, **options):
    return cases(op, 1, function, *inputs, **options)


def convolution(op, x, weight, **options):
    function = partial(F.conv3d if op == "conv3d" else F.conv2d, **options)
    return first(op, function, x, weight, what=str(options), by=1)


def update(op, function, index, **options):
    return first(op, function, ROWS, ROWS, index, by=2, **options)


def through_layer_norm(x, scale):
    """Paddle's kernel ignores a scale that gets no gradient. In a saved Layer it gets one."""
    return derivatives(lambda x, scale: F.layer_norm(x, [6], scale, scale * 2), 1, 2, x, scale)[0]


def summation(equation, *inputs, **options):
    return first("einsum", partial(paddle.einsum, equation), *inputs, what=equation, **options)


def named(op):
    return getattr(F, op, None) or getattr(paddle, op)


def product(what, x, y, by=None, **flips):
    return cases("matmul", 2 if by else 3, partial(paddle.matmul, **flips), x, y, what=what, by=by)


ON_ANY_NUMBER = {
    3: "tanh sigmoid sin cos",
    2: "square softplus relu leaky_relu abs elu celu",
    1: "gelu silu swish mish selu exp expm1 atan sinh cosh erf softsign softmax log_softmax",
}
ON_POSITIVE_NUMBERS = {"log": 2, "sqrt": 2, "rsqrt": 2, "log1p": 1, "reciprocal": 1}
GROUPS = [
    *(cases(op, n, named(op), ROWS) for n, ops in ON_ANY_NUMBER.items() for op in ops.split()),
    *(cases(op, n, named(op), POSITIVE) for op, n in ON_POSITIVE_NUMBERS.items()),
    *(cases(op, 3, named(op), DOUBLES, what="float64") for op in ("tanh", "sin")),
    *(cases(op, 2, named(op), TIES, what="at 0") for op in ("relu", "leaky_relu", "abs")),
    *(cases("pow", 3, partial(paddle.pow, y=y), SMALL, what=f"to {y}") for y in (2, 3)),
    cases("pow", 3, partial(paddle.pow, y=-0.5), POSITIVE, what="to -0.5"),
    cases("tan", 1, paddle.tan, between(-1, 1, (4, 7), 6)),
    cases("logsigmoid", 1, F.log_sigmoid, ROWS),
    cases("gelu", 1, partial(F.gelu, approximate=True), ROWS, what="approximate"),
    cases("softplus", 2, partial(F.softplus, beta=2, threshold=1), ROWS, what="steep"),
    cases("celu", 2, partial(F.celu, alpha=0.5), ROWS, what="alpha"),
    cases("clip", 2, lambda x: x.clip(-1, 2), TIES),
    *(
        cases(op, 2, named(op), x, y, what=what, by=by)
        for op in ("add", "subtract", "multiply")
        for what, x, y, by in [
            ("a bias", ROWS, BIAS, 1),
            ("both broadcast", COLUMN, BIAS, 2),
            ("a dynamic axis of 1", SOMETIMES_ONE, ROWS, 2),
        ]
    ),
    # Paddle crashes on these third derivatives, and on matmul's, if only one input gets a gradient.
    cases("add", 3, paddle.add, COLUMN, BIAS),
    cases("multiply", 3, paddle.multiply, ROWS, ROWS),
    cases("divide", 2, paddle.divide, ROWS, POSITIVE),
    cases("divide", 2, paddle.divide, COLUMN, between(1, 2, 6), what="both broadcast"),
    cases("divide", 2, paddle.divide, ROWS, between(1, 2), what="by a number", by=1),
    cases("elementwise_pow", 1, paddle.pow, POSITIVE, BIAS),
    *(cases(op, 1, named(op), TIES, TIES) for op in ("maximum", "minimum")),
    cases("where", 1, lambda x, y: paddle.where(x > 0, x, y), ROWS, ROWS),
    product("weights", ROWS, Tensor(6, 3), by=1),
    product("float64", DOUBLES, Tensor(6, 3, dtype="float64")),
    product("transposed", Tensor(6, (4, 7)), Tensor(3, 6), transpose_x=True, transpose_y=True),
    product("batch", Tensor((2, 3), 4, 6), Tensor(3, 6), transpose_y=True),
    cases("matmul", 1, paddle.matmul, Tensor(1, 4, 6), Tensor(3, 6, 2), what="broadcast"),
    cases("matmul", 1, paddle.matmul, ROWS, BIAS, what="a vector on the right"),
    cases("matmul", 1, paddle.matmul, BIAS, Tensor((2, 3), 6, 4), what="a vector on the left"),
    *(
        cases(op, 1, partial(named(op), **options), BLOCK, what=str(options))
        for op in ("sum", "mean")
        for options in ({}, {"axis": [0, -1]}, {"axis": 1, "keepdim": True})
    ),
    cases("reshape", 2, lambda x: x.reshape([-1, 2, 3]), ROWS),
    cases("flatten", 1, paddle.flatten, BLOCK),
    cases("squeeze", 1, lambda x: x.squeeze(1), COLUMN),
    cases("unsqueeze", 1, lambda x: x.unsqueeze([0, -1]), ROWS),
    cases("transpose", 1, lambda x: x.transpose([1, 2, 0]), BLOCK),
    cases("expand", 1, lambda x: x.expand([2, -1, 3]), COLUMN),
    cases("tile", 1, lambda x: x.tile([2, 1, 3]), ROWS),
    cases("concat", 1, lambda *xs: paddle.concat(xs, -1), ROWS, COLUMN),
    cases("concat", 1, lambda *xs: paddle.concat(xs), ROWS, NO_ROWS, what="one input", by=1),
    cases("stack", 1, lambda *xs: paddle.stack(xs, -1), ROWS, ROWS),
    cases("unstack", 1, lambda x: paddle.unstack(x, 1)[2], ROWS),
    cases("slice", 1, lambda x: x[1:, 2:4], ROWS),
    cases("slice", 1, lambda x: x[-3:99, -2], ROWS, what="from the end"),
    cases("strided_slice", 1, lambda x: x[::2, ::-1], ROWS),
    *(first(op, named(op), between(-0.9, 0.9, (4, 7), 6)) for op in ("asin", "acos", "stanh")),
    first("atan2", paddle.atan2, ROWS, POSITIVE),
    first("masked_fill", lambda x: x.masked_fill(x[:1] > 0, 2), ROWS),
    first("expand_as", paddle.expand_as, COLUMN, ROWS, by=1),
    first("repeat_interleave", lambda x: x.repeat_interleave(3, 0), ROWS),
    first("roll", lambda x: x.roll([1, -2], [0, -1]), ROWS),
    first("roll", lambda x: x.roll(2), ROWS, what="flat"),
    first("pad", lambda x: F.pad(x, [0, 1, 2, 3]), ROWS),
    first("pad3d", lambda x: F.pad(x, [0, 1, 2, 3]), IMAGE),
    first("pad3d", lambda x: F.pad(x, [1] * 4, "reflect"), IMAGE, what="reflect", declined="mode"),
    convolution("conv2d", IMAGE, Tensor(3, 4, 3, 2), padding=1),
    convolution("conv2d", IMAGE, Tensor(6, 2, 3, 2), stride=[2, 3], dilation=2, groups=2),
    convolution("conv2d", IMAGE, Tensor(3, 4, 3, 2), stride=2, padding="SAME"),
    convolution("conv2d", Tensor(2, (8, 5), 7, 4), Tensor(3, 4, 3, 2), data_format="NHWC"),
    convolution("depthwise_conv2d", IMAGE, Tensor(4, 1, 3, 3), padding=[0, 1, 2, 0], groups=4),
    convolution("conv3d", Tensor((1, 2), 2, 5, (4, 6), 4), Tensor(3, 2, 2, 3, 1), stride=2),
    [Case(f"layer_norm{k}", "affine", through_layer_norm, CUBES, BIAS) for k in ("", "_grad")],
    first("layer_norm", lambda x: F.layer_norm(x, [4, 6]), CUBES, what="two axes"),
    *(
        first("dropout", partial(F.dropout, p=0.25, training=False, mode=mode), ROWS, what=mode)
        for mode in ("upscale_in_train", "downscale_in_infer")
    ),
    summation("bij,kj->bki", CUBES, ROWS),
    summation("...j,jk", CUBES, Tensor(6, 3), by=1),
    summation("ij,ij->j", SOMETIMES_ONE, ROWS),
    summation("bij,j->b", CUBES, BIAS),
    summation("bij->jb", CUBES),
    summation("ii->i", Tensor(3, 3), declined="diagonal"),
    first("bmm", paddle.bmm, CUBES, Tensor((2, 3), 6, 2)),
    *(first("dot", paddle.dot, x, x, what=what) for what, x in [("rows", ROWS), ("one", BIAS)]),
    first("cross", partial(paddle.cross, axis=-1), Tensor((4, 7), 3), Tensor((4, 7), 3)),
    first("gather", paddle.gather, ROWS, PICKED, **ADDS),
    first("gather", partial(paddle.gather, axis=1), ROWS, given(2), what="0-d", **ADDS),
    first("index_select", partial(paddle.index_select, axis=-1), ROWS, PICKED, **ADDS),
    first("gather_nd", paddle.gather_nd, CUBES, between(0, 2, (5, 3), 2, dtype="int64"), **ADDS),
    first("take_along_axis", lambda x, at: x.take_along_axis(at, 1, False), ROWS, COLUMNS, **ADDS),
    update("scatter", lambda x, y, at: paddle.scatter(x, at, y), EACH_ROW),
    update("scatter", lambda x, y, at: paddle.scatter(x, at, y, False), EACH_ROW, what="adding"),
    update("scatter_nd_add", lambda x, y, at: paddle.scatter_nd_add(x, at[:, None], y), EACH_ROW),
    update("index_add", lambda x, y, at: paddle.index_add(x, at, 0, y), EACH_ROW),
    update(
        "put_along_axis", lambda x, y, at: x.put_along_axis(at, y, 1, "add", True, False), COLUMNS
    ),
    first("segment_pool", paddle.geometric.segment_sum, Tensor(6, 3), SEGMENTS, by=1),
    first("segment_pool", paddle.geometric.segment_mean, Tensor(6, 3), SEGMENTS, what="mean", by=1),
    first("send_u_recv", paddle.geometric.send_u_recv, ROWS, PICKED, PICKED, **ADDS),
    *(
        first("p_norm", partial(paddle.linalg.norm, **options), TIES, what=str(options))
        for options in ({}, {"axis": -1}, {"p": 1, "axis": 0, "keepdim": True}, {"p": 3, "axis": 0})
    ),
    first(
        "p_norm", lambda x: paddle.linalg.norm(x * F.relu(x[:, :1]), axis=1), ROWS, what="of zeros"
    ),
    first("frobenius_norm", partial(paddle.linalg.norm, p="fro", axis=[1, 2]), CUBES),
    *(first(op, partial(named(op), axis=1), TIES) for op in ("max", "min", "logsumexp", "cumsum")),
    *(first(op, named(op), ROWS, what="all") for op in ("max", "logsumexp", "cumsum")),
]
CASES = [case for group in GROUPS for case in group]
