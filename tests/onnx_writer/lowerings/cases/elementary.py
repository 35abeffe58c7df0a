import paddle
from cases import Case, Tensor, newer
from cases._inputs import DOUBLES, EDGES, INF, INTS, NAN, NO_ROWS, ROWS, SCALAR, among, between

TRANSCENDENTAL = (
    "exp",
    "log",
    "sqrt",
    "rsqrt",
    "reciprocal",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
)
WHOLE = ("square", "abs", "floor", "ceil", "rint")
INPUTS = {"edges": EDGES, "0-d": SCALAR, "no rows": NO_ROWS}
PRECISE = {
    "float64": between(-9, 9, 300, dtype="float64"),
    "float64 within 1": between(-1, 1, 300, dtype="float64"),
    "tiny float64": between(-1e-9, 1e-9, 30, dtype="float64"),
    "float64 edges": among([NAN, INF, -INF, 0, 1, -1, 300, -300], 60, dtype="float64"),
}

CASES = [
    *(
        Case(op, what, newer(f"_C_ops.{op}"), x)
        for op in (*TRANSCENDENTAL, *WHOLE, "erf", "conj", "angle")
        for what, x in INPUTS.items()
        # Paddle's vectorised root of infinity is NaN.
        if (op, what) != ("sqrt", "edges")
    ),
    *(
        Case(op, what, newer(f"_C_ops.{op}"), x, tolerance=1e-13)
        for op in (*TRANSCENDENTAL, "erf")
        for what, x in PRECISE.items()
    ),
    *(Case(op, "int32", getattr(paddle, op), INTS) for op in TRANSCENDENTAL),
    *(
        Case(op, "int64", newer(f"_C_ops.{op}"), between(-(2**31), 2**31, 30, dtype="int64"))
        for op in WHOLE
    ),
    Case("nextafter", "broadcast", paddle.nextafter, ROWS, Tensor(6), tolerance=0),
    Case("nextafter", "edges", paddle.nextafter, EDGES, EDGES, tolerance=0),
    Case(
        "nextafter",
        "tiny",
        paddle.nextafter,
        among([2.0**-k for k in range(100, 150)], 400),
        Tensor(400),
        tolerance=0,
    ),
    Case("nextafter", "float64", paddle.nextafter, DOUBLES, DOUBLES, tolerance=0),
]
