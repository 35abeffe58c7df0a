import paddle
from cases import Case, Tensor
from cases._inputs import (
    BLOCK,
    DOUBLES,
    GAPS,
    INF,
    INTS,
    LONGS,
    NO_COLUMNS,
    ROWS,
    SCALAR,
    TIES,
    WORDS,
    among,
    between,
    given,
)
from paddle import _C_ops

LONG = Tensor(2, (1, 300))
DIRECTIONS = [(False, False), (True, False), (False, True), (True, True)]

CASES = [
    *(
        case
        for e, r in DIRECTIONS
        for what in [f"exclusive {e}, reverse {r}"]
        for case in (
            Case("cumsum", what, lambda x, e=e, r=r: _C_ops.cumsum(x, 1, False, e, r), BLOCK),
            Case("cumprod", what, lambda x, e=e, r=r: _C_ops.cumprod(x, 1, e, r), BLOCK),
            Case(
                "logcumsumexp",
                what,
                lambda x, e=e, r=r: _C_ops.logcumsumexp(x, 1, False, e, r),
                BLOCK,
            ),
        )
    ),
    *(
        Case(op, what, lambda x, op=op, axis=axis: getattr(paddle, op)(x, axis), x)
        for op in ("cumsum", "cumprod", "logcumsumexp", "cummax", "cummin")
        for what, (x, axis) in {
            "flattened": (ROWS, None),
            "0-d": (SCALAR, 0),
            "0-d flattened": (SCALAR, None),
            "ties and zeros": (TIES, -1),
            "NaN": (GAPS, 0),
            "long": (LONG, 1),
            "no columns": (NO_COLUMNS, 1),
            "float64": (DOUBLES, 0),
        }.items()
        # Paddle's logcumsumexp reads a NaN as the sum before it. The lowering passes it on.
        if (op, what) != ("logcumsumexp", "NaN")
    ),
    Case("cumsum", "int64", lambda x: paddle.cumsum(x, 1), LONGS),
    Case("cumsum", "int32", lambda x: paddle.cumsum(x, 1, "int32"), INTS),
    Case("cumsum", "axis as a tensor", paddle.cumsum, ROWS, given([1])),
    Case(
        "cumprod",
        "int64",
        lambda x: paddle.cumprod(x, 1),
        between(-1400, 1400, 9, 6, dtype="int64"),
    ),
    Case(
        "cumprod",
        "huge after tiny",
        lambda x: paddle.cumprod(x, 0),
        given([1e-30, 1e30, 1e30, 0], "float32"),
    ),
    Case("cummax", "int64", lambda x: paddle.cummax(x, 1, "int32"), WORDS),
    Case(
        "logcumsumexp", "far apart", lambda x: paddle.logcumsumexp(x, 1), between(-900, 900, 5, 9)
    ),
    Case(
        "logcumsumexp", "edges", lambda x: paddle.logcumsumexp(x, 1), among([-INF, INF, 1], 60, 2)
    ),
]
