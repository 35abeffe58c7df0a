"""Paddle's symbolic shapes, such as ``shape[Mul(S0, 2), 3], data[NULL]``."""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import NamedTuple

from opdiff.errors import OpdiffError

Expression = int | str | tuple[str, tuple["Expression", ...]]

_MAX_DEPTH = 100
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


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = ["", *_TOKEN.findall(text)[::-1]]

    def error(self) -> OpdiffError:
        return OpdiffError(f"Cannot read the symbolic shape {self.text[:200]!r}.")

    def accept(self, token: str) -> bool:
        found = self.tokens[-1] == token
        if found:
            self.tokens.pop()
        return found

    def expect(self, *tokens: str) -> None:
        if not all(self.accept(token) for token in tokens):
            raise self.error()

    def sequence(self, close: str, depth: int) -> tuple[Expression, ...]:
        items: list[Expression] = []
        while not self.accept(close):
            if items:
                self.expect(",")
            items.append(self.expression(depth))
        return tuple(items)

    def expression(self, depth: int) -> Expression:
        left = self.term(depth)
        return ("/", (left, self.term(depth))) if self.accept("/") else left

    def term(self, depth: int) -> Expression:
        token = self.tokens[-1]
        if depth > _MAX_DEPTH or not token or not token.isascii():
            raise self.error()
        self.tokens.pop()
        if token.isdigit():
            return int(token)
        if token == "-":
            return "Negative", (self.term(depth + 1),)
        if token == "(":
            inner = self.expression(depth + 1)
            self.expect(")")
            return inner
        if not token.isidentifier():
            raise self.error()
        return (token, self.sequence(")", depth + 1)) if self.accept("(") else token


def parse(text: str) -> list[Symbolic]:
    """One entry for each tensor that the text describes. Bad text raises OpdiffError."""
    parser, found = _Parser(text), []
    while True:
        parser.expect("shape", "[")
        shape = parser.sequence("]", 0)
        parser.expect(",", "data", "[")
        data = parser.sequence("]", 0)
        found.append(Symbolic(shape, None if data == ("NULL",) else data))
        if parser.accept(""):
            return found
        parser.expect(",")


def evaluate(expression: Expression, symbols: Mapping[str, int]) -> int | None:
    """The size, or None where a symbol is unbound, a function unknown or a ratio inexact."""
    try:
        value = _evaluate(expression, symbols)
    except (KeyError, IndexError, ValueError, ZeroDivisionError):
        return None
    return int(value) if value.denominator == 1 else None


def _evaluate(expression: Expression, symbols: Mapping[str, int]) -> Fraction:
    if isinstance(expression, int):
        return Fraction(expression)
    if isinstance(expression, str):
        return Fraction(symbols[expression])
    name, terms = expression
    return _FUNCTIONS[name]([_evaluate(term, symbols) for term in terms])
