"""Shrink a store. Whatever is removed is fetched or computed again when it is next needed.

A store may lie among the user's files, so only what opdiff can tell that it wrote is counted or
removed: entries named by a key, its scratch folder, and the files that its manifests name.
"""

import contextlib
import json
import math
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from opdiff.errors import OpdiffError
from opdiff.store import leases
from opdiff.store.dvc_repo import LOCK, object_parts
from opdiff.store.keys import is_key
from opdiff.store.manifest import MANIFESTS, MD5, PUBLISHED, Manifest
from opdiff.store.remote_settings import DEFAULT_REMOTE
from opdiff.store.store import DOWNLOADS, MARKER, Store

# Scratch files and downloads may belong to a run that began up to this much later.
_MARGIN_S = 3600


class _Entry(NamedTuple):
    used: float
    size: int
    path: str


def _size(folder: Path) -> int:
    return sum(file.lstat().st_size for file in folder.rglob("*"))


def _entries(*folders: Path, named_by_key: bool = True) -> list[_Entry]:
    """The least recently used first."""
    found = []
    for folder in filter(Path.is_dir, folders):
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                if is_key(entry.name) or not named_by_key:
                    status = entry.stat()
                    size = _size(Path(entry)) if entry.is_dir() else status.st_size
                    found.append(_Entry(status.st_mtime, size, entry.path))
    return sorted(found)


def _files_of_own_remote(root: Path) -> Iterator[Path]:
    """What opdiff pushed to the remote inside the store, and the store's notes of it."""
    remote = root / DEFAULT_REMOTE
    for path in (remote / MANIFESTS).glob("*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if manifest := Manifest.parse(path.stem, path.read_bytes()):
                batch, listing = manifest.contents.batch, manifest.contents.dvc.md5
                yield from (path, root / MANIFESTS / path.name, root / PUBLISHED / f"{batch}.dvc")
                yield (tree := remote.joinpath(*object_parts(listing)))
                named = (file["md5"] for file in json.loads(tree.read_bytes()))
                yield from (remote.joinpath(*object_parts(m)) for m in filter(MD5.fullmatch, named))


def _own_remote(root: Path) -> list[_Entry]:
    """It is removed whole, and the next sweep fills it again. Links to entries take no room."""
    found = []
    for path in set(_files_of_own_remote(root)):
        with contextlib.suppress(OSError):
            found.append(path.stat())
    used = min((status.st_mtime for status in found), default=0)
    size = sum(status.st_size for status in found if status.st_nlink == 1)
    return [_Entry(used, size, str(root / DEFAULT_REMOTE))] if found else []


def _drop(store: Store, entry: _Entry) -> bool:
    """Remove an entry, unless it has been used since it was listed."""
    root, path = store.root, Path(entry.path)
    if path == root / DEFAULT_REMOTE:
        with FileLock(root / LOCK):
            for file in list(_files_of_own_remote(root)):
                file.unlink(missing_ok=True)
        return True
    try:
        if path.stat().st_mtime > entry.used:
            return False
        if path.is_dir():
            # Half of a download must never pass for the whole.
            store.scratch.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(path.rename(store.scratch / uuid.uuid4().hex), ignore_errors=True)
        else:
            path.unlink()
    except FileNotFoundError:
        pass
    except PermissionError:
        if sys.platform != "win32":
            raise
        return False  # Some process has it open.
    return True


def prune_store(
    root: Path, max_bytes: int | None, max_age_s: float | None, needed_bytes: int = 0
) -> tuple[int, int]:
    """Remove what is too old, then the least recently used. Returns the bytes freed and left.

    For size, tensors go first and measurements last: that is the order in which an unchanged model
    can do without them. ``needed_bytes`` are freed even under the cap, of tensors alone. History
    and known faults are always kept, and so is what a run in progress has used.
    """
    if not (root / MARKER).is_file():
        raise OpdiffError(f"{root} is not an opdiff store. Give the folder with --store.")
    Store.check_format(root)
    try:
        return _prune(Store(root), max_bytes, max_age_s, needed_bytes)
    except OSError as error:
        raise OpdiffError(f"Cannot prune {root}: {error.strerror}. Is it read-only?") from None


def _prune(
    store: Store, max_bytes: int | None, max_age_s: float | None, needed_bytes: int
) -> tuple[int, int]:
    root, now = store.root, time.time()
    tensors = _entries(root / "values")
    copies = _entries(root / DOWNLOADS, root / PUBLISHED, root / MANIFESTS)
    others = _own_remote(root) + _entries(root / "objects")
    others += _entries(root / "private", root / "records")
    tensors_since, since = leases.oldest(store, tensors=True), leases.oldest(store, tensors=False)
    for entry in _entries(store.scratch, named_by_key=False):
        if entry.used < min(now, since) - _MARGIN_S:
            _drop(store, entry)
    total, freed = sum(entry.size for entry in (*tensors, *copies, *others)), 0
    expired = now - (math.inf if max_age_s is None else max_age_s)
    unexpired = sum(entry.size for entry in (*tensors, *copies, *others) if entry.used >= expired)
    excess = unexpired - (math.inf if max_bytes is None else max_bytes)
    for entries, kept in ((tensors, tensors_since), (copies, since - _MARGIN_S), (others, since)):
        for entry in entries:
            needed = entries is tensors and freed < needed_bytes
            if excess > 0 or needed or entry.used < expired:
                # What a run still needs goes when the run ends, so nothing else goes in its place.
                excess -= entry.size if entry.used >= expired else 0
                freed += entry.size if entry.used < kept and _drop(store, entry) else 0
    return freed, total - freed
