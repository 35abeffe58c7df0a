"""Activations."""

import math

from opdiff.runtimes.lowerings.builder import Builder, Value
from opdiff.runtimes.lowerings.registry import lowers


@lowers("gelu")
def gelu(b: Builder, x: Value, *, approximate: bool) -> Value:
    if approximate:
        gate = b.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
    else:
        gate = b.Erf(x / math.sqrt(2))
    return 0.5 * x * (1 + gate)
