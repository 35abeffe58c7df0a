"""The table that says where in a remote an entry lies.

Rows have one width and are sorted, so a table is searched as the bytes that were read, and tables
are merged by sorting. A large table is split by key into *shards*, of which a look-up reads one.
"""

import bisect
import struct
from collections.abc import Iterable
from typing import NamedTuple

from opdiff.store.keys import DIGEST_BYTES
from opdiff.store.store import Area

SHARD_ROWS = 4096
# Remotes hold these numbers, so the order is fixed.
AREAS: tuple[Area, ...] = ("records", "private", "objects", "values")
# Key, area, time and md5.
_ROW = struct.Struct(f">{DIGEST_BYTES}sBd16s")


class Place(NamedTuple):
    """When an entry was pushed, and the DVC object that holds it: for a record, its pack."""

    time: float
    md5: str


def make_row(area: Area, key: str, place: Place) -> bytes:
    return _ROW.pack(bytes.fromhex(key), AREAS.index(area), place.time, bytes.fromhex(place.md5))


def place_of(row: bytes) -> Place:
    _, _, time, md5 = _ROW.unpack(row)
    return Place(time, md5.hex())


def rows_of(table: bytes) -> list[bytes]:
    return [table[at : at + _ROW.size] for at in range(0, len(table) - _ROW.size + 1, _ROW.size)]


def shard_of(key: bytes, shards: int) -> int:
    return int.from_bytes(key[:4]) * shards >> 32


def split(rows: Iterable[bytes]) -> list[bytes]:
    """Shards of about SHARD_ROWS rows each."""
    ordered = sorted(rows)
    shards: list[list[bytes]] = [[] for _ in range(len(ordered) // SHARD_ROWS + 1)]
    for row in ordered:
        shards[shard_of(row, len(shards))].append(row)
    return [b"".join(shard) for shard in shards]


def find(table: bytes, area: Area, key: bytes) -> list[Place]:
    wanted = key + bytes([AREAS.index(area)])
    starts = range(0, len(table) - _ROW.size + 1, _ROW.size)
    first = bisect.bisect_left(starts, wanted, key=lambda at: table[at : at + len(wanted)])
    places = []
    for at in starts[first:]:
        if not table.startswith(wanted, at):
            break
        places.append(place_of(table[at : at + _ROW.size]))
    return places
