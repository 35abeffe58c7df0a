"""Paddle's symbolic shapes, such as ``shape[Mul(S0, 2), 3], data[NULL]``."""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import NamedTuple

from opdiff.errors import OpdiffError

Expression = int | str | tuple[str, tuple["Expression", ...]]

_CLOSING = {"(": ")", "[": "]"}
_TOKEN = re.compile(r"[A-Za-z_]\w*|[0-9]{1,30}|\S", re.ASCII)
_FUNCTIONS: dict[str, Callable[[list[Fraction]], Fraction]] = {
    "Add": lambda terms: sum(terms, Fraction()),
    "Mul": lambda terms: Fraction(math.prod(terms)),
    "Div": lambda terms: Fraction(math.trunc(terms[0] / terms[1])),
    "/": lambda terms: terms[0] / terms[1],
    "Negative": lambda terms: -terms[0],
    "Max": max,
    "Min": min,
    "Broadcast": lambda terms: next((term for term in terms if term != 1), terms[0]),
}


class Symbolic(NamedTuple):
    """One tensor's shape and, for a shape tensor, its contents."""

    shape: tuple[Expression, ...]
    data: tuple[Expression, ...] | None


def _pop_term(tokens: list[str]) -> Expression:
    token = tokens.pop()
    if token == "-":
        return "Negative", (_pop_term(tokens),)
    if token == "(":
        (inner,) = _pop_list(tokens, ")")
        return inner
    if not token.isidentifier():
        return int(token)
    return (token, _pop_list(tokens, _CLOSING[tokens.pop()])) if tokens[-1] in _CLOSING else token


def _pop_list(tokens: list[str], closing: str) -> tuple[Expression, ...]:
    items: list[Expression] = []
    while tokens[-1] != closing:
        if items and tokens.pop() != ",":
            raise ValueError("a comma is missing")
        items.append(_pop_term(tokens))
        if tokens[-1] == "/":
            items[-1] = tokens.pop(), (items[-1], _pop_term(tokens))
    tokens.pop()
    return tuple(items)


def _symbolic(shape: Expression, data: Expression) -> Symbolic:
    match shape, data:
        case ("shape", tuple(sizes)), ("data", tuple(contents)):
            return Symbolic(sizes, None if contents == ("NULL",) else contents)
    raise ValueError("no shape and data")


def parse(text: str) -> list[Symbolic]:
    """One entry for each tensor that the text describes. Bad text raises OpdiffError."""
    try:
        parts = _pop_list(["", *reversed(_TOKEN.findall(text))], closing="")
        return [_symbolic(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
    except (ValueError, RecursionError):
        raise OpdiffError(f"Cannot read the symbolic shape {text[:200]!r}.") from None


def symbols_in(*expressions: Expression) -> set[str]:
    calls = (symbols_in(*e[1]) for e in expressions if isinstance(e, tuple))
    return {e for e in expressions if isinstance(e, str)}.union(*calls)


def evaluate(expression: Expression, symbols: Mapping[str, int]) -> int | None:
    """The size, or None where a symbol is unbound, a function unknown or a ratio inexact."""
    try:
        value = _evaluate(expression, symbols)
    except (KeyError, IndexError, ValueError, ZeroDivisionError, RecursionError):
        return None
    return int(value) if value.denominator == 1 else None


def _evaluate(expression: Expression, symbols: Mapping[str, int]) -> Fraction:
    if isinstance(expression, int):
        return Fraction(expression)
    if isinstance(expression, str):
        return Fraction(symbols[expression])
    name, terms = expression
    return _FUNCTIONS[name]([_evaluate(term, symbols) for term in terms])
