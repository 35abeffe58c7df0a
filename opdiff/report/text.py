"""Keep text from users' files as text, wherever it is shown."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*_\[\]()<>#|!~&:@$]")


def printable(text: str, lines: bool = False) -> str:
    """Spell out control characters, which a terminal would obey and XML forbids."""
    return _CONTROL.sub(lambda m: m[0] if lines and m[0] == "\n" else ascii(m[0])[1:-1], text)


def markdown(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(str(text)))


def error(value: float | None) -> str:
    return "-" if value is None else "0" if value == 0 else f"{value:.1e}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some(items: Iterable[object], most: int = 6) -> str:
    listed = list(map(str, items))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if listed[most:] else "")


def attributes(values: Mapping[str, Any]) -> str:
    """Attributes as ``name=value``, with float32 values in their short form."""

    def short(value: Any) -> str:
        if isinstance(value, list):
            return f"[{some(map(short, value), 8)}]"
        return f"{value:.7g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)

    return ", ".join(f"{name}={short(value)}" for name, value in values.items() if name != "place")
