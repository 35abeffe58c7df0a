"""Inputs that the tables of the general tensor ops share."""

import numpy as np
from cases import Tensor

NAN, INF = float("nan"), float("inf")


def among(choices, *sizes, dtype="float32"):
    return Tensor(*sizes, dtype=dtype, values=lambda rng, shape: rng.choice(choices, shape))


def between(low, high, *sizes, dtype="float32"):
    """From low up to but not including high."""

    def draw(rng, shape):
        return (rng.uniform if "float" in dtype else rng.integers)(low, high, shape)

    return Tensor(*sizes, dtype=dtype, values=draw)


def given(content, dtype="int64"):
    """These very values, which the program does not know."""
    return Tensor(*np.shape(content), dtype=dtype, values=lambda rng, shape: content)


SCALAR = Tensor()
VECTOR = Tensor((5, 8))
ROWS = Tensor((4, 7), 6)
NO_ROWS = Tensor((0, 3), 6)
NO_COLUMNS = Tensor(3, (0, 4))
BLOCK = Tensor((2, 3), (4, 1), (5, 6))
DOUBLES = Tensor((4, 7), 6, dtype="float64")
FLAGS = Tensor((4, 7), 6, dtype="bool")
INTS = between(-9, 10, (4, 7), 6, dtype="int32")
BYTES = between(0, 256, (4, 7), 6, dtype="uint8")
LONGS = between(-(2**58), 2**58, (4, 7), 6, dtype="int64")
# Equal in their upper 32 bits, which ONNX Runtime's Max, Min and Sign get wrong.
WORDS = between(0, 2**32, (4, 7), 40, dtype="int64")
TIES = among([-1, 0, 2, 3], (4, 7), 12)
GAPS = among([NAN, *range(12)], (9, 14), 6)
EDGES = among([NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -2.5, 3], (20, 30), 20)
