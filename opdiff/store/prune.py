"""Shrink a store. Whatever is removed is fetched or computed again when it is next needed."""

import contextlib
import json
import shutil
import time
from pathlib import Path

from filelock import FileLock

from opdiff.errors import OpdiffError
from opdiff.store.dvc_repo import LOCK
from opdiff.store.manifest import MANIFESTS, PUBLISHED
from opdiff.store.remote_settings import DEFAULT_REMOTE
from opdiff.store.store import DOWNLOADS, MARKER, Store

# Scratch files younger than this may belong to a run in progress.
_SCRATCH_AGE_S = 3600


def _size(path: Path) -> int:
    """Bytes under a path, with a file that is linked twice counted once."""
    sizes = {}
    for file in [path, *path.rglob("*")]:
        with contextlib.suppress(OSError):
            if file.is_file():
                sizes[file.stat().st_ino] = file.stat().st_size
    return sum(sizes.values())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _by_age(root: Path, *folders: str) -> list[tuple[float, Path]]:
    found = []
    for path in (path for folder in folders for path in (root / folder).glob("*")):
        with contextlib.suppress(OSError):
            found.append((path.stat().st_mtime, path))
    return sorted(found)


def prune_store(root: Path, max_bytes: int | None, max_age_s: float | None) -> tuple[int, int]:
    """Remove what is too old, then the least recently used. Returns the bytes freed and left.

    For size, tensors go before exports, and exports before measurements: that is the order in which
    an unchanged model can do without them. What the previous sweep found is always kept.
    """
    if not (root / MARKER).is_file():
        raise OpdiffError(f"{root} is not an opdiff store. Give the folder with --store.")
    Store.check_format(root)
    before, now = _size(root), time.time()
    tiers = [
        _by_age(root, *f) for f in (["values", DOWNLOADS], ["objects"], ["private", "records"])
    ]
    entries = [entry for tier in tiers for entry in tier]
    old = {path for used, path in entries if max_age_s is not None and now - used > max_age_s}
    try:
        for used, path in _by_age(root, "tmp"):
            if now - used > _SCRATCH_AGE_S:
                _remove(path)
        if old or (max_bytes is not None and before > max_bytes):
            _drop_copies(root)
        for path in old:
            _remove(path)
        excess = _size(root) - max_bytes if max_bytes is not None else 0
        for _, path in entries:
            if excess > 0 and path not in old:
                excess -= _size(path)
                _remove(path)
    except OSError as error:
        raise OpdiffError(f"Cannot prune {root}: {error.strerror}. Is it read-only?") from None
    left = _size(root)
    return before - left, left


def _drop_copies(root: Path) -> None:
    """Remove DVC's copies and the shards. The .dvc files stay, so that `dvc gc -c` stays safe.

    The default remote lies inside the store and goes too; the next sweep fills it again.
    """
    with FileLock(root / LOCK):
        own_remote = (root / DEFAULT_REMOTE).is_dir()
        for path in (*(root / PUBLISHED).glob("*"), *(root / MANIFESTS).glob("*")):
            if path.is_dir():
                _remove(path)
        _remove(root / ".dvc" / "cache")
        for name in (root / DEFAULT_REMOTE / MANIFESTS).glob("*.json") if own_remote else ():
            with contextlib.suppress(OSError, ValueError, KeyError):
                batch = json.loads(name.read_bytes())["batch"]
                _remove(root / PUBLISHED / f"{Path(batch).name}.dvc")
            _remove(root / MANIFESTS / name.name)
        _remove(root / DEFAULT_REMOTE)
