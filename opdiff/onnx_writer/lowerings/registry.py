"""Which function lowers which op.

A lowering takes the builder, then the op's operands in Paddle's order, then the attributes that it
names as keywords. An absent operand is None and a list of tensors is a list; operands past those
that it names must be absent. A keyword ``results`` receives the declared types of the op's results.
It returns the op's results in order, with None for one that it does not compute.

A complex tensor travels as a real one with a last axis of 2. An op with a complex operand or result
takes its lowering from a registry of its own, and those operands arrive as ``Complex``.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from opdiff.onnx_writer.lowerings.builder import Value

Lowering = Callable[..., Any]
F = TypeVar("F", bound=Lowering)

_LOWERINGS: dict[str, Lowering] = {}
_COMPLEX_LOWERINGS: dict[str, Lowering] = {}


class Complex(Value):
    """A complex operand. Its dtype is that of its parts, and its shape ends in their axis."""


def _register(registry: dict[str, Lowering], names: tuple[str, ...]) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            assert name not in registry, f"{name} has two lowerings"
            registry[name] = function
        return function

    return register


def lowers(*names: str) -> Callable[[F], F]:
    """Register a function for ops such as ``gelu``. It serves the in-place ``gelu_`` too."""
    return _register(_LOWERINGS, names)


def lowers_complex(*names: str) -> Callable[[F], F]:
    """Register a function for these ops where an operand or a result is complex."""
    return _register(_COMPLEX_LOWERINGS, names)


@functools.cache
def lowerings() -> dict[str, Lowering]:
    """Every module of this package is imported, so that a new family needs no entry anywhere."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
    return _LOWERINGS


def lowering_for(op_name: str, is_complex: bool | None = None) -> Lowering | None:
    """The lowering for real tensors or for complex ones. By default, either."""
    name = op_name.removeprefix("pd_op.").removesuffix("_")
    real, other = lowerings().get(name), _COMPLEX_LOWERINGS.get(name)
    return {False: real, True: other, None: real or other}[is_complex]
