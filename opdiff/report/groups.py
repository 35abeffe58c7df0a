"""Put equal findings together, so that every surface tells each of them once."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from opdiff.report import text
from opdiff.report.schema import Culprit, KeptWide, Notice, OpName, Repair, Report, Unmended

T = TypeVar("T")
_NUMBER = re.compile(r"\d[\d.,]*(e[+-]\d+)?")


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Every item is in one group. Both keep the order of the items."""
    found: dict[Hashable, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return list(found.values())


def without_numbers(message: str) -> str:
    """Messages about two ops count as equal if only their numbers differ."""
    return _NUMBER.sub("0", message)


def ids(group: Sequence[OpName], most: int = 6) -> str:
    """Such as "ops 3, 8"."""
    return f"op{'s' * (len(group) > 1)} {text.some(sorted(op.id for op in group), most)}"


def title(group: Sequence[OpName]) -> str:
    return f"{ids(group)} {group[0].op}"


def layers(group: Sequence[Repair | Unmended | KeptWide]) -> str:
    return text.some(dict.fromkeys(op.layer for op in group if op.layer), 2)


def culprits(report: Report) -> list[list[Culprit]]:
    """The worst of a group comes first in it. Groups without a remedy come first of all."""
    found = grouped(
        sorted(report.culprits, key=lambda c: c.remedy is not None),
        lambda c: (
            c.op, c.kind, c.cause, c.component, c.behaves_as, c.remedy and c.remedy.change,
            without_numbers(c.message),
        ),
    )  # fmt: skip
    return [sorted(own, key=lambda c: (not c.reaches_output, -(c.error or 0))) for own in found]


def repairs(report: Report) -> list[list[Repair]]:
    """The op that had the largest error comes first in its group."""
    found = grouped(report.repairs, lambda repair: (repair.op, repair.by))
    return [sorted(own, key=lambda repair: -(repair.error_before or 0)) for own in found]


def unmended(report: Report) -> list[list[Unmended]]:
    return grouped(report.unmended, lambda op: (op.op, without_numbers(repr(op.tried))))


def warnings(report: Report) -> list[list[Notice]]:
    """paddle2onnx's own warnings come first."""
    ordered = sorted(report.warnings, key=lambda warning: warning.kind != "converter")
    return grouped(ordered, lambda w: (w.op, w.kind, without_numbers(w.message)))


def kept_in_float32(ops: Iterable[KeptWide]) -> list[list[KeptWide]]:
    return grouped(ops, lambda op: (op.op, without_numbers(op.reason)))
