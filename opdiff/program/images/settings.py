"""The settings of one step in a toolkit's config. All are read as text, and none is evaluated."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn, TypeVar

from opdiff.errors import OpdiffError
from opdiff.program.images.steps import Size

NULLS = ("", "~", "null", "none")
_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}
_LARGEST_SIDE = 2**15
T = TypeVar("T")


class Origin(NamedTuple):
    """What a config says beside one step. PaddleX reads some steps otherwise than its toolkits.

    ``model`` is PaddleX's name for the model, and ``steps`` has the names of all its steps.
    """

    is_paddlex: bool = False
    model: str = ""
    steps: frozenset[str] = frozenset()


class Settings:
    """``where`` names the step in messages. ``unread`` holds the keys that nothing asked for."""

    def __init__(self, where: str, given: dict[str, object], origin: Origin) -> None:
        self.where, self._given, self.origin = where, given, origin
        self.unread = set(given)

    def _refuse(self, key: str, wanted: str) -> NoReturn:
        raise OpdiffError(f"{self.where}.{key} is {self._given.get(key)!r:.60}. Write {wanted}.")

    def has(self, key: str) -> bool:
        self.unread.discard(key)
        value = self._given.get(key, "")
        return not (isinstance(value, str) and value.strip().lower() in NULLS)

    def word(self, key: str, default: str, *others: str) -> str:
        """One of some words, in lower case. A null reads as ``none``."""
        if key not in self._given:
            return default
        found = str(self._given[key]).strip().lower() if self.has(key) else "none"
        if found not in (default, *others) and found != "none":
            self._refuse(key, " or ".join((default, *others)))
        return found if found in (default, *others) else default

    def choice(self, key: str, known: Mapping[str, T], default: T) -> T:
        """What a word stands for. One that is not known stays unread."""
        found = str(self._given[key]).strip().lower() if self.has(key) else None
        if found is not None and found not in known:
            self.unread.add(key)
        return known.get(found or "", default)

    def flag(self, key: str, default: bool) -> bool:
        found = _FLAGS.get(str(self._given[key]).strip().lower()) if self.has(key) else default
        return self._refuse(key, "true or false") if found is None else found

    def numbers(self, key: str, default: Sequence[float] | None, *counts: int) -> list[float]:
        """A number or a list of them. A quotient such as ``1./255.`` is a number."""
        wanted = f"{' or '.join(map(str, counts))} number{'s' * (max(counts) > 1)}"
        if not self.has(key):
            return self._refuse(key, wanted) if default is None else list(default)
        value = self._given[key]
        if isinstance(value, str):
            value = value.strip().strip("[]()").split(",")
        with contextlib.suppress(ValueError, ZeroDivisionError, AttributeError):
            if isinstance(value, list) and len(value) in counts:
                parts = (text.partition("/") for text in value)
                found = [float(top) / float(bottom if bar else 1) for top, bar, bottom in parts]
                if all(map(math.isfinite, found)):
                    return found
        return self._refuse(key, wanted)

    def divisors(self, key: str, default: Sequence[float], *counts: int) -> list[float]:
        found = self.numbers(key, default, *counts)
        return found if all(found) else self._refuse(key, "numbers other than 0")

    def sides(self, key: str, default: Sequence[int] | None, *counts: int) -> list[int]:
        found = self.numbers(key, default, *counts)
        if not all(side == int(side) and 1 <= side <= _LARGEST_SIDE for side in found):
            self._refuse(key, f"whole numbers from 1 to {_LARGEST_SIDE}")
        return list(map(int, found))

    def side(self, key: str, default: int | None = None) -> int:
        return self.sides(key, None if default is None else [default], 1)[0]

    def optional_side(self, key: str) -> int | None:
        """The toolkits turn a limit off with 0 or -1, or with a huge number."""
        found = self.numbers(key, [0], 1)[0]
        return self.side(key) if 0 < found <= _LARGEST_SIDE else None

    def size(self, key: str, default: int | None = None, *, width_first: bool = False) -> Size:
        """One side of a square, or two sides, perhaps after a number of channels."""
        sides = self.sides(key, None if default is None else [default], 1, 2, 3)[-2:]
        return (sides[-1], sides[0]) if width_first else (sides[0], sides[-1])
