from functools import partial

import paddle
from cases import Case, Tensor
from cases._inputs import (
    DOUBLES,
    EDGES,
    FLAGS,
    GAPS,
    INTS,
    NO_ROWS,
    ROWS,
    SCALAR,
    TIES,
    VECTOR,
    among,
    between,
    given,
)

BITS = Tensor((9, 14), 2, dtype="int64")
IDS = between(0, 6, (20, 0), dtype="int32")
unique = partial(paddle.unique, return_index=True, return_inverse=True, return_counts=True)
consecutive = partial(paddle.unique_consecutive, return_inverse=True, return_counts=True)
histogram = partial(Case, "histogram", opset=16)
bincount = partial(Case, "bincount", opset=16)

CASES = [
    Case("unique", "values", paddle.unique, TIES),
    Case("unique", "inverse", partial(paddle.unique, return_inverse=True), VECTOR),
    Case("unique", "int32", partial(unique, dtype="int32"), INTS),
    Case("unique", "rows", partial(unique, axis=0), BITS),
    Case("unique", "columns", partial(unique, axis=-1), among([-1, 1], 2, 9)),
    Case("unique", "0-d", unique, SCALAR),
    Case("unique", "empty", unique, IDS),
    Case("unique_consecutive", "values", paddle.unique_consecutive, GAPS),
    Case("unique_consecutive", "int32", partial(consecutive, dtype="int32"), IDS),
    Case("unique_consecutive", "rows", partial(consecutive, axis=0), BITS),
    Case("unique_consecutive", "columns", partial(consecutive, axis=-1), among([-1, 1], 2, 9)),
    bincount("plain", paddle.bincount, IDS),
    bincount("minlength", partial(paddle.bincount, minlength=9), IDS),
    bincount("weights", paddle.bincount, between(0, 3, (5, 8), dtype="int64"), VECTOR),
    bincount("int weights", paddle.bincount, given([3, 1, 3]), given([2, -1, 5])),
    histogram("own range", partial(paddle.histogram, bins=5), ROWS),
    histogram("range", partial(paddle.histogram, bins=7, min=-1, max=0.5), EDGES),
    histogram("int32", partial(paddle.histogram, bins=4, min=-3, max=7), INTS),
    histogram("one value", partial(paddle.histogram, bins=4), among([2], 5)),
    histogram(
        "density", lambda x, w: paddle.histogram(x, 5, weight=w.abs(), density=True), ROWS, ROWS
    ),
    histogram("empty", lambda x: paddle.histogram(x, 3, -1, 1, x), NO_ROWS),
    *(Case("nonzero", x.dtype, paddle.nonzero, x) for x in (EDGES, FLAGS, INTS, DOUBLES)),
    Case("nonzero", "empty", paddle.nonzero, NO_ROWS),
]
