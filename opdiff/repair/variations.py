"""Other values and other sizes of a sample, on which a file must be right too."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from opdiff.judge.measure import is_blank
from opdiff.program.inputs import Sample, Signature
from opdiff.program.weights import Array

# An input's name and one of its axes, and the sizes that a plan gives to some of those.
Axis = tuple[str, int]
Sizes = dict[Axis, int]
# Networks that halve an image several times take multiples of this.
_STRIDE = 32


def dynamic_sizes(sample: Sample, signature: Signature) -> Sizes:
    return {
        (name, axis): sample.arrays[name].shape[axis]
        for name, declared in signature.items()
        for axis, size in enumerate(declared.shape)
        if size < 0
    }


def _step(size: int) -> int:
    return _STRIDE if size >= 2 * _STRIDE else 3


def _half(size: int) -> int:
    return size // (2 * _STRIDE) * _STRIDE or max(1, size - 1 - size // 3)


def _plans(sizes: Sizes, *rules: Callable[[int, int], int]) -> list[Sizes]:
    """Each rule gives a new size from an axis's position and its size."""
    return [{at: rule(at[1], size) for at, size in sizes.items()} for rule in rules]


def larger(sizes: Sizes) -> list[Sizes]:
    """Plans to try until Paddle takes one. Only the first tells equal axes apart."""
    last = max((axis for _, axis in sizes), default=0)
    return _plans(
        sizes,
        lambda axis, size: size + (_step(size) * (1 + (last - axis) % 2) if axis else 1),
        lambda axis, size: size + (_step(size) if axis else 1),
        lambda axis, size: size + 1,
        lambda axis, size: 2 * size if axis else size + 1,
        lambda axis, size: 2 * size,
    )


def smaller(sizes: Sizes) -> list[Sizes]:
    return _plans(
        sizes,
        lambda axis, size: _half(size) if axis else 1,
        lambda axis, size: _half(size),
        lambda axis, size: size if axis else 1,
        lambda axis, size: size,
    )


def awkward(sizes: Sizes) -> Iterator[list[Sizes]]:
    """Sizes that leave other remainders, and the smallest."""
    for more in (1, 2, 7):
        yield _plans(sizes, lambda axis, size, more=more: size + more)  # type: ignore[misc]
    yield _plans(sizes, lambda axis, size: 1, lambda axis, size: 2)


def apart(sizes: Sizes, stuck: Axis) -> list[Sizes]:
    """Plans for one axis, with those of its size and position, or of its size, or alone."""
    size = sizes[stuck]
    alike = [at for at in sizes if sizes[at] == size]
    groups = ([at for at in alike if at[1] == stuck[1]], alike, [stuck])
    tried = (size + 1, size + _step(size), 2 * size, _half(size))
    return [dict.fromkeys(group, new) for group in groups for new in tried if new != size]


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _changed(array: Array, rng: np.random.Generator, factor: float) -> Array:
    """Integers and masks are only moved about, which keeps them valid."""
    is_mask = array.dtype.kind in "biu" or (array.any() and np.isin(array, (0, 1)).all())
    moved = np.flip(array, -1) if array.ndim else array
    if is_mask:
        return moved
    if is_blank(array):
        return np.asarray(rng.standard_normal(array.shape)).astype(array.dtype)
    # Repeated slices must not stay equal, or they would make ties.
    jitter = rng.uniform(0.8, 1, array.shape).astype(np.float32)
    with np.errstate(over="ignore"):
        return np.asarray(moved * jitter * np.float32(factor)).astype(array.dtype)


def _within(array: Array, shrunk: Mapping[int, int]) -> Array:
    """Lengths and indices that fitted an axis must fit it when it is smaller."""
    for old, new in shrunk.items() if array.dtype.kind == "i" and array.size else ():
        if new <= array.max() <= old:
            array = np.minimum(array, new - (array.max() < old and new > 1)).astype(array.dtype)
    return array


def variation(sample: Sample, sizes: Sizes, seed: int, factor: float = 1) -> Sample:
    """The sample at these sizes, with its values moved, jittered and multiplied by factor."""
    rng, arrays = np.random.default_rng(seed), {}
    before = {at: sample.arrays[at[0]].shape[at[1]] for at in sizes}
    shrunk = {before[at]: size for at, size in sizes.items() if size < before[at]}
    for name, array in sample.arrays.items():
        shape = tuple(sizes.get((name, axis), size) for axis, size in enumerate(array.shape))
        changed = _within(_changed(_resized(array, shape), rng, factor), shrunk)
        arrays[name] = np.array(changed, order="C")
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
    values = "other values" if factor == 1 else f"values times {factor:g}"
    return Sample(f"{values} at {shapes}", arrays, optional=True)
