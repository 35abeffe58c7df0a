from functools import partial

import paddle
from cases import Case, Tensor
from cases._inputs import (
    BLOCK,
    DOUBLES,
    EDGES,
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
    among,
    given,
)

# Paddle leaves the order of equal elements to std::sort, except in a stable argsort.
LONG_TIES = among([NAN, INF, -INF, 0, 1], 3, (40, 50))
THOUSANDS = among([NAN, INF, -INF, 0, 1], (3840, 8000), 2)
FEW_TIES = among([-1, 0, 2, 3], (9, 14), (5, 6))
SORTED = Tensor((1, 13), values=lambda rng, shape: sorted(rng.integers(-2, 4, shape)))


def values(call, *arguments, **options):
    return lambda x: call(x, *arguments, **options)[0]


CASES = [
    Case("argsort", "middle axis", partial(paddle.argsort, axis=1), BLOCK),
    Case("argsort", "values", partial(paddle.sort, descending=True), EDGES),
    Case("argsort", "stable", partial(paddle.argsort, stable=True), LONG_TIES),
    Case(
        "argsort",
        "stable descending",
        partial(paddle.argsort, stable=True, descending=True),
        LONG_TIES,
    ),
    Case("argsort", "thousands", partial(paddle.argsort, axis=0, stable=True), THOUSANDS),
    Case("argsort", "int64", paddle.argsort, LONGS),
    Case("argsort", "0-d", paddle.argsort, SCALAR),
    Case("argsort", "no columns", paddle.argsort, NO_COLUMNS),
    Case("argsort", "no rows", paddle.argsort, NO_ROWS),
    Case("topk", "largest", lambda x: paddle.topk(x, 2), BLOCK),
    Case("topk", "smallest", lambda x: paddle.topk(x, 2, 0, False), DOUBLES),
    Case("topk", "k as a tensor", paddle.topk, LONGS, given([3], "int32")),
    Case("topk", "NaN", values(paddle.topk, 3), EDGES),
    Case("topk", "NaN last", values(paddle.topk, 18, largest=False), EDGES),
    Case("topk", "0-d", lambda x: paddle.topk(x, 1), SCALAR),
    Case("kthvalue", "last axis", lambda x: paddle.kthvalue(x, 2), BLOCK),
    Case("kthvalue", "kept", lambda x: paddle.kthvalue(x, 3, 0, True), LONGS),
    Case("kthvalue", "NaN", values(paddle.kthvalue, 18), EDGES),
    Case("kthvalue", "0-d", lambda x: paddle.kthvalue(x, 1), SCALAR),
    *(
        Case(op, what, partial(getattr(paddle, op), **options), x)
        for op in ("median", "nanmedian")
        for what, (x, options) in {
            "everything": (ROWS, {}),
            "everything kept": (BLOCK, {"keepdim": True}),
            "odd and even": (BLOCK, {"axis": -1}),
            "lower": (BLOCK, {"axis": 1, "mode": "min", "keepdim": True}),
            "int64": (LONGS, {"axis": 0, "mode": "min"}),
            "NaN": (GAPS, {"axis": 1}),
            "mostly NaN": (among([NAN, NAN, 1, INF], 30, 3), {"axis": 1}),
            "0-d": (SCALAR, {}),
            "no columns": (NO_COLUMNS, {"axis": 1}),
        }.items()
    ),
    Case(
        "median",
        "index of NaN",
        partial(paddle.median, axis=0, mode="min"),
        given([1, NAN, 2, NAN], "float32"),
    ),
    Case(
        "nanmedian",
        "index of NaN",
        partial(paddle.nanmedian, axis=1, mode="min"),
        given([[NAN, NAN], [NAN, 2]], "float32"),
    ),
    Case("nanmedian", "two axes", partial(paddle.nanmedian, axis=[0, -1]), BLOCK),
    Case("mode", "ties", paddle.mode, FEW_TIES),
    Case("mode", "kept", partial(paddle.mode, axis=0, keepdim=True), INTS),
    Case("mode", "NaN", paddle.mode, GAPS),
    Case("mode", "0-d", paddle.mode, SCALAR),
    Case("searchsorted", "left", paddle.searchsorted, SORTED, TIES),
    Case(
        "searchsorted",
        "right",
        partial(paddle.searchsorted, right=True, out_int32=True),
        SORTED,
        TIES,
    ),
    Case("searchsorted", "edges", paddle.searchsorted, SORTED, EDGES),
    Case("searchsorted", "mixed types", paddle.searchsorted, given([-1, 0, 1]), ROWS),
    Case("searchsorted", "rows", lambda x, y: paddle.searchsorted(x.sort(), y), ROWS, TIES),
    Case("searchsorted", "unsorted", paddle.searchsorted, VECTOR, NO_ROWS),
    Case("searchsorted", "empty", paddle.searchsorted, Tensor((0, 1)), ROWS),
    Case("median", "no rows", partial(paddle.median, axis=1), NO_ROWS),
    Case("topk", "int32", values(paddle.topk, 2), INTS),
]
