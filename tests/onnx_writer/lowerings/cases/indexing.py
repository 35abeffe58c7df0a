from functools import partial

import paddle
from cases import Case, Tensor
from cases._inputs import FLAGS, INTS, LONGS, NO_ROWS, ROWS, SCALAR, VECTOR, between, given
from numpy import s_

setitem = paddle.static.setitem
REPEATED = given([2, 0, 2, -1])
PAIRS = given([[1, 2], [0, -1], [1, 2]], "int32")
ALONG = between(-6, 6, (4, 7), 5, dtype="int64")
UPDATES = Tensor((4, 7), 5)
NONE = between(0, 3, (0, 2), dtype="int64")

CASES = [
    Case("gather", "rows", paddle.gather, FLAGS, REPEATED),
    Case("gather", "0-d index", partial(paddle.gather, axis=-1), ROWS, given(1, "int32")),
    Case("gather", "column of indices", partial(paddle.gather, axis=1), ROWS, given([[1], [3]])),
    Case("gather", "no indices", paddle.gather, ROWS, NONE),
    Case("gather_nd", "elements", paddle.gather_nd, ROWS, PAIRS),
    Case("gather_nd", "one element", paddle.gather_nd, ROWS, given([1, 2])),
    Case("gather_nd", "no indices", paddle.gather_nd, ROWS, Tensor((0, 2), 1, dtype="int64")),
    Case("gather_nd", "two tensors", lambda x, i: x[i, :, i], Tensor(3, 2, (3, 4)), REPEATED),
    Case("index_select", "columns", partial(paddle.index_select, axis=-1), ROWS, REPEATED),
    Case("index_select", "no indices", paddle.index_select, LONGS, NONE),
    Case(
        "index_sample", "rows", paddle.index_sample, ROWS, between(0, 6, (4, 7), 3, dtype="int32")
    ),
    Case("take_along_axis", "columns", partial(paddle.take_along_axis, axis=-1), ROWS, ALONG),
    Case(
        "take_along_axis",
        "smaller",
        partial(paddle.take_along_axis, axis=0, broadcast=False),
        Tensor(4, 6),
        PAIRS,
    ),
    Case("masked_select", "same shape", paddle.masked_select, LONGS, FLAGS),
    Case("masked_select", "broadcast", paddle.masked_select, NO_ROWS, Tensor(6, dtype="bool")),
    Case("masked_select", "larger mask", paddle.masked_select, Tensor(6), FLAGS),
    Case("scatter", "overwriting", paddle.scatter, ROWS, REPEATED, Tensor(4, 6)),
    Case(
        "scatter",
        "adding",
        partial(paddle.scatter, overwrite=False),
        ROWS,
        REPEATED,
        Tensor(4, 6),
        opset=16,
    ),
    Case("scatter", "one row from both ends", paddle.scatter, Tensor(3, 2), REPEATED, Tensor(4, 2)),
    Case("scatter", "0-d index", paddle.scatter, ROWS, given(1, "int32"), Tensor(6)),
    Case("scatter", "column of indices", paddle.scatter, VECTOR, given([[1], [3]]), Tensor(2)),
    Case("scatter", "spare updates", paddle.scatter, ROWS, NONE, Tensor(3, 6)),
    Case("scatter_nd_add", "elements", paddle.scatter_nd_add, ROWS, PAIRS, Tensor(3), opset=16),
    Case(
        "scatter_nd_add",
        "rows",
        paddle.scatter_nd_add,
        LONGS,
        given([[1], [1]]),
        between(0, 9, 2, 6, dtype="int64"),
        opset=16,
    ),
    Case(
        "index_add",
        "columns",
        lambda x, i, v: paddle.index_add(x, i, -1, v),
        ROWS,
        given([2, 0, 2, 5, 1]),
        UPDATES,
        opset=16,
    ),
    Case(
        "index_add",
        "no indices",
        lambda x, i, v: paddle.index_add(x, i, 0, v),
        ROWS,
        NONE,
        Tensor((0, 2), 6),
        opset=16,
    ),
    Case(
        "index_put",
        "rows",
        lambda x, i, v: paddle.index_put(x, [i], v),
        ROWS,
        REPEATED,
        Tensor(4, 6),
    ),
    Case(
        "index_put",
        "broadcast",
        lambda x, i, j, v: paddle.index_put(x, [i, j], v),
        ROWS,
        given([[0], [-1]]),
        given([1, 4, 5]),
        Tensor(3),
    ),
    Case(
        "index_put",
        "adding",
        lambda x, i, v: paddle.index_put(x, [i, i], v, True),
        ROWS,
        REPEATED,
        Tensor(1),
        opset=16,
    ),
    Case("index_put", "mask", lambda x, m, v: paddle.index_put(x, [m], v), ROWS, FLAGS, SCALAR),
    Case(
        "index_put",
        "mask of rows",
        lambda x, v: paddle.index_put(x, [x[:, 0] > 0], v),
        NO_ROWS,
        Tensor(6),
    ),
    Case(
        "index_put",
        "mask and index",
        lambda x, m, i, v: paddle.index_put(x, [m, i], v),
        Tensor(3, 4),
        given([1, 0, 1], "bool"),
        given([3, 0]),
        Tensor(2),
    ),
    Case("index_put", "from a subscript", lambda x, i: setitem(x, s_[:, i], 2.0), ROWS, REPEATED),
    *(
        Case(
            "put_along_axis",
            f"{reduce} on {x.dtype}, include_self {own}",
            lambda x, i, v, r=reduce, own=own: paddle.put_along_axis(
                x, i, (v * 4).astype(x.dtype), 1, r, own
            ),
            x,
            ALONG,
            UPDATES,
            opset={"assign": 11, "amax": 18, "amin": 18}.get(reduce, 16),
        )
        for reduce in ("assign", "add", "mul", "mean", "amax", "amin")
        for x, own in ((ROWS, True), (ROWS, False), (INTS, True))
    ),
    Case(
        "put_along_axis",
        "larger values",
        partial(paddle.put_along_axis, axis=0, broadcast=False),
        Tensor(4, 6),
        PAIRS,
        Tensor(4, 3),
    ),
    Case("gather_nd", "no coordinates", paddle.gather_nd, ROWS, Tensor(2, 0, dtype="int64")),
    Case(
        "scatter_nd_add", "one index", paddle.scatter_nd_add, ROWS, given([-1]), Tensor(6), opset=16
    ),
    Case(
        "multiplex",
        "rows",
        lambda x, y, i: paddle.multiplex([x, y], i),
        ROWS,
        ROWS,
        Tensor((4, 7), 1, dtype="int32"),
    ),
    Case(
        "take_along_axis",
        "no rows",
        partial(paddle.take_along_axis, axis=1, broadcast=False),
        NO_ROWS,
        between(0, 6, (0, 3), 2, dtype="int32"),
    ),
    Case("gather", "axis as a tensor", paddle.gather, ROWS, REPEATED, given([1]), declined="axis"),
]
