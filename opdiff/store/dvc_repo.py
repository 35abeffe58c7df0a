"""The store as a DVC repository: its configuration, and transfers to and from its remote.

Transfers use DVC's file systems and its layout of objects. `dvc add` and `dvc push` would read
every .dvc file of the store each time, and keep another copy of each file in DVC's cache.
"""

import contextlib
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from opdiff.program.model import Json
from opdiff.store.remote_settings import (
    DEFAULT_REMOTE,
    REMOTE_NAME,
    open_filesystem,
)
from opdiff.store.store import Store
from opdiff.urls import without_credentials

LOCK = "dvc.mutex"


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def listing(files: Mapping[str, str]) -> bytes:
    """DVC's object for a folder, from the md5 of each file in it."""
    return json.dumps([{"md5": files[name], "relpath": name} for name in sorted(files)]).encode()


def link(source: Path, target: Path) -> None:
    """Give a file a second name, or copy it where that cannot be done."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def object_parts(md5: str) -> tuple[str, ...]:
    return "files", "md5", md5[:2], md5[2:]


class DvcRepo:
    """Any number of threads and processes may use it at once."""

    def __init__(self, store: Store, settings: Json) -> None:
        self.store, self.settings = store, settings
        self._inside_store = settings["url"] == str(store.root / DEFAULT_REMOTE)

    def configure(self) -> None:
        """Let DVC's own commands work in the store. Credentials go to a file of their own.

        Where the store lies in a DVC project of the user's, their config is left as it is.
        """
        if (self.store.root / ".dvc" / "config").exists():
            core = self._read("config").get("core")
            if not isinstance(core, dict) or core.get("remote") != REMOTE_NAME:
                return
        remote = f'remote "{REMOTE_NAME}"'
        core = {"no_scm": True, "analytics": False, "check_update": False, "remote": REMOTE_NAME}
        shared = {"core": core, "cache": {"type": "reflink,hardlink,copy"}}
        self._edit(
            "config",
            {**shared, remote: {"url": without_credentials(self.settings["url"])}},
            remote,
            0o666,
        )
        self._edit("config.local", {remote: self.settings}, remote, 0o600)

    def _read(self, name: str) -> Any:
        # DVC's own editor writes only ASCII, though it reads any path.
        from configobj import ConfigObj, ConfigObjError  # type: ignore[import-untyped]

        try:
            text = os.fsdecode((self.store.root / ".dvc" / name).read_bytes())
            return ConfigObj(text.splitlines(), interpolation=False)
        except (OSError, ConfigObjError):
            return ConfigObj(interpolation=False)

    def _edit(self, name: str, sections: Json, replaced: str, mode: int) -> None:
        config, path = self._read(name), self.store.root / ".dvc" / name
        config.pop(replaced, None)
        config.merge(sections)
        with self.store.writing(path) as scratch:
            scratch.touch(mode)
            scratch.write_bytes(os.fsencode("\n".join([*config.write(), ""])))

    @functools.cached_property
    def _opened(self) -> tuple[Any, str]:
        return open_filesystem(self.settings)

    @property
    def _fs(self) -> Any:
        return self._opened[0]

    def _path(self, *parts: str) -> str:
        return str(self._fs.join(self._opened[1], *parts))

    def unpruned(self) -> contextlib.AbstractContextManager[object]:
        """Hold off pruning, which removes a remote that lies inside the store."""
        return FileLock(self.store.root / LOCK) if self._inside_store else contextlib.nullcontext()

    def list_files(self, folder: str) -> list[str]:
        fs, path = self._fs, self._path(folder)
        if fs.protocol == "local":
            fs.makedirs(path, exist_ok=True)
        with contextlib.suppress(AttributeError):
            fs.fs.invalidate_cache()
        try:
            return [fs.name(entry) for entry in fs.ls(path, detail=False)]
        except FileNotFoundError:
            return []

    def read_file(self, folder: str, name: str) -> bytes:
        return bytes(self._fs.cat_file(self._path(folder, name)))

    def write_file(self, source: Path, folder: str, name: str) -> None:
        self._put({self._path(folder, name): source})

    def remove_file(self, folder: str, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.rm_file(self._path(folder, name))

    def cached(self, md5: str) -> Path:
        """Where `dvc pull` leaves an object."""
        return self.store.root.joinpath(".dvc", "cache", *object_parts(md5))

    def download(self, md5: str, target: Path) -> None:
        with (
            self._fs.open(self._path(*object_parts(md5)), "rb") as source,
            target.open("wb") as file,
        ):
            shutil.copyfileobj(source, file, 2**20)

    def upload(self, objects: Mapping[str, Path]) -> None:
        """Send files by their md5. They replace what is there, which may be damaged."""
        self._put({self._path(*object_parts(md5)): source for md5, source in objects.items()})

    def _put(self, sources: Mapping[str, Path]) -> None:
        from dvc.fs import generic, localfs

        if self._inside_store:
            for target, source in sources.items():
                with self.store.writing(Path(target)) as scratch:
                    link(source, scratch)
                # Renaming does nothing where both names are already one file.
                scratch.unlink(missing_ok=True)
            return
        for folder in set(map(self._fs.parent, sources)):
            self._fs.makedirs(folder, exist_ok=True)
        generic.copy(localfs, [str(path) for path in sources.values()], self._fs, list(sources))
