"""Share a store through a DVC remote.

Each run adds a *batch* under ``published/``: its new records in one file, and the exports that they
name. A remote holds only objects named by md5, so the run also appends a *manifest* that lists the
batch's keys and hashes. From the manifests any store can rebuild its .dvc files and find a record.
"""

import contextlib
import json
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opdiff.errors import StoreError
from opdiff.program.model import Json
from opdiff.store.dvc_repo import DvcRepo
from opdiff.store.keys import digest, is_key
from opdiff.store.store import FORMAT, REDONE, Area, Store

PUBLISHED = "published"
MANIFESTS = "manifests"
_PACK = "records.json"
_MD5 = re.compile(r"[0-9a-f]{32}(\.dir)?")


@dataclass
class Transfer:
    """What a run exchanged with the remote."""

    fetched: int = 0
    pushed: int = 0
    warnings: list[str] = field(default_factory=list)


def _parse(name: str, content: bytes) -> Json | None:
    """A manifest is named by its own hash. One that is damaged, or too new, is passed over."""
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        manifest: Json = json.loads(content)
        hashes = [manifest["dvc"]["md5"], *manifest["files"].values()]
        keys = [manifest["batch"], manifest["pack"], *manifest["records"], *manifest["latest"]]
        keys += [key for key, when in manifest.get(REDONE, {}).items() if when > 0]
        sound = digest(content) == name and manifest["format"] <= FORMAT and manifest["time"] > 0
        if sound and all(map(_MD5.fullmatch, hashes)) and all(map(is_key, keys)):
            return manifest
    return None


