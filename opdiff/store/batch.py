"""Put a batch together, and push it."""

import contextlib
import json
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from opdiff.program.model import Json
from opdiff.store.catalogue import Catalogue
from opdiff.store.dvc_repo import link, listing, md5_of
from opdiff.store.keys import digest
from opdiff.store.manifest import MANIFESTS, PACK, Contents, Folder, IndexInfo, Manifest
from opdiff.store.store import FORMAT, REDONE, Area


class Batch:
    """Files wait in a scratch folder, where other processes cannot replace or prune them."""

    def __init__(self, catalogue: Catalogue, folder: Path) -> None:
        self.catalogue, self.store, self.folder = catalogue, catalogue.store, folder
        self.files: dict[str, str] = {}

    @classmethod
    @contextlib.contextmanager
    def open(cls, catalogue: Catalogue) -> Iterator["Batch"]:
        folder = catalogue.store.scratch / digest(uuid.uuid4().bytes)
        try:
            yield cls(catalogue, folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def write(self, name: str, content: bytes) -> str:
        """Add a file, and give its md5."""
        self.store.write(self.folder / name, content)
        self.files[name] = md5_of(self.folder / name)
        return self.files[name]

    def take(self, area: Area, key: str) -> None:
        """Add an entry of the store, if it is there and sound."""
        with contextlib.suppress(FileNotFoundError):
            if self.store.holds(area, key, verify=True):
                link(self.store.path(area, key), self.folder / area / key)
                self.files[f"{area}/{key}"] = md5_of(self.folder / area / key)

    def push(
        self,
        records: Json,
        latest: Json,
        index: IndexInfo | None = None,
        inherited: Iterable[str] = (),
        inherited_size: int = 0,
    ) -> Manifest:
        """``inherited`` are objects already in the remote, which this batch names from now on."""
        pack = json.dumps({"records": records, "latest": latest}, separators=(",", ":")).encode()
        self.write(PACK, pack)
        objects = {md5: self.folder / name for name, md5 in self.files.items()}
        size = inherited_size + sum(path.stat().st_size for path in objects.values())
        named = self.files | {f"merged/{md5}": md5 for md5 in inherited}
        self.store.write(tree := self.folder / "listing", listing(named))
        folder = Folder(f"{md5_of(tree)}.dir", size, len(named))
        contents = Contents(
            format=FORMAT, time=time.time(), batch=self.folder.name, dvc=folder, pack=digest(pack),
            files=self.files, records=list(records), index=index,
            latest={key: record["time"] for key, record in latest.items()},
            redone={key: record[REDONE] for key, record in records.items() if REDONE in record},
        )  # fmt: skip
        manifest, repo = Manifest.of(contents), self.catalogue.repo
        self.store.write(self.folder / "manifest", manifest.text)
        # Each step names only what is already there.
        repo.upload(objects)
        repo.upload({folder.md5: tree})
        repo.write_file(self.folder / "manifest", MANIFESTS, f"{manifest.name}.json")
        self.catalogue.add(manifest)
        return manifest
