from functools import partial

import paddle
from cases import Case, Tensor
from cases._inputs import DOUBLES, LONGS, NAN, NO_ROWS, ROWS, SCALAR, VECTOR, among, between

SIX, MATRIX, BATCH = Tensor(6), Tensor(6, 3), Tensor((2, 3), 3, 6)
LONG_MATRIX = between(-3, 4, 6, 2, dtype="int64")
EQUATIONS = {
    "ij,jk->ik": (ROWS, MATRIX),
    "ij,jk": (ROWS, MATRIX),
    "...j,j->...": (BATCH, SIX),
    "bij, bkj -> bik": (BATCH, BATCH),
    "ii->i": (Tensor(3, 3),),
    "ij->": (ROWS,),
    "bA": (ROWS,),
    "ij,ij->ij": (ROWS, Tensor(1, 6)),
    "ij,jk,lk->il": (ROWS, MATRIX, MATRIX),
    "...ij,...jk": (BATCH, MATRIX),
}

CASES = [
    Case("matmul", "broadcast", paddle.matmul, BATCH, MATRIX),
    Case("matmul", "transposed", lambda x, y: paddle.matmul(x, y, True, True), MATRIX, BATCH),
    Case("matmul", "vectors", paddle.matmul, VECTOR, VECTOR),
    Case("matmul", "transposed vectors", lambda x, y: paddle.matmul(x, y, True, True), SIX, SIX),
    Case(
        "matmul", "vector by transposed", lambda x, y: paddle.matmul(x, y, False, True), SIX, BATCH
    ),
    Case("matmul", "float64", lambda x: paddle.matmul(x, x, True), DOUBLES, tolerance=1e-13),
    Case("matmul", "int64", paddle.matmul, between(-99, 99, 4, 6, dtype="int64"), LONG_MATRIX),
    # Paddle rounds integers to float32. A sum of two terms does not depend on their order.
    *(
        Case(
            "matmul",
            f"{dtype} over 2^24",
            paddle.matmul,
            between(2**24, 2**29, (4, 7), 2, dtype=dtype),
            Tensor(2, 3, dtype=dtype),
        )
        for dtype in ("int32", "int64")
    ),
    Case("matmul", "empty sum", lambda x: paddle.matmul(x, x, True), NO_ROWS),
    Case("bmm", "floats", paddle.bmm, BATCH, Tensor((2, 3), 6, 2)),
    Case("mv", "floats", paddle.mv, ROWS, SIX),
    Case("dot", "vectors", paddle.dot, VECTOR, VECTOR),
    Case("dot", "rows", paddle.dot, NO_ROWS, NO_ROWS),
    Case("dot", "int64", paddle.dot, LONGS, between(-3, 4, (4, 7), 6, dtype="int64")),
    Case("addmm", "weighted", partial(paddle.addmm, beta=0.5, alpha=-2.0), Tensor(3), ROWS, MATRIX),
    Case("addmm", "beta 0", partial(paddle.addmm, beta=0.0), among([NAN], 1, 3), ROWS, MATRIX),
    Case(
        "baddbmm",
        "weighted",
        partial(paddle.baddbmm, beta=0.5, alpha=-2.0),
        Tensor(1, 3, 2),
        BATCH,
        Tensor((2, 3), 6, 2),
    ),
    Case(
        "multi_dot",
        "matrices",
        lambda *xs: paddle.linalg.multi_dot(list(xs)),
        ROWS,
        MATRIX,
        Tensor(3, 2),
    ),
    Case("multi_dot", "vector first", lambda *xs: paddle.linalg.multi_dot(list(xs)), SIX, MATRIX),
    Case(
        "multi_dot",
        "vectors at the ends",
        lambda *xs: paddle.linalg.multi_dot(list(xs)),
        SIX,
        MATRIX,
        Tensor(3),
    ),
    Case("cross", "axis", partial(paddle.cross, axis=-2), BATCH, BATCH),
    Case("cross", "first axis of 3", paddle.cross, Tensor(2, 3, 3), Tensor(2, 3, 3)),
    Case("cross", "a batch that may be 3", paddle.cross, BATCH, BATCH),
    Case("kron", "matrices", paddle.kron, NO_ROWS, MATRIX),
    Case("kron", "other ranks", paddle.kron, VECTOR, BATCH),
    Case("kron", "0-d", paddle.kron, SCALAR, SCALAR),
    *(Case("einsum", text, partial(paddle.einsum, text), *xs) for text, xs in EQUATIONS.items()),
    Case(
        "linear_v2",
        "batch",
        lambda x, w, bias: paddle._C_ops.linear_v2(x, w, bias, False),
        BATCH,
        MATRIX,
        Tensor(3),
    ),
    Case(
        "linear_v2",
        "transposed",
        lambda x, w, bias: paddle._C_ops.linear_v2(x, w, bias, True),
        ROWS,
        Tensor(3, 6),
        Tensor(3),
    ),
    Case("einsum", "no rows", partial(paddle.einsum, "ij,jk->ik"), NO_ROWS, MATRIX),
    Case("einsum", "empty sum", partial(paddle.einsum, "...ij,ik"), NO_ROWS, NO_ROWS),
    Case("einsum", "0-d", partial(paddle.einsum, ",ij->ij"), SCALAR, ROWS),
    Case(
        "einsum", "float64", partial(paddle.einsum, "ij,kj->ik"), DOUBLES, DOUBLES, tolerance=1e-13
    ),
]
