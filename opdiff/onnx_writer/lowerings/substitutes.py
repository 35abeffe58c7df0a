"""Other nodes for simple ops, which the builder writes where a target lacks the op."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

# Each takes the builder, and then the op's inputs.
SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "Abs": lambda b, x: b.Where(x > 0, x, 0 - x),
    "Ceil": lambda b, x: -b.Floor(-x),
    "IsInf": lambda b, x: b.Equal(b.Abs(x), math.inf),
    "IsNaN": lambda b, x: ~b.Equal(x, x),
    "Neg": lambda b, x: x * -1,
    "Not": lambda b, x: b.Equal(x.to("int32"), 0),
    "Or": lambda b, x, y: ~(~x & b.Not(y)),
    "Reciprocal": lambda b, x: 1 / x,
    "Sign": lambda b, x: b.Where(x > 0, 1, b.Where(x < 0, -1, x)),
    "Sum": lambda b, *terms: functools.reduce(operator.add, terms),
    "Xor": lambda b, x, y: ~b.Equal(x, y),
}
