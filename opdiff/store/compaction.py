"""Merge manifests into indexes, so that a remote lists few of them however old it is.

It needs no lock. A manifest is removed only after an index that holds all of it has been written,
so machines that merge at once can duplicate rows but not lose them.
"""

import contextlib
import json

from opdiff.program.model import Json
from opdiff.store import index
from opdiff.store.batch import Batch
from opdiff.store.catalogue import Catalogue
from opdiff.store.manifest import MANIFESTS, PACK, REDONE_FILE, IndexInfo, Manifest

MERGE_AT = 8
# An index is rewritten only together with a quarter as many newer rows.
_GROWTH = 4
# One of this size is never rewritten, which bounds the time and memory of a merge.
_FULL_ROWS = 500_000


def _size(manifest: Manifest) -> int:
    contents = manifest.contents
    return contents.index.rows if contents.index else len(contents.records) + len(contents.files)


def choose(manifests: list[Manifest]) -> list[Manifest]:
    """The manifests that are due to become one index, if any are."""
    chosen = [manifest for manifest in manifests if not manifest.contents.index]
    if len(chosen) < MERGE_AT:
        return []
    rows = sum(map(_size, chosen))
    for manifest in sorted((m for m in manifests if m.contents.index), key=_size):
        if _size(manifest) > min(max(_GROWTH * rows, index.SHARD_ROWS), _FULL_ROWS):
            break
        chosen.append(manifest)
        rows += _size(manifest)
    return chosen


def compact(catalogue: Catalogue) -> None:
    if not (chosen := choose(catalogue.view.current)):
        return
    _merge(catalogue, chosen)
    view = catalogue.view
    # Where nothing may be deleted, readers pass over what an index replaces.
    with contextlib.suppress(PermissionError):
        for name in view.listed.keys() - {manifest.name for manifest in view.current}:
            catalogue.repo.remove_file(MANIFESTS, f"{name}.json")
    catalogue.refresh()


def _merge(catalogue: Catalogue, manifests: list[Manifest]) -> None:
    rows: set[bytes] = set()
    redone: dict[str, float] = {}
    for manifest in manifests:
        contents = manifest.contents
        rows.update(manifest.rows())
        for md5 in manifest.shards:
            rows.update(index.rows_of(catalogue.shard(manifest, md5)))
        listed = contents.files.get(REDONE_FILE)
        for key, when in (catalogue.read_json(listed) if listed else contents.redone).items():
            redone[key] = max(when, redone.get(key, 0))
    with Batch.open(catalogue) as batch:
        tables = index.split(rows)
        shards = [batch.write(f"index/{number}", table) for number, table in enumerate(tables)]
        if redone:
            batch.write(REDONE_FILE, json.dumps(redone).encode())
        merged = batch.push(
            {}, _newest_latest(catalogue, manifests),
            IndexInfo(len(rows), shards, [manifest.name for manifest in manifests]),
            {index.place_of(row).md5 for row in rows},
            sum(manifest.contents.dvc.size for manifest in manifests),
        )  # fmt: skip
    for md5, table in zip(shards, tables, strict=True):
        catalogue.keep(merged, md5, table)


def _newest_latest(catalogue: Catalogue, manifests: list[Manifest]) -> Json:
    """These go into the index's own pack, so that a new store gets them all in one read."""
    newest: Json = {}
    for manifest in sorted(manifests, key=lambda manifest: -manifest.contents.time):
        times = manifest.contents.latest
        if newer := [key for key in times if times[key] > newest.get(key, {}).get("time", 0)]:
            pack = catalogue.read_json(manifest.contents.files[PACK]).get("latest", {})
            newest |= {key: pack[key] for key in newer if key in pack}
    return newest
