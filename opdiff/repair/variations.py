"""Other values and other sizes of a sample, on which a file must be right too."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace

import numpy as np

from opdiff.judge.measure import is_blank
from opdiff.program.inputs import Sample, Signature, Values, Variant
from opdiff.program.relations import VALUE, Axis, Relations, Sizes, with_values
from opdiff.program.weights import Array

# Networks that halve an image several times take multiples of this.
_STRIDE = 32
# A very small side of an image, and a very small length of anything else.
_SMALL_SIDE, _SMALL_LENGTH = 11, 3
# Rows of this many positive numbers may be sizes, scales or boxes.
_FEW_COLUMNS = 4


def _signed(sign: int, array: Array) -> Array:
    """Floats that are all positive may be scales or sizes, and stay so."""
    if array.dtype.kind == "b":
        return np.full_like(array, sign > 0)
    has_both = array.dtype.kind == "f" and (array < 0).any() and not _holds_boxes(array)
    return np.abs(array) * sign if has_both else array


def _times(factor: float, array: Array) -> Array:
    with np.errstate(over="ignore"):
        return array if _is_discrete(array) else array * np.float32(factor)


# An export may have dropped a threshold, or be wrong where nothing is true.
_EXTREMES: dict[Values, Callable[[Array], Array]] = {
    Values.LARGE: functools.partial(_times, 8),
    Values.NEGATIVE: functools.partial(_signed, -1),
    Values.POSITIVE: functools.partial(_signed, 1),
    Values.SMALL: functools.partial(_times, 1 / 256),
}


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


def odd(sizes: Sizes) -> Sizes:
    """Smaller and odd. One less than a multiple of the stride, which most networks still take."""
    return {(name, axis): (_half(n) - 1) | 1 if axis else 1 for (name, axis), n in sizes.items()}


def very_small(sample: Sample, sizes: Sizes) -> list[Sizes]:
    """Plans to try until Paddle takes one. A batch of plain rows has two, so that one can be 0."""
    rank = max((array.ndim for array in sample.arrays.values()), default=0)
    batch, least = 2 if rank <= 2 else 1, _SMALL_SIDE if rank > 3 else _SMALL_LENGTH
    return _plans(
        sizes,
        lambda axis, size: min(size, least) if axis else batch,
        lambda axis, size: min(size, _STRIDE) if axis else batch,
        lambda axis, size: size,
    )


def _emptied(sample: Sample, sizes: Sizes, names: Container[str], axis: int, old: int) -> Sizes:
    """Other axes that span the cache and another input, as a mask's does, lose the cache's part."""
    rest = {n for name, a in sample.arrays.items() if name not in names for n in a.shape[1:]}
    spans = {at: n - old for at, n in sizes.items() if at[0] not in names and n - old in rest}
    return sizes | spans | {at: 0 for at in sizes if at[0] in names and at[1] == axis}


def empty_caches(sample: Sample, sizes: Sizes, content: Container[str]) -> list[list[Sizes]]:
    """For each group of inputs that may be caches, plans that empty it, as a first chunk does.

    Inputs of one shape form a group. The ``content`` inputs and the batch are never emptied.
    """
    arrays, groups = sample.arrays, defaultdict[tuple[int, ...], list[str]](list)
    for name in (name for name in arrays if name not in content and arrays[name].size):
        groups[arrays[name].shape].append(name)
    found = []
    for shape, alike in sorted(groups.items(), key=lambda group: -len(group[0])):
        for names in [alike] if len(alike) < len(arrays) else [[name] for name in alike]:
            batches = {array.shape[:1] for name, array in arrays.items() if name not in names}
            dynamic = [axis for name, axis in sizes if name == names[0]]
            axes = [k for k in reversed(dynamic) if k or shape[:1] not in batches]
            plans = [_emptied(sample, sizes, names, k, shape[k]) for k in axes[:2]]
            if len(dynamic) == len(shape) > 2:
                plans.insert(0, sizes | {at: 0 for at in sizes if at[0] in names})
            found += [plans] if plans and batches else []
    return found


def one_step(sizes: Sizes, content: Container[str]) -> Sizes:
    """One new token after the caches as they are, which is how a decoder mostly runs."""
    return sizes | {(name, axis): 1 for name, axis in sizes if axis and name in content}


def further(sizes: Sizes) -> list[tuple[Sizes, Values]]:
    """More sizes, and extreme values, the most telling first."""

    def more(number: int) -> tuple[Sizes, Values]:
        return {at: size + number for at, size in sizes.items()}, Values.MOVED

    def all_at(size: int) -> tuple[Sizes, Values]:
        return dict.fromkeys(sizes, size), Values.MOVED

    large, *extreme = ((sizes, name) for name in _EXTREMES)
    return [large, more(1), all_at(1), *extreme, more(2), all_at(2), more(7), all_at(3), all_at(4)]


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


def _is_discrete(array: Array) -> bool:
    return array.dtype.kind in "biu" or bool(array.any() and np.isin(array, (0, 1)).all())


def _holds_boxes(array: Array) -> bool:
    """Their corners must stay in order, or Paddle's `roi_align` may never end."""
    is_table = array.dtype.kind == "f" and array.ndim > 1 and array.shape[-1] == 4
    return is_table and bool(array.any() and (array[..., 2:] > array[..., :2]).all())


