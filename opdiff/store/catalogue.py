"""What a remote holds, as far as this store has read it."""

import contextlib
import functools
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from opdiff.program.model import Json
from opdiff.store import index
from opdiff.store.dvc_repo import DvcRepo, md5_of
from opdiff.store.index import Place
from opdiff.store.keys import is_key
from opdiff.store.manifest import MANIFESTS, PACK, PUBLISHED, Manifest
from opdiff.store.store import Area

# A manifest that is merged between being listed and being read calls for another listing.
_LISTINGS = 5


class _View:
    """The manifests at one moment. It never changes, so threads read it without a lock."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self.listed = {manifest.name: manifest for manifest in manifests}
        infos = [m.contents.index for m in self.listed.values() if m.contents.index]
        replaced = {name for info in infos for name in info.replaces}
        self.current = [m for m in self.listed.values() if m.name not in replaced]
        self.indexes = [m for m in self.current if m.contents.index]

    @functools.cached_property
    def unindexed(self) -> bytes:
        return b"".join(sorted(row for manifest in self.current for row in manifest.rows()))

    @functools.cached_property
    def latest(self) -> dict[str, list[Place]]:
        places: dict[str, list[Place]] = {}
        for manifest in self.current:
            for key, time in manifest.contents.latest.items():
                places.setdefault(key, []).append(Place(time, manifest.contents.files[PACK]))
        return places


class Catalogue:
    """One thread at a time may refresh it or add to it, while any number read.

    ``unsound`` holds the objects that were found missing or damaged. While it is not ``online``,
    only what the store holds can be read.
    """

    def __init__(self, repo: DvcRepo) -> None:
        self.repo, self.store = repo, repo.store
        self.online = True
        self.unsound: set[str] = set()
        self.view = _View(())
        self._shards: dict[str, bytes] = {}

    def load_stored(self) -> None:
        """Go by the manifests that the store read last time."""
        names = [path.stem for path in (self.store.root / MANIFESTS).glob("*.json")]
        self.view = _View(filter(None, map(self._stored, names)))

    def refresh(self) -> None:
        """List the remote, read its new manifests, and bring the .dvc files into line."""
        # Taken first, as what another process pushes from now on may be missing from the listing.
        before = [p for f in (MANIFESTS, PUBLISHED) for p in (self.store.root / f).glob("*")]
        found, complete = dict(self.view.listed), False
        for _ in range(_LISTINGS):
            listed = [name.removesuffix(".json") for name in self.repo.list_files(MANIFESTS)]
            names, complete = list(filter(is_key, listed)), True
            for name in (name for name in names if name not in found):
                try:
                    if manifest := self._stored(name) or self._read(name):
                        found[name] = manifest
                except FileNotFoundError:
                    complete = False
            if complete:
                found = {name: found[name] for name in names if name in found}
                break
        if found.keys() != self.view.listed.keys():
            self.view = _View(found.values())
        self.online = True
        for manifest in self.view.current:
            self._track(manifest)
        if complete and self.view.indexes:
            self._forget(before)

    def add(self, manifest: Manifest) -> None:
        """Take in a manifest that this store has just pushed."""
        self.store.write(self._path(manifest.name), manifest.text)
        self._track(manifest)
        self.unsound.difference_update(manifest.contents.files.values())
        self.view = _View([*self.view.listed.values(), manifest])

    def _path(self, name: str) -> Path:
        return self.store.root / MANIFESTS / f"{name}.json"

    def folder(self, manifest: Manifest) -> Path:
        """For what the store keeps of an index. It is removed when the index is."""
        return self.store.root / MANIFESTS / manifest.name

    def _stored(self, name: str) -> Manifest | None:
        with contextlib.suppress(OSError):
            return Manifest.parse(name, self._path(name).read_bytes())
        return None

    def _read(self, name: str) -> Manifest | None:
        if manifest := Manifest.parse(name, self.repo.read_file(MANIFESTS, f"{name}.json")):
            self.store.write(self._path(name), manifest.text)
        return manifest

    def _track(self, manifest: Manifest) -> None:
        path = self.store.root / PUBLISHED / f"{manifest.contents.batch}.dvc"
        with contextlib.suppress(OSError):
            if path.read_bytes() == manifest.tracker():
                return
        self.store.write(path, manifest.tracker())

    def _forget(self, paths: list[Path]) -> None:
        """Remove what the store kept of batches that an index now stands for."""
        kept = {*self.view.listed, *(manifest.contents.batch for manifest in self.view.current)}
        for path in (path for path in paths if is_key(path.stem) and path.stem not in kept):
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        used = {md5 for manifest in self.view.indexes for md5 in manifest.shards}
        self._shards = {md5: table for md5, table in self._shards.copy().items() if md5 in used}

    def places(self, area: Area, key: str) -> list[Place]:
        """Where an entry lies, newest first, leaving out what is known to be unsound."""
        view = self.view
        if area == "latest":
            found = view.latest.get(key, [])
        else:
            raw = bytes.fromhex(key)
            found = index.find(view.unindexed, area, raw)
            for manifest in view.indexes:
                md5 = manifest.shards[index.shard_of(raw, len(manifest.shards))]
                found += index.find(self.shard(manifest, md5), area, raw)
        return sorted({place for place in found if place.md5 not in self.unsound}, reverse=True)

    def shard(self, manifest: Manifest, md5: str) -> bytes:
        """A shard, kept in the store once it has been read. One that is lost holds nothing."""
        if (table := self._shards.get(md5)) is None:
            path = self.folder(manifest) / md5
            with self.copy(md5, path) as copy:
                table = copy.read_bytes() if copy else b""
            if table and not path.is_file():
                self.keep(manifest, md5, table)
            self._shards[md5] = table
        return table

    def keep(self, manifest: Manifest, name: str, content: bytes) -> None:
        self.store.write(self.folder(manifest) / name, content)

    def read_json(self, md5: str) -> Json:
        """A pack or a list of redone keys. One that is lost holds nothing."""
        with self.copy(md5) as copy, contextlib.suppress(ValueError):
            if copy and isinstance(content := json.loads(copy.read_bytes()), dict):
                return content
        self.unsound.add(md5)
        return {}

    @contextlib.contextmanager
    def copy(self, md5: str, *stored: Path) -> Iterator[Path | None]:
        """A verified scratch copy of an object, or None if there is no sound one."""
        scratch = self.store.scratch / uuid.uuid4().hex
        scratch.parent.mkdir(parents=True, exist_ok=True)
        try:
            if self._obtain(md5, [*stored, self.repo.cached(md5)], scratch):
                yield scratch
            else:
                self.unsound.add(md5)
                yield None
        finally:
            scratch.unlink(missing_ok=True)

    def _obtain(self, md5: str, stored: list[Path], target: Path) -> bool:
        for path in stored:
            with contextlib.suppress(OSError):
                if md5_of(shutil.copyfile(path, target)) == md5:
                    return True
                path.unlink()
        if not self.online:
            raise ConnectionError("it did not answer earlier")
        try:
            self.repo.download(md5, target)
        except FileNotFoundError:
            return False
        return md5_of(target) == md5
