"""Paddle's very numbers for an op with a fixed seed, at any size.

On each run, Paddle's CPU kernel starts C++'s mt19937_64 anew. ONNX's random nodes would go on with
their series, so that generator is written out here. All its steps are linear in the bits of its
words, so each is a matrix product modulo 2.
"""

from collections.abc import Callable

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import flat, part, reshaped

_WORDS, _HALF, _BITS = 312, 156, 64
_ALL, _LOW = 2**64 - 1, 2**31 - 1


def _bits(b: Builder, words: list[int]) -> Value:
    rows = [[word >> bit & 1 for bit in range(_BITS)] for word in words]
    return b.constant(np.array(rows, bool)).to("float32")


def _matrix(b: Builder, step: Callable[[int], int]) -> Value:
    return _bits(b, [step(1 << bit) for bit in range(_BITS)])


def _twisted(word: int) -> int:
    return word >> 1 ^ (word & 1) * 0xB5026F5AA96619E9


def _tempered(word: int) -> int:
    word ^= word >> 29 & 0x5555555555555555
    word ^= word << 17 & 0x71D67FFFEDA60000
    word ^= word << 37 & 0xFFF7EEE000000000
    return word ^ word >> 43


def _parity(b: Builder, x: Value) -> Value:
    return x - 2 * b.Floor(x / 2)


def _series(b: Builder, count: Value, dtype: str, seed: int) -> Value:
    """At least so many numbers from 0 up to 1."""
    words = [seed & _ALL]
    for k in range(1, _WORDS):
        words.append(6364136223846793005 * (words[-1] ^ words[-1] >> 62) + k & _ALL)
    high = _matrix(b, lambda word: _twisted(word & ~_LOW))
    low = _matrix(b, lambda word: _twisted(word & _LOW))
    tempering = _matrix(b, _tempered)

    def trip(_: Value, state: Value) -> list[Value]:
        first, next_, later = (part(b, state, k, k + _HALF) for k in (0, 1, _HALF))
        new = _parity(b, b.MatMul(first, high) + b.MatMul(next_, low) + later)
        weights = np.exp2(np.arange(-_BITS, 0.0))
        numbers = _parity(b, b.MatMul(new, tempering)).to("float64") * weights
        return [b.Concat(later, new, axis=0), b.reduce("Sum", numbers, [1])]

    numbers = flat(b, b.loop(count / _HALF + 1, [_bits(b, words)], trip, ranks=[2])[1]).to(dtype)
    return b.Min(numbers, np.nextafter(np.ones((), dtype), np.zeros((), dtype)))


def _count(b: Builder, shape: Value) -> Value:
    return b.reduce("Prod", b.Concat(shape, [1], axis=0))


def seeded_uniform(b: Builder, shape: Value, dtype: str, seed: int) -> Value:
    count = _count(b, shape)
    return reshaped(b, part(b, _series(b, count, dtype, seed), 0, count), shape)


def seeded_normal(b: Builder, shape: Value, dtype: str, seed: int) -> Value:
    """The polar method of libstdc++: each point that falls within a circle gives two numbers."""
    count = _count(b, shape)
    points = 2 * b.Reshape(_series(b, count * 3 / 2 + _HALF, dtype, seed), [-1, 2]) - 1
    squares = b.reduce("Sum", points * points, [1], keepdims=True)
    numbers = b.Gather(points, [1, 0], axis=1) * b.Sqrt(-2 * b.Log(squares) / squares)
    kept = b.Compress(numbers, flat(b, (squares <= 1) & (squares > 0)), axis=0)
    return reshaped(b, part(b, flat(b, kept), 0, count), shape)
