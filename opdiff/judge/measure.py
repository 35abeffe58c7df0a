"""Measure how far one tensor is from another. No tolerance is applied here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from opdiff.judge.scales import HISTOGRAM_EDGES
from opdiff.program.dtypes import is_bfloat16
from opdiff.program.weights import Array

_CHUNK = 2**15
_MEDIAN_SAMPLE = 2**13
_WORST = 8
# Elements this far below a tensor's largest, and below 1, are negligible.
NEGLIGIBLE = 1e-10
FLOAT16_MAX = 65504
# Below this, float16 loses digits, and from 3e-8 down it gives 0.
FLOAT16_MIN = 2**-14

Issue = Literal["shape", "dtype", "nonfinite", "values"]


@dataclass(frozen=True, slots=True)
class Difference:
    """One tensor against Paddle's.

    ``issue`` is a difference that no tolerance excuses. ``cosmetic`` says that it leaves the
    meaning intact: a tie broken otherwise, ``[]`` against ``[1]``, or equal values of another
    type. ``magnitude`` is Paddle's largest value rounded up to a power of two, so that a
    measurement gives away no element. ``reordered`` says that it has the same elements, along an
    axis whose order is not specified.
    """

    dtype: str
    shape: tuple[int, ...]
    got_dtype: str
    got_shape: tuple[int, ...]
    issue: Issue | None = None
    cosmetic: bool = False
    error: float = 0.0
    absolute: float = 0.0
    norm: float = 0.0
    magnitude: float = 0.0
    reordered: bool = False


@dataclass(frozen=True)
class Ruling:
    """The float64 referee's view of one result.

    ``onnx`` and ``paddle`` are each side's error against float64. ``spread`` is Paddle's largest
    such error on slightly moved operands, since one draw of a rounding error can be near zero.
    """

    onnx: float | None
    paddle: float
    spread: float


@dataclass(frozen=True)
class WorstElement:
    index: list[int]
    paddle: str
    onnx: str


def is_float(array: Array) -> bool:
    return array.dtype.kind in "fc" or is_bfloat16(array)


def is_finite(array: Array) -> bool:
    return not is_float(array) or bool(np.isfinite(array).all())


def _flat(array: Array) -> Array:
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype.kind == "c":
        return flat.view(flat.real.dtype)
    return flat.astype(np.float32) if is_float(flat) and flat.dtype.itemsize < 4 else flat


def magnitude(array: Array) -> float:
    """The largest finite magnitude, rounded up to a power of two."""
    flat = _flat(array)
    if not flat.size:
        return 0.0
    largest = max(abs(float(flat.min())), abs(float(flat.max())))
    if not math.isfinite(largest) or np.isnan(flat.max()):
        largest = float(np.abs(flat[np.isfinite(flat)]).max(initial=0))
    return 2.0 ** min(math.frexp(largest)[1], 1023) if largest else 0.0


def is_blank(array: Array) -> bool:
    """Whether a float tensor holds nothing but zeros, NaN and infinities."""
    if not is_float(array):
        return False
    flat = _flat(array)
    return not any(np.any(np.isfinite(part) & (part != 0)) for part in (flat[:256], flat))


def overflows_float16(array: Array) -> bool:
    flat = _flat(array)
    return is_float(array) and bool(np.any(np.isfinite(flat) & (np.abs(flat) > FLOAT16_MAX)))


def typical(array: Array) -> float:
    """The median non-zero magnitude, from an even sample of a large tensor; 1 if there is none."""
    flat = _flat(array)
    stride = flat.size // _MEDIAN_SAMPLE + 1
    while math.gcd(stride, flat.size or 1) != 1:
        stride += 1
    for part in (flat[::stride], flat):
        sizes = np.abs(part[(part != 0) & np.isfinite(part)].astype(np.float64))
        if sizes.size:
            # Runtimes may flush denormals to zero, which is no fault.
            floor = 6e-5 if array.dtype == np.float16 else 1e-31
            return max(float(np.partition(sizes, sizes.size // 2)[sizes.size // 2]), floor)
    return 1.0


def _errors(expected: Array, got: Array, floored: bool = False) -> Iterator[tuple[Array, Array]]:
    """Chunks of (absolute, relative) error. Unequal NaNs and infinities give NaN."""
    scale, flat, other = typical(expected), _flat(expected), _flat(got)
    if floored:
        scale = max(scale, NEGLIGIBLE * min(magnitude(expected), 1))
    wide = np.float32 if flat.dtype == other.dtype == np.float32 and scale < 1e30 else np.float64
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _CHUNK):
            a: Array = flat[start : start + _CHUNK].astype(wide, copy=False)
            b: Array = other[start : start + _CHUNK].astype(wide, copy=False)
            absolute = np.abs(a - b)
            relative = absolute / (np.abs(a) + wide(scale))
            if not math.isfinite(relative.max()):
                special = ~(np.isfinite(a) & np.isfinite(b))
                same = (a == b) | (np.isnan(a) & np.isnan(b))
                fill = np.where(same, 0, np.nan)
                limit = np.finfo(np.float32).max
                absolute = np.where(special, fill, np.fmin(absolute, limit))
                relative = np.where(special, fill, np.fmin(relative, limit))
            yield absolute, relative


def measure(
    expected: Array, got: Array, *, like: Array | None = None, floored: bool = False
) -> Difference:
    """Compare got with expected. A float's error is ``|got - x| / (|x| + median |x|)``.

    ``like`` is the operand that integer results may index, so that a tie can be recognised.
    With ``floored``, the median counts as no less than what is negligible.
    """
    kinds = expected.dtype.name, expected.shape, got.dtype.name, got.shape
    if expected.shape != got.shape:
        single = {expected.shape, got.shape} == {(), (1,)}
        inner = measure(expected.reshape(1), got.reshape(1)) if single else None
        cosmetic = inner is not None and inner.issue is None
        return Difference(*kinds, "shape", cosmetic, inner.error if inner else 0.0)
    if (expected.dtype.kind == "c") != (got.dtype.kind == "c"):
        return Difference(*kinds, "dtype")
    issue: Issue | None = None
    error = largest = squares = 0.0
    for absolute, relative in _errors(expected, got, floored):
        worst = float(relative.max())
        if math.isnan(worst):
            issue, absolute = "nonfinite", np.nan_to_num(absolute)
            worst = float(np.nan_to_num(relative).max())
        if worst:
            top = float(absolute.max())
            error, largest = max(error, worst), max(largest, top)
            unit = absolute / top
            squares += float(np.square(unit, out=unit).sum()) * min(top, 1e150) ** 2
    cosmetic = False
    if not is_float(expected) and not np.array_equal(expected, got):
        issue, cosmetic = "values", like is not None and _is_tie(expected, got, like)
    if issue is None and expected.dtype != got.dtype:
        issue, cosmetic = "dtype", True
    size = magnitude(expected) if largest else 0.0
    return Difference(*kinds, issue, cosmetic, error, largest, math.sqrt(squares), size)


def measure_layout(expected: Array, got: Array) -> Difference:
    """Compare shape and dtype only, as befits random values."""
    kinds = expected.dtype.name, expected.shape, got.dtype.name, got.shape
    if expected.shape != got.shape:
        return Difference(*kinds, "shape", {expected.shape, got.shape} == {(), (1,)})
    return Difference(*kinds, None if expected.dtype == got.dtype else "dtype")


def in_any_order(
    found: Difference, expected: Array, got: Array, axis: int, like: Array | None
) -> Difference:
    """What was found, as a cosmetic difference if only the order along this axis differs.

    Indices may also pick others of the equal values in ``like``.
    """
    if not (found.absolute and expected.ndim) or expected.dtype != got.dtype:
        return found
    if np.array_equal(np.sort(expected, axis), np.sort(got, axis), equal_nan=True):
        return replace(found, issue="values", cosmetic=True, reordered=True)
    is_tie = like is not None and _is_tie(expected, got, like, unordered=axis % expected.ndim)
    return replace(found, cosmetic=True) if is_tie else found


def _is_tie(expected: Array, got: Array, operand: Array, unordered: int | None = None) -> bool:
    """Whether both tensors are indices that pick equal values along one axis of the operand."""
    if expected.dtype.kind != "i" or got.dtype.kind != "i" or not operand.size:
        return False
    views = [(operand, axis) for axis in range(operand.ndim)] + [(operand.reshape(-1), 0)]
    for source, axis in views:
        picked = []
        for indices in (expected, got):
            if source.ndim == 1 and indices.size == 1:
                indices = indices.reshape(1)
            elif indices.ndim == source.ndim - 1:
                indices = np.expand_dims(indices, axis)
            others = np.delete(source.shape, axis).tolist()
            aligned = indices.ndim == source.ndim
            if not aligned or np.delete(indices.shape, axis).tolist() != others:
                break
            distinct = np.diff(np.sort(indices, axis), axis=axis).all()
            if indices.min() < 0 or indices.max() >= source.shape[axis] or not distinct:
                break
            values = np.take_along_axis(source, indices, axis)
            picked.append(np.sort(values, axis) if axis == unordered else values)
        if len(picked) == 2 and np.array_equal(picked[0], picked[1]):
            return True
    return False


def details(expected: Array, got: Array) -> tuple[list[int], list[WorstElement]]:
    """A histogram of the errors, and the worst elements. The latter reveal the user's data."""
    is_complex = np.iscomplexobj(expected) or np.iscomplexobj(got)
    if expected.shape != got.shape or not expected.size or is_complex:
        return [], []
    counts = np.zeros(len(HISTOGRAM_EDGES), np.int64)
    worst: list[tuple[float, int]] = []
    for number, (_, relative) in enumerate(_errors(expected, got)):
        errors = np.nan_to_num(relative, nan=np.inf)
        bins = np.searchsorted(HISTOGRAM_EDGES[:-1], errors)
        counts += np.bincount(bins, minlength=len(counts))
        top = np.argsort(-errors, kind="stable")[:_WORST]
        worst = sorted([*worst, *((-float(errors[k]), number * _CHUNK + int(k)) for k in top)])
        del worst[_WORST:]
    elements = []
    for _, at in worst:
        index = [int(k) for k in np.unravel_index(at, expected.shape)]
        elements.append(WorstElement(index, str(expected.flat[at]), str(got.flat[at])))
    return counts.tolist(), [element for element in elements if element.paddle != element.onnx]
