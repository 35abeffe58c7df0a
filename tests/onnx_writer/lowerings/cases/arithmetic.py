import paddle
from cases import Case, newer
from cases._inputs import (
    BYTES,
    DOUBLES,
    EDGES,
    FLAGS,
    INTS,
    LONGS,
    NO_ROWS,
    ROWS,
    SCALAR,
    WORDS,
    among,
    between,
    given,
)
from paddle import _C_ops

DIVISORS = among([-7, -2, -1, 1, 3, 5], 6, dtype="int32")
LONG_DIVISORS = among([-7, 2**33 + 1, 3], 6, dtype="int64")
TENTHS = among([0.1, -0.1, 0.3, 1, -2, 7], (20, 30), 6)
DIVISIONS = {
    "floats": (ROWS, ROWS),
    "whole quotients": (TENTHS, TENTHS),
    "edges": (EDGES, EDGES),
    "0-d": (SCALAR, SCALAR),
    "int32": (INTS, DIVISORS),
    "int64": (LONGS, LONG_DIVISORS),
}
PAIRS = {
    "broadcast": (NO_ROWS, SCALAR),
    "edges": (EDGES, EDGES),
    "int32": (INTS, INTS),
    "int64": (WORDS, WORDS),
}

CASES = [
    Case("scale", "bias after", lambda x: paddle.scale(x, 0.3, 1.5), ROWS),
    Case("scale", "bias before", lambda x: paddle.scale(x, 0.3, 1.5, False), DOUBLES),
    Case("scale", "0-d", lambda x: x + 1, given(3)),
    Case("scale", "0-d by a tensor", paddle.scale, SCALAR, given([2.5], "float32")),
    Case("scale", "int64", lambda x: paddle.scale(x, 31.0, 7.0), LONGS),
    Case("scale", "int64 bias", lambda x: x + (2**40 + 1), LONGS),
    Case("scale", "fractions on int32", lambda x: paddle.scale(x, 2.5, -1.7, False), INTS),
    Case("scale", "uint8", lambda x: paddle.scale(x, 3, 1), BYTES),
    Case("increment", "float", lambda x: _C_ops.increment(x, 0.5), given([2], "float32")),
    Case("increment", "int64", lambda x: _C_ops.increment(x, 1.0), given(2**40)),
    Case("clip", "edges", lambda x: paddle.clip(x, -1, 0.7), EDGES),
    Case("clip", "floor only", lambda x: paddle.clip(x, min=0.1), EDGES),
    Case("clip", "float64", lambda x: paddle.clip(x, max=0.1), DOUBLES),
    Case(
        "clip", "tensor", lambda x, top: paddle.clip(x, -1.0, top), SCALAR, given([0.1], "float32")
    ),
    Case("clip", "int32", lambda x: paddle.clip(x, min=-3), INTS),
    Case("clip", "int64", lambda x: paddle.clip(x, 5, 2**30), WORDS),
    Case("clip", "int64 floor only", lambda x: paddle.clip(x, min=0), LONGS),
    *(
        Case("pow", f"edges to {y}", lambda x, y=y: paddle.pow(x, y), EDGES)
        for y in (0, 2, -2, 0.5, 1.7)
    ),
    Case("pow", "float64", lambda x: paddle.pow(x, 3), DOUBLES),
    Case("pow", "0-d", lambda x: paddle.pow(x, 3), SCALAR),
    Case("pow", "int64", lambda x: paddle.pow(x, 5), between(-6000, 6000, 9, dtype="int64")),
    Case("pow", "fraction on int32", lambda x: paddle.pow(x, 2.5), INTS),
    Case("elementwise_pow", "edges", paddle.pow, EDGES, EDGES),
    Case("elementwise_pow", "int32", paddle.pow, INTS, DIVISORS),
    Case("elementwise_pow", "int64", paddle.pow, given([3, 0, -1, 7]), given([39, -1, -3, 2])),
    *(
        Case(op, what, newer(f"_C_ops.{op}"), *inputs)
        for op in ("floor_divide", "remainder", "trunc_divide", "divide")
        for what, inputs in DIVISIONS.items()
    ),
    Case("floor_divide", "uint8", paddle.floor_divide, BYTES, given(7, "uint8")),
    *(
        Case(op, what, getattr(paddle, op), *inputs)
        for op in ("maximum", "minimum", "fmax", "fmin", "heaviside", "copysign")
        for what, inputs in PAIRS.items()
    ),
    *(
        Case(op, what, getattr(paddle, op), x)
        for op in ("round", "trunc", "sign")
        for what, x in {"edges": EDGES, "float64": DOUBLES, "0-d": SCALAR, "int64": WORDS}.items()
    ),
    Case("round", "decimals", lambda x: paddle.round(x, 2), ROWS),
    Case("round", "tens", lambda x: paddle.round(x, -1), between(-99, 99, 20)),
    Case("lerp", "number", lambda x, y: paddle.lerp(x, y, 0.3), ROWS, ROWS),
    Case("lerp", "broadcast", paddle.lerp, SCALAR, ROWS, ROWS),
    Case("add_n", "three", lambda *xs: paddle.add_n(list(xs)), ROWS, ROWS, ROWS),
    Case("add_n", "int64", lambda *xs: paddle.add_n(list(xs)), LONGS, LONGS),
    Case("add_n", "one", lambda x: paddle.add_n([x]), SCALAR),
    Case("cast", "to bool", lambda x: x.astype("bool"), EDGES),
    Case("cast", "to int32", lambda x: x.astype("int32"), ROWS),
    Case("cast", "narrowing", lambda x: x.astype("int32"), LONGS),
    Case("cast", "to float16", lambda x: x.astype("float16"), ROWS),
    Case("cast", "to uint8", lambda x: x.astype("uint8"), INTS),
    Case("cast", "from bool", lambda x: x.astype("float64"), FLAGS),
    *(
        Case(op, x.dtype, getattr(paddle, op), x, x)
        for op in ("add", "subtract", "multiply")
        for x in (EDGES, LONGS, FLAGS)
        if (op, x) != ("subtract", FLAGS)
    ),
    Case("remainder", "no rows", paddle.remainder, NO_ROWS, SCALAR),
]
