"""The inputs on which a file is judged. They share no code with opdiff's synthetic cases."""

import math

import numpy as np
from programs import is_free, without_zero

COUNT = 20
MOST_ELEMENTS = 20_000


def padded(rng, shape):
    """Like a batch of sequences, each followed by zeros."""
    lengths = rng.integers(0, shape[-1] + 1, (*shape[:-1], 1))
    return rng.standard_normal(shape) * (np.arange(shape[-1]) < lengths)


FLOATS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "wide": lambda rng, shape: rng.standard_normal(shape) * rng.uniform(3, 40),
    "narrow": lambda rng, shape: rng.standard_normal(shape) * 10 ** rng.uniform(-4, -1),
    "probabilities": lambda rng, shape: rng.random(shape),
    "pixels": lambda rng, shape: rng.integers(0, 256, shape),
    "negative": lambda rng, shape: -rng.exponential(3, shape),
    "halves": lambda rng, shape: rng.integers(-7, 8, shape) / 2,
    "padded": lambda rng, shape: padded(rng, shape or (1,)).reshape(shape),
    "masked": lambda rng, shape: np.where(rng.random(shape) < 0.3, -3e4, rng.random(shape)),
    "zeros": lambda rng, shape: np.zeros(shape),
}
INTEGERS = [(0, 10), (-20, 20), (0, 2), (0, 1000), (0, 10**5), (0, 10**9), (-(10**12), 10**12)]


def draw_values(rng, source, shape, style):
    dtype = source.tensor.dtype
    if not is_free(source.tensor):
        return source.ordinary(rng, shape)
    if dtype == "bool":
        return np.array(rng.random(shape) < rng.choice([0, 0.1, 0.5, 0.9, 1]))
    if "float" in dtype:
        return np.array(FLOATS[style](rng, shape), dtype)
    (low, high), limits = INTEGERS[rng.integers(len(INTEGERS))], np.iinfo(dtype)
    return np.array(rng.integers(max(low, limits.min), min(high, limits.max), shape), dtype)


def draw_sizes(rng, inputs):
    """A size for each dynamic axis. One is empty only if the table has it so for that input."""
    axes = sorted({n for source in inputs for n in source.sizes if isinstance(n, tuple)})
    sizes, kind = {axis: axis[1] for axis in axes}, rng.random()
    if kind < 0.15 or not axes:
        return sizes
    sizes = {axis: int(rng.integers(1, max(axis) + 6)) for axis in axes}
    chosen = axes[rng.integers(len(axes))]
    tabled = (n for source in inputs for n in source.tensor.sizes if isinstance(n, tuple))
    if kind < 0.3 and chosen in [without_zero(axis) for axis in tabled if 0 in axis]:
        return sizes | {chosen: 0}
    if kind < 0.45:
        return sizes | {chosen: 1}
    large = sizes | {chosen: int(rng.integers(17, 300))}
    elements = max(math.prod(large.get(n, n) for n in source.sizes) for source in inputs)
    return large if kind > 0.8 and elements <= MOST_ELEMENTS else sizes


def counted_axis(program, name):
    """The dynamic axis whose rows this input shares out among images, if it does."""
    source, totals = program.inputs[name], tuple(array.sum() for array in program.arrays[name])
    axes = (size for other in program.inputs.values() for size in other.sizes)
    is_table = not is_free(source.tensor) and "int" in source.tensor.dtype
    is_counts = is_table and len(source.sizes) == 1
    return next((axis for axis in axes if is_counts and totals == axis), None)


def later_input(program, seed, number):
    """Its description, and an array for each input. The table may draw only its own sizes."""
    rng, style = np.random.default_rng([seed, number, 20]), list(FLOATS)[number % len(FLOATS)]
    sizes, arrays = draw_sizes(rng, program.inputs.values()), {}
    sizes = {axis: max(size, program.least.get(axis, 0)) for axis, size in sizes.items()}
    for name, source in program.inputs.items():
        shape = tuple(sizes.get(size, size) for size in source.sizes)
        if axis := counted_axis(program, name):
            # Paddle does not check that counts add up, and then reads outside its operands.
            counts = rng.multinomial(sizes[axis], np.full(shape, 1 / shape[0]))
            arrays[name] = counts.astype(source.tensor.dtype)
        else:
            own = style if rng.random() < 0.8 else "normal"
            arrays[name] = draw_values(rng, source, shape, own)
    return f"{style} {[list(array.shape) for array in arrays.values()]}", arrays
