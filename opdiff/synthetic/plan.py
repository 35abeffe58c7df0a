"""Which cases a signature gets, the most telling first, and how much work they may take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from opdiff.synthetic.signature import OpSignature

# Large sizes that are not round. A resize or a pool may pick the right elements at all small ones.
_LARGE = (90, 224, 375)
# About as many cases as a signature has, and as many values as a case should hold.
_CASES, _VALUES = 32, 64
_MOST_SEEDS = 8
# The work for one signature, in elements of data. A weight costs less, and so does a product.
BUDGET, _WEIGHTS_PER_ELEMENT, _PRODUCTS_PER_ELEMENT = 2**19, 8, 256


class Floats(Enum):
    """What float operands hold. Each has its words for reports."""

    ORDINARY = ""
    MIXED = "zeros, large and equal values, and the op's own thresholds"
    ZERO_ROWS = "rows of zeros"
    MASKED = "values masked with -10000"
    TWENTY = "values of up to ±20"
    HUNDRED = "values of up to ±100"
    TIES = "equal values"
    ZEROS = "zeros"


class Integers(Enum):
    """What integer operands hold."""

    INDICES = ""
    SMALL = "integers from 1 to 9"
    MINUS_ONE = "the integer -1"
    SIGNED = "integers from -9 to 9"
    HUNDREDS = "integers in the hundreds"
    IDS = "integers of up to 50,000"
    OVER_2_24 = "integers over 2^24"
    OVER_2_31 = "integers over 2^30"
    OVER_2_40 = "integers of both signs over 2^40"


# Only the user's own integers can be huge, and only if their type holds this value.
HUGE = {
    Integers.IDS: 10_000,
    Integers.OVER_2_24: 2**24,
    Integers.OVER_2_31: 2**30,
    Integers.OVER_2_40: 2**40,
}
# These would fill the memory where they give the size of a result.
LARGE_INTEGERS = (Integers.HUNDREDS, *HUGE)


@dataclass(frozen=True)
class Case:
    """A value for each of the signature's sizes, and what its data holds."""

    sizes: tuple[int, ...]
    floats: Floats = Floats.ORDINARY
    integers: Integers = Integers.INDICES
    seed: int = 0


def empties_content(signature: OpSignature, case: Case) -> bool:
    """Whether an axis is empty that is not meant to be, such as the height of an image."""
    pairs = zip(signature.sizes, case.sizes, strict=True)
    return any(n == 0 and not size.can_be_zero for size, n in pairs)


def cost(signature: OpSignature, case: Case) -> int:
    """An estimate of the work, which depends on no clock."""
    data = weights = products = 0
    for operand in signature.operands:
        shape = [term.at(case.sizes) for term in operand.shape]
        if operand.kind in ("weights", "stored"):
            weights += math.prod(shape)
            products = max(products, math.prod(shape) // max([1, *shape]))
        else:
            data += math.prod(shape)
    return data + weights // _WEIGHTS_PER_ELEMENT + data * products // _PRODUCTS_PER_ELEMENT


def _has(signature: OpSignature, *kinds: str) -> bool:
    drawn = (each.dtype for each in signature.operands if each.kind == "data")
    return any(kind in dtype for dtype in drawn for kind in kinds)


def _from(signature: OpSignature, least: int, batch: int) -> tuple[int, ...]:
    """Sizes that all differ, from this one upwards. Those that never varied stay."""
    return tuple(
        size.seen if not size.varied else batch + k % 2 * (batch > 1) if size.leading else least + k
        for k, size in enumerate(signature.sizes)
    )


def starting_points(signature: OpSignature) -> list[Case]:
    """Ordinary cases. The first that Paddle accepts is the one that all others are made from."""
    seen = tuple(size.seen for size in signature.sizes)
    styles = [Integers.INDICES, *[Integers.SMALL] * _has(signature, "int")]
    affordable = (_from(signature, 9, 5), _from(signature, 4, 2))
    small = next(
        (each for each in affordable if _CASES * cost(signature, Case(each)) <= BUDGET),
        _from(signature, 4, 1),
    )
    sizes = dict.fromkeys([small, _from(signature, 32, 1), seen])
    return [Case(each, integers=style) for each in sizes for style in styles]


def _other_values(signature: OpSignature, start: Case) -> Iterator[Case]:
    most = max((np.iinfo(each.dtype).max for each in signature.operands if each.huge), default=0)
    styles = [replace(start, floats=each) for each in Floats if _has(signature, "float", "bool")]
    styles += [
        replace(start, integers=each)
        for each in Integers
        if _has(signature, "int") and HUGE.get(each, 0) <= most
    ]
    # A tiny operand holds only a few values of its style at a time.
    for seed in range(min(_MOST_SEEDS, math.ceil(_VALUES / max(cost(signature, start), 1)))):
        yield from (replace(case, seed=seed) for case in styles)


def _other_sizes(signature: OpSignature, start: Case) -> Iterator[tuple[int, ...]]:
    sizes = list(zip(signature.sizes, start.sizes, strict=True))

    def alone(number: int, value: int, others: int | None = None) -> tuple[int, ...]:
        rest = [others if others and size.varied else n for size, n in sizes]
        return (*rest[:number], value, *rest[number + 1 :])

    for value in (1, 2, 3):
        yield tuple(value if size.varied else n for size, n in sizes)
    yield _from(signature, 7, 1)
    yield tuple(0 if size.can_be_zero else n for size, n in sizes)
    for number, (size, _) in enumerate(sizes):
        if size.can_be_zero:
            yield alone(number, 0)
        if size.varied:
            yield alone(number, 1)
        elif size.seen > 1:
            yield from (alone(number, value) for value in (1, size.seen + 1))
    batches = all(size.leading for size, _ in sizes if size.varied)
    for value in _LARGE:
        for number, (size, _) in enumerate(sizes):
            if size.varied and (batches or not size.leading):
                yield alone(number, value, others=2)
    # These come last, as an input that is not meant to be empty seldom is.
    yield from (alone(number, 0) for number, (size, _) in enumerate(sizes) if size.varied)


def _counts_add_up(signature: OpSignature, sizes: tuple[int, ...]) -> bool:
    """Rows cannot be shared out among no images."""
    counts = (each for each in signature.operands if each.kind == "counts")
    return all(each.shape[0].at(sizes) or not each.elements[0].at(sizes) for each in counts)


def cases_from(signature: OpSignature, start: Case, whole: bool = False) -> list[Case]:
    """Other values and other sizes, in turn, within the budget. The first is kept at any cost.

    With ``whole``, every size is also tried on equal values, which are whole numbers.
    """
    values = [case for case in _other_values(signature, start) if case != start]
    valid = (each for each in _other_sizes(signature, start) if _counts_add_up(signature, each))
    sizes = [replace(start, sizes=each) for each in valid]
    # A sort keeps equal values in their order only while the axis is short.
    tied = (case for case in sizes if whole or _LARGE[0] in case.sizes)
    sizes += [replace(case, floats=Floats.TIES) for case in tied if _has(signature, "float")]
    turns = sorted([*enumerate(values), *enumerate(sizes)], key=lambda turn: turn[0])
    kept, left = list[Case](), BUDGET
    for case in dict.fromkeys(case for _, case in turns if case != start):
        if (needed := cost(signature, case)) <= left or not kept:
            kept.append(case)
            left = max(left - needed, 0)
    return kept