class Remote:
    """Nothing here fails a run: trouble with the remote becomes a warning."""

    def __init__(self, store: Store, settings: Json, *, weights: bool, values: bool) -> None:
        self.store, self.repo = store, DvcRepo(store.root, settings)
        self.share_weights, self.share_values = weights, values
        self.url = re.sub(r"//[^/@]*@", "//", settings["url"])
        self.transfer = Transfer()
        self._reachable = True
        self._places: dict[str, list[Json]] = {}
        self._packs: dict[str, Json] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _tolerating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            self._reachable = False
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            self.transfer.warnings.append(
                f"Could not {doing} the remote {self.url}: {cause}. The results are kept in the "
                "store, and the next run pushes them."
            )

    def connect(self) -> None:
        """Read the manifests, and take over what the latest run elsewhere saw.

        Records that were redone elsewhere are dropped, to be fetched anew.
        """
        folder = self.store.root / MANIFESTS
        names = [path.stem for path in folder.glob("*.json")]
        with self._tolerating("read"):
            listed = [name.removesuffix(".json") for name in self.repo.list_files(MANIFESTS)]
            names = list(filter(is_key, listed))
        manifests = [manifest for name in names if (manifest := self._manifest(name))]
        for manifest in sorted(manifests, key=lambda manifest: manifest["time"]):
            self._learn(manifest)
        for name in [name for name in self._places if name.startswith("latest/")]:
            key = name.removeprefix("latest/")
            own = (self.store.get("latest", key) or {}).get("time", 0)
            if self._places[name][0]["latest"][key] > own:
                self.fetch("latest", key)
        for manifest in manifests:
            for key, when in manifest.get(REDONE, {}).items():
                if (self.store.get("records", key) or {}).get(REDONE, 0) < when:
                    self.store.discard("records", key)

    def _manifest(self, name: str) -> Json | None:
        path = self.store.root / MANIFESTS / f"{name}.json"
        with contextlib.suppress(OSError):
            if manifest := _parse(name, path.read_bytes()):
                return manifest
        with self._tolerating("read"):
            if self._reachable and (
                manifest := _parse(name, text := self.repo.read_file(MANIFESTS, path.name))
            ):
                self.store.write(path, text)
                return manifest
        return None

    def _learn(self, manifest: Json) -> None:
        names = [f"{area}/{key}" for area in ("records", "latest") for key in manifest[area]]
        for name in (*names, *manifest["files"]):
            self._places.setdefault(name, []).insert(0, manifest)
        tracker = self.store.root / PUBLISHED / f"{manifest['batch']}.dvc"
        entry = {key: manifest["dvc"].get(key) for key in ("md5", "size", "nfiles")}
        # JSON is YAML too.
        content = json.dumps(
            {"outs": [{**entry, "hash": "md5", "path": manifest["batch"]}]}
        ).encode()
        if not tracker.is_file() or tracker.read_bytes() != content:
            self.store.write(tracker, content)

    def fetch(self, area: Area, key: str) -> bool:
        """Bring one entry into the store, verified. False if the remote has no sound copy."""
        name = f"{area}/{key}"
        with self._lock:
            for manifest in list(self._places.get(name, ())):
                if self._take(manifest, area, key):
                    self.transfer.fetched += 1
                    break
                if self._reachable:
                    self._places[name].remove(manifest)
            else:
                return False
        record = self.store.get(area, key) if area == "records" else None
        # Element values that were not shared are no reason to measure again.
        if record and record.pop("has_private", False) and not self.fetch("private", key):
            self.store.put(area, key, record)
        return True

    def _take(self, manifest: Json, area: Area, key: str) -> bool:
        if area in ("records", "latest"):
            record = self._pack(manifest).get(area, {}).get(key)
            if record is not None:
                self.store.put(area, key, record)
            return record is not None
        for _ in self._copies(manifest, f"{area}/{key}", self.store.path(area, key)):
            if (
                self.store.get(area, key)
                if area == "private"
                else self.store.holds(area, key, True)
            ):
                return True
        return False

    def _pack(self, manifest: Json) -> Json:
        if manifest["pack"] not in self._packs:
            self._packs[manifest["pack"]] = {}
            scratch = self.store.root / "tmp" / uuid.uuid4().hex
            for _ in self._copies(manifest, _PACK, scratch):
                if digest(content := scratch.read_bytes()) == manifest["pack"]:
                    self._packs[manifest["pack"]] = json.loads(content)
                    break
            scratch.unlink(missing_ok=True)
        return self._packs[manifest["pack"]]

    def _copies(self, manifest: Json, name: str, target: Path) -> Iterator[None]:
        """Put each available copy of a file at target. The caller stops at a sound one."""
        pulled = self.store.root / PUBLISHED / manifest["batch"] / name
        if pulled.is_file():
            with self.store.writing(target) as scratch:
                shutil.copyfile(pulled, scratch)
            yield
        md5, scratch = manifest["files"].get(name), self.store.root / "tmp" / uuid.uuid4().hex
        with self._tolerating("read"), contextlib.suppress(FileNotFoundError):
            if self._reachable and md5:
                self.repo.download(md5, scratch)
        if self._reachable and scratch.is_file():
            with self.store.writing(target) as staged:
                scratch.replace(staged)
            yield
            # DVC never overwrites an object that is there, so a damaged one must go first.
            with contextlib.suppress(Exception):
                self.repo.delete(md5)
        scratch.unlink(missing_ok=True)

    def publish(self, recomputed: Collection[str]) -> None:
        """Push every record that the remote lacks, and those that this run computed anew."""
        if not self._reachable:
            return
        pack: Json = {"records": {}, "latest": {}}
        redone = list((self.store.root / REDONE).glob("*"))
        recomputed = {*recomputed, *(path.name for path in redone)}
        for key in sorted(self.store.entries("records")):
            lacking = key in recomputed or not self._places.get(f"records/{key}")
            if lacking and (record := self.store.get("records", key)) is not None:
                pack["records"][key] = record
        for key in sorted(self.store.entries("latest")):
            known = [manifest["latest"][key] for manifest in self._places.get(f"latest/{key}", ())]
            if (record := self.store.get("latest", key)) and record["time"] > max(known, default=0):
                pack["latest"][key] = record
        if pack["records"] or pack["latest"]:
            with self._tolerating("push to"):
                self._push(pack)
                for path in redone:
                    path.unlink(missing_ok=True)

    def _files(self, records: Json) -> Iterator[tuple[Area, str]]:
        for key, record in records.items():
            if self.share_weights or not record.get("holds_weights"):
                yield from (("objects", name) for name in record.get("objects", ()))
            if self.share_values:
                yield from (("values", ref[0]) for ref in record.get("refs", ()))
                yield "private", key

    def _push(self, pack: Json) -> None:
        content = json.dumps(pack, separators=(",", ":")).encode()
        folder = self.store.root / PUBLISHED / digest(uuid.uuid4().bytes)
        try:
            self.store.write(folder / _PACK, content)
            for area, key in dict.fromkeys(self._files(pack["records"])):
                sound = self.store.holds(area, key, verify=area != "private")
                if sound and not self._places.get(f"{area}/{key}"):
                    _link(self.store.path(area, key), folder / area / key)
            entry, files = self.repo.push(folder)
            manifest = {
                "format": FORMAT, "time": time.time(), "batch": folder.name, "dvc": entry,
                "pack": digest(content), "files": files, "records": list(pack["records"]),
                "latest": {key: record["time"] for key, record in pack["latest"].items()},
                REDONE: {k: r[REDONE] for k, r in pack["records"].items() if REDONE in r},
            }  # fmt: skip
            text = json.dumps(manifest).encode()
            path = self.store.root / MANIFESTS / f"{digest(text)}.json"
            self.store.write(path, text)
            # The manifest comes last, so that it never names what is not there.
            self.repo.write_file(path, MANIFESTS, path.name)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            folder.with_suffix(".dvc").unlink(missing_ok=True)
            raise
        self._learn(manifest)
        self.transfer.pushed += len(pack["records"])


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
