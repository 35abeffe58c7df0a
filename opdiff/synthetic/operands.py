"""Draw the operands of a case. They follow from the signature alone, with fixed seeds."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opdiff.program.dtypes import numpy_type
from opdiff.program.weights import Array
from opdiff.synthetic.plan import HUGE, Case, Floats, Integers
from opdiff.synthetic.signature import OperandForm, OpSignature, Term

# Weights and integers are repeated with this period. It is prime, so rows still differ. Other
# floats are not, since a sort or an NMS would meet equal values in a case that does not say so.
_PERIOD = 1009
# Integer operands up to this size are described by their values.
_SHOWN = 8
_SPECIAL = (0, 0, -0.0, 1, -1, 20, -20, 100, -100, 1e-6, -1e-6, 0.5, -0.5, 2.5, -2.5)
_BOUNDS = {
    Integers.SMALL: (1, 10),
    Integers.MINUS_ONE: (-1, 0),
    Integers.SIGNED: (-9, 10),
    Integers.HUNDREDS: (100, 256),
    Integers.IDS: (10_000, 50_000),
    Integers.OVER_2_24: (2**24 + 1, 2**27),
    Integers.OVER_2_31: (2**30, 2**32),
    Integers.OVER_2_40: (-(2**42), 2**42),
}

Domain = Callable[[Array], Array]
# Ways to move floats to where an op is defined: anywhere, over 0, between 0 and 1, and over 1.
DOMAINS: tuple[Domain, ...] = (
    lambda values: values,
    lambda values: np.where(values == 0, 0.5, np.abs(values)),
    lambda values: np.clip(np.abs(values), 1e-3, 1 - 1e-3),
    lambda values: np.abs(values) + 1.001,
)


def _floats(rng: np.random.Generator, style: Floats, count: int, own: Sequence[float]) -> Array:
    """``own`` are the op's attributes and constants, at which its behaviour may change."""
    values = rng.standard_normal(count)
    match style:
        case Floats.MIXED:
            special = [*_SPECIAL, *(factor * n for n in own for factor in (1, -1, 0.9, 1.1))]
            return np.resize(rng.permutation([*special, *values[: len(special) // 2]]), count)
        case Floats.MASKED:
            return np.where(rng.random(count) < 0.4, values - 1e4, values)
        case Floats.TWENTY | Floats.HUNDRED:
            return rng.uniform(-1, 1, count) * (20 if style is Floats.TWENTY else 100)
        case Floats.TIES:
            return np.round(values) + 0.0
    return np.zeros(count) if style is Floats.ZEROS else values


def _boxes(values: Array) -> Array:
    """Small boxes with their corners in order. On others, `roi_align` may never end."""
    corner, size = np.clip(values[:, :2], -2, 16), np.minimum(np.abs(values[:, 2:]) + 1, 16)
    return np.concatenate([corner, corner + size], axis=1)


def _integers(
    rng: np.random.Generator, style: Integers, each: OperandForm, count: int, shortest: int
) -> Array:
    """A style that is too large for the operand's type gives the upper half of that type."""
    style = Integers.SMALL if style in HUGE and not each.huge else style
    (low, high), limits = _BOUNDS.get(style, (0, shortest)), np.iinfo(each.dtype)
    if high > limits.max + 1:
        low, high = limits.max // 2, limits.max
    elif low < limits.min:
        low, high = _BOUNDS[Integers.SMALL]
    values = rng.integers(low, high, count)
    # A divisor must not be zero.
    return np.where(values == 0, low, values)


class Operands:
    """Makes the operands of a signature's cases. ``stored`` gives the value that has a key."""

    def __init__(
        self, signature: OpSignature, thresholds: Sequence[float], stored: Callable[[str], Array]
    ) -> None:
        self.signature, self.thresholds = signature, thresholds
        self._pools_boxes = '"pooled_height"' in signature.text
        # Paddle's embedding does not check every id, and then reads outside its table.
        self._embeds = '"padding_idx"' in signature.text
        self._fixed = {each.name: stored(each.key) for each in signature.operands if each.key}
        for number, each in enumerate(signature.operands):
            if each.kind == "weights":
                # Positive weights are valid anywhere, as variances and scales too.
                values = np.random.default_rng(number).uniform(0.1, 1, _PERIOD)
                shape = [term.factor for term in each.shape]
                self._fixed[each.name] = np.resize(values.astype(numpy_type(each.dtype)), shape)

    def of(self, case: Case, domain: Domain = DOMAINS[0]) -> dict[str, Array]:
        operands = self.signature.operands
        shapes = {each.name: [term.at(case.sizes) for term in each.shape] for each in operands}
        drawn = dict(self._fixed)
        for number, each in enumerate(operands):
            if each.leader:
                drawn[each.name] = np.asarray(
                    drawn[each.leader] + each.elements[0].factor, each.dtype
                )
            elif each.name not in drawn:
                # An index must fit any axis of the others, unless that is empty or always 1.
                terms = (t for other in operands if other is not each for t in other.shape)
                lengths = (term.at(case.sizes) for term in terms if term != Term(1))
                shortest = min((n for n in lengths if n > 0), default=2)
                rng, shape = np.random.default_rng([number, case.seed]), shapes[each.name]
                size = math.prod(shape)
                count = size if "float" in each.dtype else min(size, _PERIOD)
                values = self._values(rng, each, case, count, shortest)
                values = domain(values) if "float" in each.dtype else values
                drawn[each.name] = array = np.resize(values.astype(numpy_type(each.dtype)), shape)
                if case.floats is Floats.ZERO_ROWS and "int" not in each.dtype and array.size > 1:
                    # As a mask does, this leaves -0.0 in place of a negative value.
                    array.reshape(-1, shape[-1])[::2] *= array.dtype.type(0)
                if self._pools_boxes and shape[1:] == [4] and "float" in each.dtype:
                    drawn[each.name] = _boxes(array)
        return drawn

    def _values(
        self, rng: np.random.Generator, each: OperandForm, case: Case, count: int, shortest: int
    ) -> Array:
        numbers = np.array([term.at(case.sizes) for term in each.elements])
        if each.kind == "sizes":
            return numbers
        if each.kind == "counts":
            bounds = np.arange(count + 1) * int(numbers[0]) // max(count, 1)
            if case.floats is Floats.ZERO_ROWS and count > 2:
                bounds[2] = bounds[1]  # An image without rows, between two that have some.
            return np.diff(bounds)
        if each.dtype == "bool":
            share = {Floats.ZEROS: 0, Floats.TIES: 1}.get(case.floats, 0.5)
            return np.asarray(rng.random(count) < share)
        if "float" in each.dtype:
            values = _floats(rng, case.floats, count, self.thresholds)
        else:
            values = _integers(rng, case.integers, each, count, shortest)
            values = values % shortest if self._embeds else values
        values = np.abs(values) if each.low == 0 else values
        return values if each.high is None else np.clip(values, each.low, each.high)


def describe(signature: OpSignature, case: Case, arrays: dict[str, Array]) -> str:
    """The case in words, such as "float32[2, 3] with rows of zeros"."""
    shown = [
        str(arrays[each.name].tolist())
        if "int" in each.dtype and arrays[each.name].size <= _SHOWN
        else f"{each.dtype}{list(arrays[each.name].shape)}"
        for each in signature.operands
        if each.kind not in ("stored", "weights")
    ]
    values = " and ".join(filter(None, [case.floats.value, case.integers.value]))
    return ", ".join(shown) + f" with {values}" * bool(values)
