from functools import partial

import paddle
from cases import Case, Tensor
from cases._inputs import (
    BLOCK,
    DOUBLES,
    FLAGS,
    GAPS,
    INF,
    INTS,
    LONGS,
    NAN,
    NO_COLUMNS,
    NO_ROWS,
    ROWS,
    SCALAR,
    TIES,
    VECTOR,
    WORDS,
    among,
    between,
    given,
)
from paddle import _C_ops

FORMS = {
    "everything": (BLOCK, {}),
    "everything kept": (BLOCK, {"keepdim": True}),
    "two axes": (BLOCK, {"axis": [-1, 0]}),
    "one axis kept": (BLOCK, {"axis": 1, "keepdim": True}),
    "0-d": (SCALAR, {"axis": -1}),
    "no rows": (NO_ROWS, {"axis": -1}),
}
vector_norm = paddle.linalg.vector_norm

CASES = [
    *(
        Case(op, what, partial(getattr(paddle, op), **options), x)
        for op in ("sum", "mean", "prod", "max", "amin", "logsumexp")
        for what, (x, options) in FORMS.items()
    ),
    *(
        Case(op, "no columns", partial(getattr(paddle, op), axis=1), NO_COLUMNS)
        for op in ("sum", "mean", "prod", "logsumexp", "any", "all")
    ),
    *(
        Case(op, what, partial(getattr(paddle, op), axis=1), x)
        for op in ("sum", "mean", "max", "min", "amax")
        for what, x in {"NaN": GAPS, "int32": INTS, "int64": WORDS}.items()
        if (op, what) != ("mean", "int64")
    ),
    *(
        Case(op, "axis as a tensor", getattr(paddle, op), BLOCK, given([-1]), declined="axis")
        for op in ("sum", "prod", "max")
    ),
    Case("nansum", "NaN", lambda x: _C_ops.nansum(x, [-1], paddle.float32, True), GAPS),
    Case("nansum", "int32", lambda x: _C_ops.nansum(x, [], None, False), INTS),
    Case("prod", "a shape", lambda x: paddle.shape(x).prod(), BLOCK),
    Case(
        "prod",
        "int32 kept",
        partial(paddle.prod, axis=[0, 1], keepdim=True),
        between(1, 3, (0, 3), 4, dtype="int32"),
    ),
    Case("max", "negative int64", partial(paddle.max, axis=0), LONGS),
    Case("sum", "large int64", paddle.sum, LONGS),
    Case("sum", "bool", paddle.sum, FLAGS),
    Case("sum", "to int32", partial(paddle.sum, dtype="int32"), ROWS),
    Case("sum", "to float64", partial(paddle.sum, dtype="float64"), ROWS, tolerance=1e-13),
    Case("prod", "int64", partial(paddle.prod, axis=1), between(-1400, 1400, 9, 6, dtype="int64")),
    Case("mean_all", "floats", _C_ops.mean_all, ROWS),
    Case("logsumexp", "large", partial(paddle.logsumexp, axis=1), between(-900, 900, 5, 4)),
    Case(
        "logsumexp", "edges", partial(paddle.logsumexp, axis=1), among([-INF, INF, NAN, 1], 60, 2)
    ),
    *(
        Case(op, f"{x.dtype} {options}", partial(getattr(paddle, op), **options), x)
        for op in ("all", "any")
        for x in (among([0, 1], (9, 0), 2, dtype="bool"), among([0, 0.5], 9, 2))
        for options in ({}, {"axis": -1, "keepdim": True})
    ),
    *(
        Case("p_norm", f"p {p}", partial(vector_norm, p=p, axis=1), TIES)
        for p in (0, 1, 2, 3.5, -1, INF, -INF)
    ),
    Case("p_norm", "everything", paddle.norm, BLOCK),
    Case("p_norm", "everything kept", partial(vector_norm, p=3, keepdim=True), BLOCK),
    Case("p_norm", "0-d", vector_norm, SCALAR),
    Case("p_norm", "no columns", partial(vector_norm, p=-INF, axis=-1), NO_COLUMNS),
    Case("frobenius_norm", "two axes", lambda x: paddle.linalg.norm(x, "fro", [-1, 1]), BLOCK),
    Case("frobenius_norm", "kept", lambda x: paddle.linalg.norm(x, "fro", [0, 1], True), DOUBLES),
    Case("squared_l2_norm", "floats", _C_ops.squared_l2_norm, ROWS),
    *(
        Case("dist", f"p {p}", partial(paddle.dist, p=p), ROWS, Tensor(6))
        for p in (0, 2, 3, INF, -INF)
    ),
    Case("var", "unbiased", lambda x: _C_ops.var(x, [1], False, True, 1), BLOCK),
    Case("var", "biased", lambda x: _C_ops.var(x, [], True, False, 0), BLOCK),
    Case("var", "correction", lambda x: _C_ops.var(x, [-1], True, True, 5.5), BLOCK),
    Case(
        "std", "far from zero", lambda x: _C_ops.std(x, [0], False, True, 1), between(99, 101, 9, 4)
    ),
    *(
        Case(op, what, partial(getattr(paddle, op), **options), x)
        for op in ("argmax", "argmin")
        for what, (x, options) in {
            "ties": (TIES, {"axis": -1, "dtype": "int32"}),
            "flattened": (BLOCK, {}),
            "flattened and kept": (BLOCK, {"keepdim": True}),
            "NaN": (GAPS, {"axis": 0, "keepdim": True}),
            "edges": (among([-INF, INF, NAN, 1], 60, 2), {"axis": 1}),
            "int64": (WORDS, {"axis": 1}),
            "0-d": (SCALAR, {"axis": 0}),
            "no rows": (NO_ROWS, {"axis": -1}),
        }.items()
    ),
    Case("l1_norm", "floats", _C_ops.l1_norm, ROWS),
    Case("renorm", "middle axis", lambda x: paddle.renorm(x, 1.5, -2, 3.0), Tensor((2, 3), 4, 3)),
    Case("renorm", "vector", lambda x: paddle.renorm(x, 2.0, 0, 0.5), VECTOR),
    *(
        Case("clip_by_norm", f"to {most}", lambda x, most=most: _C_ops.clip_by_norm(x, most), ROWS)
        for most in (1.0, 99.0)
    ),
    Case("reduce_as", "static", paddle.reduce_as, Tensor((2, 3), 4, 3), Tensor(4, 1)),
    Case("reduce_as", "dynamic", paddle.reduce_as, ROWS, Tensor((1, 7), 6)),
    Case("renorm", "no rows", lambda x: paddle.renorm(x, 2.0, 1, 0.5), NO_ROWS),
]
