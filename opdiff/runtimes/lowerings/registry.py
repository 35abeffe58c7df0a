"""Which function lowers which op.

A lowering takes the builder, then the op's operands in Paddle's order, then the attributes that it
names as keywords. An absent operand is None and a list of tensors is a list; operands past those
that it names must be absent. A keyword ``results`` receives the declared types of the op's results.
It returns the op's results in order, with None for one that it does not compute.

A complex tensor travels as a real one with a last axis of 2. Its Value has that real dtype, and
``complex_operands``, if named, receives whether each operand is complex.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Lowering = Callable[..., Any]
F = TypeVar("F", bound=Lowering)

_LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[F], F]:
    """Register a function for ops such as ``gelu``. It serves the in-place ``gelu_`` too."""

    def register(function: F) -> F:
        for name in names:
            assert name not in _LOWERINGS, f"{name} has two lowerings"
            _LOWERINGS[name] = function
        return function

    return register


@functools.cache
def lowerings() -> dict[str, Lowering]:
    """Every module of this package is imported, so that a new family needs no entry anywhere."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
    return _LOWERINGS


def lowering_for(op_name: str) -> Lowering | None:
    return lowerings().get(op_name.removeprefix("pd_op.").removesuffix("_"))
