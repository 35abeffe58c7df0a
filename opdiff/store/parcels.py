"""Move entries between two stores that share no disk, a bounded number of bytes at a time."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from opdiff.errors import LostError
from opdiff.store.keys import DIGEST_BYTES
from opdiff.store.store import Area, Store

PARCEL_BYTES = 2**25


class Part(NamedTuple):
    """An entry of a store. A record's ``checksum`` tells it from one that was redone."""

    area: Area
    key: str
    size: int
    checksum: bytes = b""


class Span(NamedTuple):
    part: Part
    start: int
    end: int


def describe(store: Store, area: Area, key: str) -> Part | None:
    try:
        if area in ("objects", "values"):
            return Part(area, key, store.path(area, key).stat().st_size)
        content = store.path(area, key).read_bytes()
    except OSError:
        return None
    return Part(area, key, len(content), content[: 2 * DIGEST_BYTES])


def lacking(store: Store, parts: list[Part]) -> list[Part]:
    return [part for part in parts if describe(store, part.area, part.key) != part]


def into_parcels(parts: list[Part]) -> Iterator[list[Span]]:
    parcel, room = list[Span](), PARCEL_BYTES
    for part in parts:
        for start in range(0, max(part.size, 1), PARCEL_BYTES):
            span = Span(part, start, min(start + PARCEL_BYTES, part.size))
            if span.end - start > room:
                yield parcel
                parcel, room = [], PARCEL_BYTES
            parcel.append(span)
            room -= span.end - start
    if parcel:
        yield parcel


def read(store: Store, parcel: list[Span], elsewhere: Mapping[str, Path]) -> list[bytes]:
    """``elsewhere`` gives the places of objects that are files outside the store."""
    found = []
    for part, start, end in parcel:
        try:
            with (elsewhere.get(part.key) or store.path(part.area, part.key)).open("rb") as file:
                file.seek(start)
                found.append(file.read(end - start))
        except OSError as error:
            raise LostError(str(error)) from None
    return found


def write(store: Store, parcel: list[Span], contents: list[bytes], transfer: str) -> None:
    """An entry appears when its last span has. ``transfer`` keeps concurrent ones apart."""
    for (part, start, end), content in zip(parcel, contents, strict=True):
        target = store.path(part.area, part.key)
        begun = store.scratch / f"{transfer}-{part.key}"
        with store.writing(target if end == part.size else begun, len(content)) as scratch:
            if start:
                begun.replace(scratch)
            with scratch.open("ab") as file:
                file.write(content)
