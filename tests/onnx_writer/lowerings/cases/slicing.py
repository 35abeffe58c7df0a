import paddle
from cases import Case, Tensor
from cases._inputs import BLOCK, FLAGS, INF, INTS, LONGS, NO_ROWS, ROWS, SCALAR, VECTOR, given
from numpy import s_

setitem = paddle.static.setitem


def assigning(key, *number):
    return lambda x, *value: setitem(x, key, *number, *value)


CASES = [
    Case("slice", "ranges", lambda x: x[1:, :, -4:-1], BLOCK),
    Case("slice", "dropped axes", lambda x: x[-1, :, 2], BLOCK),
    Case("slice", "to 0-d", lambda x: x[-1], VECTOR),
    Case("slice", "out of range", lambda x: x[-99:99, 5:2], FLAGS),
    Case("slice", "index as a tensor", lambda x, i: x[:, i], ROWS, given(-1)),
    Case("slice", "bounds as tensors", lambda x, i: x[i : i + 2], ROWS, given(1, "int32")),
    Case("slice", "negative axis", lambda x: paddle.slice(x, [-1], [1], [3]), NO_ROWS),
    Case("strided_slice", "steps", lambda x: x[::2, :, 1::3], BLOCK),
    Case("strided_slice", "backwards", lambda x: x[::-1, :, 4:0:-2], BLOCK),
    Case(
        "strided_slice",
        "backwards to -1",
        lambda x: paddle.strided_slice(x, [1], [4], [-1], [-1]),
        ROWS,
    ),
    Case("strided_slice", "backwards from before", lambda x: x[-6::-1], ROWS),
    Case("strided_slice", "backwards and empty", lambda x: x[::-1], NO_ROWS),
    Case("strided_slice", "with an index", lambda x: x[-1, ::2], ROWS),
    Case(
        "strided_slice",
        "tensors",
        lambda x, *b: paddle.strided_slice(x, [0, 1], *b),
        ROWS,
        given([-1, 0], "int32"),
        given([-99, 5], "int32"),
        given([-2, 2], "int32"),
    ),
    Case("crop", "numbers", lambda x: paddle.crop(x, [2, -1], [1, 2]), ROWS),
    Case("crop", "tensors", paddle.crop, ROWS, given([2, 3], "int32"), given([1, 2], "int32")),
    Case("crop", "rest of a dynamic axis", lambda x: paddle.crop(x, [-1, 2], [1, 0]), ROWS),
    Case("set_value", "ranges", assigning(s_[1:, :, -4:-1], 2.5), BLOCK),
    Case("set_value", "index", assigning(s_[-1], -INF), BLOCK),
    Case("set_value", "backwards", assigning(s_[::-2, None, 4:0:-3], 7), INTS),
    Case("set_value", "nothing", assigning(s_[5:, 2], 1.0), ROWS),
    Case("set_value", "bool", assigning(s_[:, 1], True), FLAGS),
    Case("set_value", "int64", assigning(s_[:, 1], 2**40 + 1), LONGS),
    Case("set_value", "no rows", assigning(s_[:, 1], 1.0), NO_ROWS),
    Case("set_value", "index as a tensor", lambda x, i: setitem(x, s_[:, i], 0.0), ROWS, given(-1)),
    Case(
        "set_value",
        "several values",
        lambda x: paddle._C_ops.set_value(x, [1], [4], [1], [1], [], [], [3], [1.0, 2.0, 3.0]),
        ROWS,
    ),
    Case("set_value_with_tensor", "index", assigning(s_[:, 2]), ROWS, Tensor((4, 7))),
    Case("set_value_with_tensor", "broadcast", assigning(s_[:, :, 1:4]), BLOCK, Tensor(3)),
    Case("set_value_with_tensor", "backwards", assigning(s_[3:0:-2, ::-1]), ROWS, Tensor(2, 6)),
    Case("set_value_with_tensor", "new axis", assigning(s_[:2, None, 1]), ROWS, Tensor(2, 1)),
    Case("set_value_with_tensor", "leading ones", assigning(s_[1]), ROWS, Tensor(1, 1, 6)),
    Case("set_value_with_tensor", "middle index", assigning(s_[:2, 0]), BLOCK, Tensor(2, 1)),
    Case("set_value_with_tensor", "everything", assigning(s_[...]), ROWS, SCALAR),
    Case(
        "set_value_with_tensor",
        "index as a tensor",
        lambda x, i, v: setitem(x, s_[:, i, :], v),
        Tensor((2, 3), 4, 5),
        given(2),
        Tensor((2, 3), 5),
    ),
]