def _changed(array: Array, rng: np.random.Generator) -> Array:
    """Integers and masks are only moved about, which keeps them valid."""
    if _holds_boxes(array):
        return np.flip(array, -2) * rng.uniform(0.8, 1, (*array.shape[:-1], 1)).astype(np.float32)
    moved = np.flip(array, -1) if array.ndim else array
    if _is_discrete(array):
        return moved
    if is_blank(array):
        return rng.standard_normal(array.shape)
    # Repeated slices must not stay equal, or they would make ties.
    return np.asarray(moved * rng.uniform(0.8, 1, array.shape).astype(np.float32))


def _within(array: Array, shrunk: Mapping[int, int]) -> Array:
    """Lengths and indices that fitted an axis must fit it when it is smaller."""
    for old, new in shrunk.items() if array.dtype.kind == "i" and array.size else ():
        if -old <= array.min() and array.max() <= old:
            array = np.clip(array, -new, new - (array.max() < old)).astype(array.dtype)
    return array


def _counts_rows(array: Array, rows: Container[int]) -> bool:
    """Whether it may say how many of another input's rows belong to each image."""
    is_vector = array.dtype.kind == "i" and array.ndim == 1
    return is_vector and array.min(initial=0) >= 0 and int(array.sum()) in rows


def has_too_few_rows(sample: Sample, first: Sample) -> bool:
    """Whether an input that counted rows in the first sample now has fewer rows than images."""
    rows = {len(array) for array in first.arrays.values() if array.ndim > 1}
    counts = (sample.arrays[k] for k, array in first.arrays.items() if _counts_rows(array, rows))
    return any(0 < array.sum() < array.size for array in counts)


def _shared_out(counts: Array, total: int) -> Array:
    """Counts in about the same proportions, with this total."""
    counts = counts if counts.any() else np.ones_like(counts)
    bounds = np.rint(np.cumsum(counts) * total / max(counts.sum(), 1))
    return np.asarray(np.diff(bounds, prepend=0), counts.dtype)


def _padded(array: Array, fixed_width: bool) -> Array:
    """The last third of the rows becomes 0, or of each row where it holds ids or a mask."""
    is_mask = bool(np.isin(array, (0, 1)).all())
    if not array.ndim or (array.ndim == 1 and array.dtype.kind in "iu" and not is_mask):
        return array
    if fixed_width and array.shape[-1] <= _FEW_COLUMNS and array.ndim < 3 and (array > 0).all():
        return array
    by_rows = array.ndim > 1 and array.shape[-2] > 1 and not _is_discrete(array)
    padded = array.copy()
    lines = np.moveaxis(padded, -2 if by_rows else -1, 0)
    lines[max(1, len(lines) - math.ceil(len(lines) / 3)) :] = 0
    return padded


