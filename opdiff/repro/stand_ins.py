"""Stand-ins for a user's tensors. They depend on shapes and types only, never on values."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opdiff.program.dtypes import numpy_type
from opdiff.program.weights import Array

Draw = Callable[[np.random.Generator, tuple[int, ...]], Array]

# Faults hide in places: at zero, in ties, in tiny or huge values, in long integers.
_FLOATS: list[Draw] = [
    lambda rng, shape: np.round(2 * rng.standard_normal(shape), 2),
    lambda rng, shape: np.round(rng.uniform(0.1, 2, shape), 2),
    lambda rng, shape: np.maximum(np.round(rng.standard_normal(shape)), 0),
    lambda rng, shape: 1e-6 * rng.uniform(0.1, 1, shape),
    lambda rng, shape: np.round(50 * rng.standard_normal(shape)),
    lambda rng, shape: np.round(1e5 * rng.standard_normal(shape)),
    lambda rng, shape: np.round(rng.standard_normal(shape)) / 2,
]
_INTEGERS: list[Draw] = [
    lambda rng, shape: rng.integers(0, 2, shape),
    lambda rng, shape: rng.integers(1, 9, shape),
    lambda rng, shape: rng.integers(-9, 9, shape),
    lambda rng, shape: rng.integers(2**24, 2**26, shape),
]
STYLES = len(_FLOATS)


def draw(style: int, dtype: str, shape: tuple[int, ...], number: int) -> Array:
    rng, kind = np.random.default_rng([style, number]), numpy_type(dtype).kind
    if kind == "b":
        # A loop's condition must hold for its body to run.
        return np.asarray(rng.random(shape) < (0.5 if style % 2 or np.prod(shape) > 1 else 1))
    draws = _INTEGERS if kind in "iu" else _FLOATS
    with np.errstate(all="ignore"):
        return np.asarray(draws[style % len(draws)](rng, shape)).astype(dtype)


def shrinkings(shapes: Sequence[tuple[int, ...]]) -> Iterator[dict[int, int]]:
    """Ways to shrink, boldest first. Axes of one size are taken to belong together."""
    for size in sorted({size for shape in shapes for size in shape if size > 1}, reverse=True):
        for smaller in dict.fromkeys((1, 2, 4, 8, size // 4, size // 2)):
            if 0 < smaller < size:
                yield {size: smaller}
