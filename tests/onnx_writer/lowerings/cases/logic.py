import numpy as np
import paddle
from cases import Case
from cases._inputs import (
    BYTES,
    DOUBLES,
    EDGES,
    FLAGS,
    INF,
    INTS,
    LONGS,
    NAN,
    NO_ROWS,
    ROWS,
    SCALAR,
    among,
    between,
    given,
)

COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
COMPARED = {"edges": EDGES, "int64": between(2**40, 2**40 + 3, 30, dtype="int64"), "bool": FLAGS}
CLOSE = among([0, 1e-16, 1e-9, 1, 1.00001, 1.001, NAN, INF], (20, 30), 20)
SHIFTS = among([-1, 0, 1, 5, 7, 31, 32, 63, 64], (4, 7), 6, dtype="int64")
WHOLE_RANGES = [
    between(np.iinfo(dtype).min, np.iinfo(dtype).max, (4, 7), 6, dtype=dtype)
    for dtype in ("uint8", "int8", "int16", "int32", "int64")
]

CASES = [
    *(
        Case(op, what, getattr(paddle, op), x, x)
        for op in COMPARISONS
        for what, x in COMPARED.items()
    ),
    *(Case(op, "nearly equal", getattr(paddle, op), CLOSE, CLOSE) for op in COMPARISONS),
    Case("equal", "0-d", paddle.equal, SCALAR, SCALAR),
    *(
        Case(op, x.dtype, getattr(paddle, op), x)
        for op in ("isnan", "isinf", "isfinite", "logical_not")
        for x in (EDGES, DOUBLES, INTS)
    ),
    *(
        Case(op, x.dtype, getattr(paddle, op), x, x)
        for op in ("logical_and", "logical_or", "logical_xor")
        for x in (FLAGS, EDGES, INTS)
    ),
    *(
        Case(op, x.dtype, getattr(paddle, op), x, x)
        for op in ("bitwise_and", "bitwise_or", "bitwise_xor")
        for x in (FLAGS, *WHOLE_RANGES)
    ),
    Case("bitwise_and", "broadcast", paddle.bitwise_and, given(2**40 + 5), LONGS),
    *(Case("bitwise_not", x.dtype, paddle.bitwise_not, x) for x in (FLAGS, *WHOLE_RANGES)),
    *(
        Case(
            op,
            f"{x.dtype}, arithmetic {arithmetic}",
            lambda x, y, op=op, a=arithmetic: getattr(paddle, op)(x, y.astype(x.dtype), a),
            x,
            SHIFTS,
        )
        for op in ("bitwise_left_shift", "bitwise_right_shift")
        for x in (INTS, LONGS, BYTES, *WHOLE_RANGES[1:3])
        for arithmetic in (True, False)
    ),
    Case("isclose", "default", paddle.isclose, CLOSE, CLOSE),
    Case("isclose", "edges", paddle.isclose, EDGES, EDGES),
    Case("isclose", "NaN equal", lambda x, y: paddle.isclose(x, y, 1e-2, 0.0, True), CLOSE, CLOSE),
    Case("isclose", "float64", lambda x, y: paddle.isclose(x, y, 0.5, 0.5), DOUBLES, DOUBLES),
    Case("allclose", "differing", paddle.allclose, NO_ROWS, NO_ROWS),
    Case("allclose", "loose", lambda x, y: paddle.allclose(x, y, atol=9.0), ROWS, ROWS),
    Case("allclose", "NaN equal", lambda x: paddle.allclose(x, x, equal_nan=True), EDGES),
    Case("equal_all", "same", lambda x: paddle.equal_all(x, x), NO_ROWS),
    Case("equal_all", "differing", paddle.equal_all, INTS, INTS),
    Case(
        "equal_all", "other sizes", paddle.equal_all, among([1], (2, 3), 2), among([1], (3, 3), 2)
    ),
    Case("equal_all", "other ranks", paddle.equal_all, among([1], 1, 2), among([1], 2)),
    Case("is_empty", "sometimes", paddle.is_empty, NO_ROWS),
    *(Case("where", x.dtype, paddle.where, FLAGS, x, x) for x in (ROWS, LONGS, FLAGS)),
    Case("masked_fill", "number", lambda x, mask: x.masked_fill(mask, -INF), ROWS, FLAGS),
    Case("masked_fill", "int64", lambda x, mask: x.masked_fill(mask[0], 3), LONGS, FLAGS),
    Case("masked_fill", "bool", lambda x, mask: x.masked_fill(mask, True), FLAGS, FLAGS),
    Case("masked_fill", "tensor", paddle.masked_fill, ROWS, FLAGS, SCALAR),
    Case("masked_fill", "0-d", lambda x: x.masked_fill(x > 0, 1.0), SCALAR),
]