def variation(sample: Sample, sizes: Sizes, values: Values = Values.MOVED) -> Sample:
    """The sample at these sizes, with its values moved, jittered and perhaps made extreme."""
    rng, arrays = np.random.default_rng([1, *sizes.values()]), {}
    moves = {(sample.arrays[name].shape[axis], size) for (name, axis), size in sizes.items()}
    shrunk = {old: new for old, new in sorted(moves) if 0 < new < old}
    rows = {len(a): sizes.get((name, 0), len(a)) for name, a in sample.arrays.items() if a.ndim > 1}
    for name, array in sample.arrays.items():
        shape = tuple(sizes.get((name, axis), size) for axis, size in enumerate(array.shape))
        changed = _changed(_resized(array, shape), rng)
        if _counts_rows(array, rows):
            changed = _shared_out(changed, rows[int(array.sum())])
        else:
            changed = _within(changed, shrunk)
        if values == Values.PADDED:
            changed = _padded(changed, (name, array.ndim - 1) not in sizes)
        changed = _EXTREMES[values](changed) if values in _EXTREMES else changed
        with np.errstate(over="ignore"):
            arrays[name] = np.array(changed, array.dtype, order="C")
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
    flags = values != Values.MOVED and any(array.dtype.kind == "b" for array in arrays.values())
    doubtful = any(new < old for old, new in moves) or len(moves) > len(dict(moves)) or flags
    return Sample(
        f"{values.value} at {shapes}", arrays, optional=True, extreme=values != Values.MOVED,
        doubtful=doubtful,
        variant=Variant(values, tuple(a.shape for a in arrays.values())),
    )  # fmt: skip


def fitting(sample: Sample, sizes: Sizes, values: Values, relations: Relations) -> Sample:
    """A variation whose sizes and offsets keep the relations between the sample's inputs."""
    fitted = relations.moved(sample.arrays, sizes)
    made = variation(sample, {at: n for at, n in fitted.items() if at[1] != VALUE}, values)
    arrays = with_values(made.arrays, fitted)
    changed = [name for name in arrays if (name, VALUE) in fitted]
    changed = [name for name in changed if arrays[name] != made.arrays[name]]
    variant = Variant(values, tuple(a.shape for a in arrays.values()), ", ".join(changed))
    return replace(made, arrays=arrays, variant=variant)


def recounted(sample: Sample) -> Iterator[Sample]:
    """The sample with each lone integer or flag changed, which moving about cannot do."""
    rows = {len(array) for array in sample.arrays.values() if array.ndim > 1}
    for name, array in sample.arrays.items():
        if array.dtype.kind in "biu" and array.size == 1 and not _counts_rows(array, rows):
            other = (
                ~array if array.dtype.kind == "b" else array - 1 if array.item() > 1 else array + 1
            )
            arrays = sample.arrays | {name: np.asarray(other, array.dtype)}
            source, variant = f"{name} set to {other.item()}", Variant(Values.RECOUNTED, (), name)
            yield Sample(source, arrays, optional=True, doubtful=True, variant=variant)


def doubled(sample: Sample, sizes: Sizes) -> Iterator[Sample]:
    """The sample twice in one batch, which ties whatever is sorted across the batch."""
    if batched := {name for name, axis in sizes if axis == 0}:
        twice = {name: np.concatenate([sample.arrays[name]] * 2) for name in sorted(batched)}
        yield Sample(
            Values.DOUBLED.value, sample.arrays | twice, optional=True,
            doubtful=len(twice) < len(sample.arrays), variant=Variant(Values.DOUBLED),
        )  # fmt: skip
