"""What a remote says about a batch.

A remote holds only objects named by md5, so each *batch* has a *manifest* that lists its keys and
hashes. The batch's records lie together in one file, its *pack*. An *index* is a batch that stands
for earlier ones. Its manifest lists shards in place of keys, and is still of format 1: a release
without indexes finds no records in it, but keeps their files from `dvc gc -c`.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec

from opdiff.store.index import AREAS, Place, make_row
from opdiff.store.keys import digest, is_key
from opdiff.store.store import FORMAT

PUBLISHED = "published"
MANIFESTS = "manifests"
PACK = "records.json"
REDONE_FILE = "redone.json"
MD5 = re.compile(r"[0-9a-f]{32}")

_Time = Annotated[float, msgspec.Meta(gt=0)]


class Folder(msgspec.Struct):
    """A batch as a .dvc file names it."""

    md5: str
    size: int
    nfiles: int


class IndexInfo(msgspec.Struct):
    """``replaces`` names the manifests that were merged, which may still await their removal."""

    rows: int
    shards: Annotated[list[str], msgspec.Meta(min_length=1)]
    replaces: list[str]


class Contents(msgspec.Struct, omit_defaults=True):
    """``files`` gives the md5 of each file; ``latest`` and ``redone`` give a time for each key."""

    format: int
    time: _Time
    batch: str
    dvc: Folder
    pack: str
    files: dict[str, str]
    records: list[str]
    latest: dict[str, float]
    redone: dict[str, _Time] = {}
    index: IndexInfo | None = None


@dataclass(frozen=True)
class Manifest:
    name: str
    text: bytes
    contents: Contents

    @classmethod
    def parse(cls, name: str, text: bytes) -> "Manifest | None":
        """A manifest is named by its own hash. One that is damaged, or too new, is passed over."""
        try:
            found = msgspec.json.decode(text, type=Contents)
        except (ValueError, msgspec.DecodeError):
            return None
        hashes = [found.dvc.md5.removesuffix(".dir"), *found.files.values()]
        hashes += found.index.shards if found.index else []
        keys = [found.batch, found.pack, *found.records, *found.latest, *found.redone]
        sound = digest(text) == name and found.format <= FORMAT and PACK in found.files
        if sound and all(map(MD5.fullmatch, hashes)) and all(map(is_key, keys)):
            return cls(name, text, found)
        return None

    @classmethod
    def of(cls, contents: Contents) -> "Manifest":
        text = msgspec.json.encode(contents)
        return cls(digest(text), text, contents)

    @property
    def shards(self) -> list[str]:
        return self.contents.index.shards if self.contents.index else []

    def rows(self) -> Iterator[bytes]:
        """The entries that it lists itself. Those of an index lie in its shards."""
        time, files = self.contents.time, self.contents.files
        for key in self.contents.records:
            yield make_row("records", key, Place(time, files[PACK]))
        for name, md5 in files.items():
            area, _, key = name.partition("/")
            if area in AREAS and is_key(key):
                yield make_row(area, key, Place(time, md5))

    def tracker(self) -> bytes:
        """The batch's .dvc file. JSON is YAML too."""
        entry = msgspec.structs.asdict(self.contents.dvc)
        return json.dumps(
            {"outs": [{**entry, "hash": "md5", "path": self.contents.batch}]}
        ).encode()
