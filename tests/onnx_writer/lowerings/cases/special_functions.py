import numpy as np
import paddle
from cases import Case, Tensor
from cases._inputs import DOUBLES, EDGES, INTS, ROWS, SCALAR, among, between, given

TINY = between(-1e-7, 1e-7, 30)
WIDE = Tensor(200, values=lambda rng, s: rng.choice([-1, 1], s) * 10 ** rng.uniform(-30, 30, s))
UNIT = between(-1, 1, (50, 300))
NEAR_ONE = Tensor(40, values=lambda rng, shape: 1 - 10 ** rng.uniform(-7, -1, shape))
INPUTS = {"edges": EDGES, "tiny": TINY, "0-d": SCALAR, "moderate": between(-30, 30, 300)}
ELEMENTARY = ("log1p", "expm1", "log2", "log10", "asinh", "acosh", "atanh")
HIGHER = ("lgamma", "gammaln", "digamma", "i0", "i0e", "i1", "i1e")

CASES = [
    *(
        Case(op, what, getattr(paddle, op), x)
        for op in ELEMENTARY + HIGHER
        for what, x in INPUTS.items()
    ),
    *(Case(op, "wide", getattr(paddle, op), WIDE) for op in (*ELEMENTARY, "lgamma", "digamma")),
    *(
        Case(
            op,
            "float64",
            getattr(paddle, op),
            between(-9, 40, 300, dtype="float64"),
            tolerance=1e-13,
        )
        for op in ELEMENTARY + HIGHER
    ),
    Case(
        "atanh",
        "float64 within 1",
        paddle.atanh,
        between(-1, 1, 50, dtype="float64"),
        tolerance=1e-13,
    ),
    *(Case(op, "int32", getattr(paddle, op), INTS) for op in ELEMENTARY[:4]),
    Case("expm1", "near overflow", paddle.expm1, between(80, 95, 40)),
    Case("logit", "no eps", paddle.logit, EDGES),
    Case("logit", "eps", lambda x: paddle.logit(x, 0.1), EDGES),
    Case("logit", "near one", lambda x: paddle.logit(x, 1e-6), NEAR_ONE),
    Case("atan2", "floats", paddle.atan2, ROWS, ROWS),
    Case("atan2", "edges", paddle.atan2, EDGES, EDGES),
    Case("atan2", "wide", paddle.atan2, WIDE, WIDE),
    Case("atan2", "float64", paddle.atan2, DOUBLES, DOUBLES, tolerance=1e-13),
    Case("atan2", "int32", paddle.atan2, INTS, INTS),
    Case("erfinv", "within 1", paddle.erfinv, UNIT),
    Case("erfinv", "tiny", paddle.erfinv, TINY),
    Case("erfinv", "near one", paddle.erfinv, NEAR_ONE),
    Case("erfinv", "ends", paddle.erfinv, given([-1, 0, 1, np.nan], "float32")),
    Case("erfinv", "float64", paddle.erfinv, between(-1, 1, 300, dtype="float64"), tolerance=1e-12),
    *(
        Case(
            "polygamma",
            f"order {n}, {what}",
            lambda x, n=n: paddle.polygamma(x, n),
            x,
            tolerance=tolerance,
        )
        for n in (1, 2, 5)
        for what, x, tolerance in (
            ("positive", between(0, 30, (9, 0), 9), 2e-5),
            ("0-d", SCALAR, 2e-5),
            ("float64", between(-9, 9, 99, dtype="float64"), 1e-11),
            ("poles", given([0, -1, -2, 1], "float32"), 2e-5),
        )
    ),
    Case(
        "gammaincc",
        "moderate",
        paddle.gammaincc,
        between(0, 9, (9, 1), 9),
        between(0, 9, (9, 1), 9),
    ),
    Case("gammaincc", "at 0", paddle.gammaincc, between(0, 9, 9), among([0], 9)),
    Case(
        "gammaincc",
        "float64",
        paddle.gammaincc,
        between(0, 3, 99, dtype="float64"),
        between(0, 4, 99, dtype="float64"),
        tolerance=1e-12,
    ),
    Case(
        "gammaincc",
        "large",
        paddle.gammaincc,
        between(9900, 10100, 99, dtype="float64"),
        between(9900, 10100, 99, dtype="float64"),
        tolerance=1e-9,
    ),
]
