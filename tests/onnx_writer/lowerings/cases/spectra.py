from functools import partial

from cases import Case, Tensor
from cases._inputs import between, given
from cases.decompositions import MATRICES
from paddle import linalg

SQUARE = MATRICES["batch"]
DEFICIENT = given(
    [[[1, 2, 3], [2, 4, 6], [3, 6, 9]], [[0, 0, 0], [0, 1, 0], [0, 0, -2]], [[0] * 3] * 3],
    "float32",
)
SYMMETRIC = {"batch": SQUARE, "float64": MATRICES["float64"], "deficient": DEFICIENT}
CALLS = {
    "svdvals": linalg.svdvals,
    "svd": lambda x: linalg.svd(x)[1],
    "matrix_rank": linalg.matrix_rank,
}

CASES = [
    *(
        Case(op, what, call, x, tolerance=1e-12 if what == "float64" else 2e-5)
        for op, call in CALLS.items()
        for what, x in MATRICES.items()
    ),
    *(
        Case("eigvalsh", f"{what}, {side}", partial(linalg.eigvalsh, UPLO=side), x)
        for what, x in SYMMETRIC.items()
        for side in "LU"
    ),
    Case("eigh", "values", lambda x: linalg.eigh(x, "U")[0], SQUARE),
    Case("eigh", "vectors", linalg.eigh, SQUARE, declined="does not compute"),
    Case("svd", "vectors", linalg.svd, SQUARE, declined="does not compute"),
    Case("svdvals", "deficient", linalg.svdvals, DEFICIENT),
    Case("svdvals", "large", linalg.svdvals, Tensor(60, 70)),
    Case("matrix_rank", "deficient", linalg.matrix_rank, DEFICIENT),
    Case(
        "matrix_rank", "hermitian", partial(linalg.matrix_rank, tol=1.5, hermitian=True), DEFICIENT
    ),
    Case("matrix_rank_tol", "tensor", linalg.matrix_rank, SQUARE, between(0, 2, (2, 3))),
    Case("matrix_rank_atol_rtol", "relative", partial(linalg.matrix_rank, rtol=0.4), SQUARE),
    Case("matrix_rank_atol_rtol", "absolute", partial(linalg.matrix_rank, atol=1.0), SQUARE),
    Case("lstsq", "tall", linalg.lstsq, Tensor((2, 3), 6, 3), Tensor((2, 3), 6, 2)),
    Case("lstsq", "wide", linalg.lstsq, Tensor(3, 6), Tensor(3, 2)),
    Case(
        "lstsq",
        "deficient",
        partial(linalg.lstsq, rcond=1e-4),
        given([[1, 2], [2, 4], [3, 6]], "float32"),
        Tensor(3, 2),
    ),
    *(
        Case(
            "lstsq",
            driver,
            lambda x, y, driver=driver: linalg.lstsq(x, y, driver=driver)[0],
            Tensor((9, 5), 3),
            Tensor((9, 5), 1),
        )
        for driver in ("gels", "gelsd")
    ),
]
