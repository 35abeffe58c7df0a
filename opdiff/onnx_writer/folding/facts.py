"""What is certain about a tensor before the model runs, whatever the sizes of its inputs."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from opdiff.program.weights import Array

# Up to this many elements, a tensor's content is followed from node to node.
FOLLOWED_ELEMENTS = 64
SIZE_TYPES = ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL
_symbols = itertools.count()


@dataclass(frozen=True)
class Dynamic:
    """A positive factor times some unknown sizes. Each may be 0 or 1, or equal to another."""

    factor: int
    symbols: tuple[int, ...]


Size = int | Dynamic
Sizes = tuple[Size, ...]
# The elements of an integer tensor, such as a shape. None is any number, also a negative one.
Elements = tuple[Size | None, ...]


def new_size() -> Dynamic:
    return Dynamic(1, (next(_symbols),))


def sizes_from(elements: Iterable[Size | None]) -> Sizes:
    """A new unknown size stands for each element that is no size."""
    return tuple(new_size() if n is None or (isinstance(n, int) and n < 0) else n for n in elements)


def numbers_in(elements: Elements | None) -> list[int] | None:
    """The elements, if all of them are known numbers."""
    known = [n for n in elements or () if isinstance(n, int)]
    return known if elements == tuple(known) else None


def _parts(size: Size) -> tuple[int, tuple[int, ...]]:
    return (size, ()) if isinstance(size, int) else (size.factor, size.symbols)


def _joined(factor: int, symbols: Iterable[int]) -> Size | None:
    if not (ordered := tuple(sorted(symbols))) or factor == 0:
        return factor
    return Dynamic(factor, ordered) if factor > 0 else None


def product(sizes: Iterable[Size]) -> Size | None:
    parts = list(map(_parts, sizes))
    return _joined(math.prod(f for f, _ in parts), (s for _, own in parts for s in own))


def quotient(above: Size | None, below: Size | None) -> Size | None:
    """None unless the division leaves no remainder."""
    if above is None or below is None or below == 0:
        return None
    (factor, symbols), (divisor, removed) = _parts(above), _parts(below)
    if factor % divisor or Counter(removed) - Counter(symbols):
        return None
    return _joined(factor // divisor, (Counter(symbols) - Counter(removed)).elements())


@dataclass(frozen=True)
class Fact:
    """None is unknown. A ``constant`` depends on no input, and a small one has its ``content``.

    A sequence has no dtype. Only integer and boolean tensors of rank 0 or 1 have ``elements``.
    """

    dtype: ir.DataType | None = None
    shape: Sizes | None = None
    elements: Elements | None = None
    constant: bool = False
    content: bytes | None = None

    @classmethod
    def of_array(cls, array: Array) -> Self:
        dtype = ir.DataType.from_numpy(array.dtype)
        if array.size > FOLLOWED_ELEMENTS:
            return cls(dtype, array.shape, constant=True)
        listed = dtype in SIZE_TYPES and array.ndim <= 1
        elements = tuple(map(int, array.flat)) if listed else None
        return cls(dtype, array.shape, elements, True, array.tobytes())

    @property
    def count(self) -> int | None:
        """The number of elements, if every axis is static."""
        return None if (shape := numbers_in(self.shape)) is None else math.prod(shape)

    @property
    def array(self) -> Array | None:
        if self.content is None or self.dtype is None:
            return None
        return np.frombuffer(self.content, self.dtype.numpy()).reshape(numbers_in(self.shape) or [])

    @property
    def numbers(self) -> list[int] | None:
        return numbers_in(self.elements)

    @property
    def identifies(self) -> bool:
        """Whether two tensors of which this holds are equal."""
        return self.content is not None or (self.elements is not None and None not in self.elements)
