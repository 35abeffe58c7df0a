"""Gradient ops, as `paddle.grad` leaves them in a saved model."""

from functools import partial

import paddle
import paddle.nn.functional as F
from cases import Case, Tensor
from cases._inputs import BLOCK, DOUBLES, NO_ROWS, ROWS, TIES, between

ORDERS = {"grad": 1, "double_grad": 2, "triple_grad": 3}
POSITIVE = between(0.5, 2, (4, 7), 6)
# Beyond these, the nested sines of a cube turn so fast that rounding decides their values.
SMALL = between(-1, 1, (4, 7), 6)
BIAS, COLUMN, SOMETIMES_ONE = Tensor(6), Tensor((4, 7), 1), Tensor((1, 7), 6)


def derivatives(function, order, by, *inputs):
    """Of sin(function), so that the gradient which reaches the function depends on the inputs."""
    wanted = inputs[:by]
    for x in wanted:
        x.stop_gradient = False
    found = [function(*inputs)]
    for _ in range(order):
        found = paddle.static.gradients([paddle.sin(y) for y in found], wanted)
    return found


def cases(op, orders, function, *inputs, what="plain", by=None):
    """With ``by``, only so many of the inputs get a gradient."""
    return [
        Case(
            f"{op}_{kind}", what, partial(derivatives, function, order, by), *inputs, tolerance=1e-4
        )
        for kind, order in list(ORDERS.items())[:orders]
    ]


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
]
CASES = [case for group in GROUPS for case in group]
