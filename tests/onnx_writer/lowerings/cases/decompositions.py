from functools import partial

from cases import Case, Tensor
from cases._inputs import given
from paddle import linalg

MATRICES = {
    "batch": Tensor((2, 3), 4, 4),
    "tall or wide": Tensor((6, 3), (3, 5)),
    "float64": Tensor(2, 1, (9, 1), (9, 1), dtype="float64"),
}
CALLS = [
    ("lu", "", partial(linalg.lu, get_infos=True)),
    ("lu_unpack", "", lambda x: linalg.lu_unpack(*linalg.lu(x))),
    *(("qr", f", {mode}", partial(linalg.qr, mode=mode)) for mode in ("reduced", "complete", "r")),
]

CASES = [
    *(
        Case(op, what + how, call, x, tolerance=1e-12 if what == "float64" else 2e-5)
        for op, how, call in CALLS
        for what, x in MATRICES.items()
    ),
    Case("lu", "singular", partial(linalg.lu, get_infos=True), given([[0, 1], [0, 2]], "float32")),
    Case("qr", "triangular", linalg.qr, given([[1, 2], [0, 3], [0, 0]], "float32")),
    *(
        Case(
            "lu_solve",
            trans,
            lambda x, y, trans=trans: linalg.lu_solve(y, *linalg.lu(x), trans),
            Tensor(2, 4, 4),
            Tensor(2, 4, 3),
            tolerance=1e-4,
        )
        for trans in "NT"
    ),
]
