import paddle
from cases import Case, Tensor
from cases._inputs import (
    BLOCK,
    EDGES,
    FLAGS,
    INF,
    INTS,
    LONGS,
    NAN,
    NO_ROWS,
    ROWS,
    SCALAR,
    VECTOR,
    among,
    given,
)
from paddle import _C_ops

TALL = Tensor((9, 2), 3)

CASES = [
    Case("arange", "to a size", lambda x: paddle.arange(paddle.shape(x)[0]), NO_ROWS),
    Case("arange", "downwards", lambda n: paddle.arange(n, -4, -3, "int32"), given([7], "int32")),
    Case("arange", "wrong way", lambda n: paddle.arange(n, 1), given(5)),
    Case("arange", "large", lambda n: paddle.arange(n, n + 3), given(2**60 + 1)),
    Case(
        "arange",
        "tenths",
        lambda n: paddle.arange(0.0, n, 0.1, "float32"),
        among([0.3, 0.7, 1, 300], 1),
    ),
    Case(
        "arange",
        "length by rounding",
        lambda n: paddle.arange(0.0, n, 0.1, "float32"),
        given(0.3, "float32"),
    ),
    Case(
        "arange", "float64", lambda n: paddle.arange(n, 9.0, 0.7, "float64"), given(0.5, "float64")
    ),
    Case("arange", "other type", lambda n: paddle.arange(n, dtype="float32"), given(5)),
    Case("linspace", "floats", lambda x, n: paddle.linspace(x, 3, n), SCALAR, given([7], "int32")),
    Case("linspace", "one", lambda x: paddle.linspace(x, 3, 1), SCALAR),
    Case("linspace", "int64", lambda x: paddle.linspace(x, 10, 7, "int64"), given(-3.7, "float32")),
    Case(
        "linspace",
        "float64",
        lambda x: paddle.linspace(x, 1, 8, "float64"),
        given(0.1, "float64"),
        tolerance=1e-14,
    ),
    Case("logspace", "floats", lambda x: paddle.logspace(x, 3, 6, 2), SCALAR),
    Case("logspace", "one", lambda x: paddle.logspace(x, 3, 1), SCALAR),
    Case("logspace", "int32", lambda x: paddle.logspace(x, 3, 5, dtype="int32"), given(0, "int32")),
    Case("eye", "static", lambda x: x + paddle.eye(2, 3), SCALAR),
    Case("eye", "dynamic", lambda x: paddle.eye(paddle.shape(x)[0], dtype="int64"), NO_ROWS),
    Case("eye", "columns", lambda n: paddle.eye(3, n), given([5])),
    Case("full_like", "infinity", lambda x: paddle.full_like(x, -INF), NO_ROWS),
    Case("full_like", "int64", lambda x: paddle.full_like(x, 2**40 + 1, "int64"), SCALAR),
    Case("full_like", "bool", paddle.ones_like, FLAGS),
    Case(
        "full_like",
        "tensor",
        lambda x, v: _C_ops.full_like(x, v, x.dtype, paddle.CPUPlace()),
        ROWS,
        Tensor(1),
    ),
    Case("full_with_tensor", "dynamic", lambda x: paddle.full(paddle.shape(x), 2.5), NO_ROWS),
    Case("full_with_tensor", "0-d", lambda v: paddle.full([], v, "int32"), given([2.5], "float32")),
    Case("full_with_tensor", "bool", lambda n: paddle.ones([n, 2], "bool"), given(3, "int32")),
    Case("fill", "floats", lambda x: _C_ops.fill(x, 1.5), ROWS),
    Case("fill", "int32", lambda x: _C_ops.fill_(x + x, 3), INTS),
    *(
        Case(
            "fill_diagonal",
            f"offset {k}, wrap {wrap}",
            lambda x, k=k, wrap=wrap: _C_ops.fill_diagonal(x, 2.5, k, wrap),
            TALL,
        )
        for k in (0, 1, -2)
        for wrap in (False, True)
    ),
    Case("fill_diagonal", "cube", lambda x: _C_ops.fill_diagonal(x, 2.5, 0, True), Tensor(3, 3, 3)),
    *(
        Case(op, f"{x.dtype} by {k}", lambda x, op=op, k=k: getattr(paddle, op)(x, k), x)
        for op in ("tril", "triu")
        for x, k in ((BLOCK, 0), (EDGES, -2), (FLAGS, 1), (INTS, 9))
    ),
    Case("tril_indices", "wide", lambda x: x + paddle.tril_indices(3, 5, 1), given(0)),
    Case(
        "triu_indices",
        "tall",
        lambda x: x + paddle.triu_indices(5, 3, -1, "int32"),
        given(0, "int32"),
    ),
    Case("diag", "of a vector", paddle.diag, among([INF, 1, NAN], (3, 1))),
    Case("diag", "padded", lambda x: paddle.diag(x, -2, 1.5), VECTOR),
    Case("diag", "of a matrix", lambda x: paddle.diag(x, 1), INTS),
    Case("diag", "past the corner", lambda x: paddle.diag(x, -5), ROWS),
    Case("diag_embed", "last axes", paddle.diag_embed, NO_ROWS),
    Case("diag_embed", "other axes", lambda x: paddle.diag_embed(x, 2, -1, 0), INTS),
    Case("diag_embed", "below", lambda x: paddle.diag_embed(x, -1, 0, 2), BLOCK),
    Case("diagonal", "above", lambda x: paddle.diagonal(x, 1, 1, 2), BLOCK),
    Case("diagonal", "axes swapped", lambda x: paddle.diagonal(x, -2, -1, 0), BLOCK),
    Case("diagonal", "bool", paddle.diagonal, FLAGS),
    Case("trace", "batch", lambda x: paddle.trace(x, 1, -1, 1), BLOCK),
    Case("trace", "int64", paddle.trace, LONGS),
    Case("trace", "int32", lambda x: paddle.trace(x, -1), INTS),
    Case("full_batch_size_like", "a number's power", lambda x: 2**x, NO_ROWS),
    Case(
        "full_batch_size_like",
        "other axes",
        lambda x: _C_ops.full_batch_size_like(x, [2, -1], paddle.int64, 3, 0, 1, paddle.CPUPlace()),
        ROWS,
    ),
    Case("range_v2", "floats", lambda n: paddle.range(0.5, n, 0.25), given(3.0, "float32")),
    Case("range_v2", "int64", lambda n: paddle.range(9, n, -2, "int64"), given(2)),
    Case(
        "fill_diagonal_tensor",
        "above",
        lambda x, y: paddle.diagonal_scatter(x, y, 1, 1, 2),
        Tensor((2, 3), 3, 5),
        Tensor((2, 3), 3),
    ),
    Case(
        "fill_diagonal_tensor",
        "below",
        lambda x, y: paddle.diagonal_scatter(x, y, -1, 2, 0),
        Tensor(4, 2, 3),
        Tensor(2, 2),
    ),
    Case(
        "empty_like",
        "no elements",
        lambda x: _C_ops.empty_like(x, paddle.int32, paddle.CPUPlace()),
        Tensor((0, 3), 0),
    ),
    Case(
        "empty",
        "no elements",
        lambda x: paddle.concat([x, paddle.empty([paddle.shape(x)[0], 0])], 1),
        ROWS,
    ),
    Case("tril", "no rows", paddle.tril, NO_ROWS),
]
