from functools import partial

import numpy as np
from cases import Case, Tensor, newer
from cases._inputs import given
from paddle import linalg


def pivoted(rng, shape):
    """Well conditioned, but with a 0 where elimination starts."""
    matrix = rng.uniform(-0.3, 0.3, shape) + 2 * np.eye(shape[-1])[::-1]
    matrix[..., 0, 0] *= shape[-1] == 1
    return matrix


def dominant(rng, shape):
    """Either triangle makes a positive definite matrix."""
    return rng.uniform(-0.3, 0.3, shape) + 2 * np.eye(shape[-1])


SQUARES = {
    "batch": Tensor((2, 0), 3, 3, values=pivoted),
    "dynamic size": Tensor((1, 6), (1, 6), values=pivoted),
    "float64": Tensor(2, 1, 4, 4, dtype="float64", values=pivoted),
}
BATCH = Tensor((2, 3), 4, 4, values=pivoted)
DOMINANT = Tensor(2, (4, 1), (4, 1), values=dominant)
SINGULAR = given([[[1, 2], [2, 4]], [[0, 0], [0, 1]]], "float32")

CASES = [
    *(
        Case(op, what, call, x, tolerance=1e-13 if what == "float64" else 2e-5)
        for op, call in {
            "inverse": linalg.inv,
            "det": linalg.det,
            "slogdet": linalg.slogdet,
        }.items()
        for what, x in SQUARES.items()
    ),
    Case("det", "singular", linalg.det, SINGULAR),
    Case("slogdet", "singular", linalg.slogdet, SINGULAR),
    Case("solve", "matrices", linalg.solve, BATCH, Tensor((2, 3), 4, 2)),
    Case("solve", "vector", linalg.solve, BATCH, Tensor(4)),
    Case("solve", "broadcast", linalg.solve, Tensor(4, 4, values=pivoted), Tensor((2, 3), 4, 2)),
    *(
        Case("matrix_power", f"n {n}", partial(linalg.matrix_power, n=n), SQUARES["float64"])
        for n in (0, 1, 6, -3)
    ),
    Case("cholesky", "lower", linalg.cholesky, DOMINANT),
    Case("cholesky", "upper", partial(linalg.cholesky, upper=True), DOMINANT),
    *(
        Case(
            "triangular_solve",
            str(options),
            partial(linalg.triangular_solve, **options),
            DOMINANT,
            Tensor((4, 1), 3),
        )
        for options in (
            {},
            {"upper": False},
            {"transpose": True},
            {"upper": False, "transpose": True, "unitriangular": True},
        )
    ),
    *(
        Case(
            "cholesky_solve",
            f"upper {upper}",
            partial(linalg.cholesky_solve, upper=upper),
            Tensor(2, (4, 1), 3),
            DOMINANT,
        )
        for upper in (False, True)
    ),
    Case("slogdet_v2", "batch", newer("compat.slogdet"), BATCH),
    Case("solve", "vectors or a matrix", linalg.solve, BATCH, Tensor((2, 4), 4)),
]
