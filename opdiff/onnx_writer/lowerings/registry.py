"""Which function lowers which op.

A lowering takes the builder, then the op's operands in Paddle's order, then the attributes that it
names as keywords. An absent operand is None and a list of tensors is a list; operands past those
that it names must be absent. A keyword ``results`` receives the declared types of the op's results.
A keyword ``attributes`` receives all attributes, for a name that Python reserves.
It returns the op's results in order, with None for one that it does not compute.

Write its nodes as opset 13 has them; older_opsets.py turns them into those of 11 and 12.

An op may have several lowerings, which are tried in the order of their file: write the plain one
first. A later one suits a case that the op's probe shows. For a runtime's fault that samples
seldom show, ask ``b.has_quirk`` instead.

A complex tensor travels as a real one with a last axis of 2. An op with a complex operand or result
takes its lowering from a registry of its own, and those operands arrive as ``Complex``.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from opdiff.limits import MAX_LOWERINGS
from opdiff.onnx_writer.lowerings.builder import Value

Lowering = Callable[..., Any]
F = TypeVar("F", bound=Lowering)

_LOWERINGS: dict[str, list[Lowering]] = {}
_COMPLEX_LOWERINGS: dict[str, list[Lowering]] = {}


class Complex(Value):
    """A complex operand. Its dtype is that of its parts, and its shape ends in their axis."""


def _register(registry: dict[str, list[Lowering]], names: tuple[str, ...]) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            found = registry.setdefault(name, [])
            found.append(function)
            assert len(found) <= MAX_LOWERINGS, f"{name} has more than MAX_LOWERINGS lowerings"
            assert found[0].__module__ == function.__module__, f"{name} is lowered in two files"
        return function

    return register


def lowers(*names: str) -> Callable[[F], F]:
    """Register a function for ops such as ``gelu``. It serves the in-place ``gelu_`` too."""
    return _register(_LOWERINGS, names)


def lowers_complex(*names: str) -> Callable[[F], F]:
    """Register a function for these ops where an operand or a result is complex."""
    return _register(_COMPLEX_LOWERINGS, names)


@functools.cache
def _import_families() -> None:
    """Every module of this package is imported, so that a new family needs no entry anywhere."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")


def lowerings_for(op_name: str, is_complex: bool = False) -> list[Lowering]:
    """An op's lowerings for real tensors or for complex ones, in the order to try."""
    _import_families()
    name = op_name.removeprefix("pd_op.").removesuffix("_")
    return (_COMPLEX_LOWERINGS if is_complex else _LOWERINGS).get(name, [])
