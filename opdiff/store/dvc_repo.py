"""The store as a DVC repository: its configuration, and transfers to and from its remote."""

import contextlib
import json
import logging
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from opdiff import telemetry
from opdiff.errors import OpdiffError
from opdiff.options import suggest
from opdiff.program.model import Json

REMOTE_NAME = "opdiff"
DEFAULT_REMOTE = "remote"
LOCK = "dvc.mutex"
_S3_PATIENCE = {"connect_timeout": 10, "read_timeout": 60}


def _config(dvc_dir: Path) -> Any:
    telemetry.turn_off()
    from dvc.config import Config

    # DVC's progress bars and advice are for its own command line.
    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return Config(str(dvc_dir))


def resolve_remote(given: str | None, options: Json, base: Path, store: Path) -> Json:
    """DVC's settings for a remote given as a URL, a path, a name, or not at all.

    A name is looked up in the DVC repository around base, whose default remote also serves when
    none is given. opdiff keeps to a folder of its own there, so that `dvc gc -c` on either side
    cannot delete the other's files.
    """
    repository = next((p for p in (base, *base.parents) if (p / ".dvc" / "config").is_file()), None)
    settings: Json = {"url": str(store.absolute() / DEFAULT_REMOTE)}
    theirs: Json = {}
    if repository and repository != store.absolute():
        try:
            theirs = _config(repository / ".dvc")
        except Exception as error:
            raise OpdiffError(f"Cannot read the DVC config in {repository}: {error}") from None
    name = given or theirs.get("core", {}).get("remote", "")
    if name.lower() in theirs.get("remote", {}):
        settings = dict(theirs["remote"][name.lower()])
        settings["url"] = f"{settings['url'].rstrip('/')}/{REMOTE_NAME}"
    elif given:
        url = given.removeprefix("file://")
        settings["url"] = url if "://" in url else str((base / Path(url).expanduser()).resolve())
    if settings["url"].startswith("s3://"):
        settings = _S3_PATIENCE | settings
    settings |= {**options, "verify": True}
    _validate(settings)
    return settings


def _validate(settings: Json) -> None:
    _config(Path("/nonexistent"))
    from dvc.config_schema import REMOTE_SCHEMAS, ByUrl

    scheme = settings["url"].partition("://")[0] if "://" in settings["url"] else ""
    try:
        ByUrl(REMOTE_SCHEMAS)(settings)
    except Exception as error:
        known = [str(key) for key in REMOTE_SCHEMAS.get(scheme, ())]
        near = "".join(suggest(key, known) for key in settings if key not in known)
        raise OpdiffError(f"remote: DVC does not accept these settings: {error}.{near}") from None


class DvcRepo:
    """One process at a time works on the repository."""

    def __init__(self, root: Path, remote: Json) -> None:
        self.root, self.remote = root, remote
        self._odb: Any = None

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        # DVC's site cache remembers what a remote held, and would skip objects lost since.
        with FileLock(self.root / LOCK), tempfile.TemporaryDirectory(dir=self.root / "tmp") as site:
            self._configure()
            from dvc.repo import Repo

            with Repo(str(self.root), config={"core": {"site_cache_dir": site}}) as repo:
                yield repo

    def _configure(self) -> None:
        folder = self.root / ".dvc"
        folder.mkdir(exist_ok=True)
        # Left half-written by a killed run, these would block every later one.
        (folder / "tmp" / "rwlock").unlink(missing_ok=True)
        try:
            config = _config(folder)
        except Exception:
            for name in ("config", "config.local"):
                (folder / name).unlink(missing_ok=True)
            config = _config(folder)
        with config.edit(validate=False) as shared:
            shared["core"].update(
                no_scm=True, analytics=False, check_update=False, remote=REMOTE_NAME
            )
            shared["cache"]["type"] = "reflink,hardlink,copy"
            shared["remote"][REMOTE_NAME] = {"url": self.remote["url"]}
        (folder / "config.local").touch(0o600)
        with config.edit("local", validate=False) as local:
            local["remote"][REMOTE_NAME] = dict(self.remote)

    @property
    def odb(self) -> Any:
        if self._odb is None:
            with self._open() as repo:
                self._odb = repo.cloud.get_remote_odb(REMOTE_NAME)
        return self._odb

    def _beside(self, *parts: str) -> str:
        """A path in the remote beside DVC's own ``files/md5``."""
        fs = self.odb.fs
        return str(fs.join(fs.parent(fs.parent(self.odb.path)), *parts))

    def list_files(self, folder: str) -> list[str]:
        fs, path = self.odb.fs, self._beside(folder)
        if fs.protocol == "local":
            fs.makedirs(path, exist_ok=True)
        with contextlib.suppress(AttributeError):
            fs.fs.invalidate_cache()
        try:
            return [fs.name(entry) for entry in fs.ls(path, detail=False)]
        except FileNotFoundError:
            return []

    def read_file(self, folder: str, name: str) -> bytes:
        return bytes(self.odb.fs.cat_file(self._beside(folder, name)))

    def write_file(self, source: Path, folder: str, name: str) -> None:
        self.odb.fs.put_file(str(source), self._beside(folder, name))

    def download(self, md5: str, target: Path) -> None:
        with self.odb.fs.open(self.odb.oid_to_path(md5), "rb") as source, target.open("wb") as file:
            shutil.copyfileobj(source, file)

    def delete(self, md5: str) -> None:
        self.odb.fs.remove(self.odb.oid_to_path(md5))

    def push(self, folder: Path) -> tuple[Json, dict[str, str]]:
        """Track and push a folder. Returns its entry for a .dvc file, and each file's md5."""
        with self._open() as repo:
            (stage,) = repo.add(str(folder))
            repo.push([stage.path], remote=REMOTE_NAME)
            (output,) = stage.outs
            md5 = output.hash_info.value
            listing = json.loads(Path(repo.cache.local.oid_to_path(md5)).read_bytes())
            entry = {"md5": md5, "size": output.meta.size, "nfiles": output.meta.nfiles}
        return entry, {item["relpath"]: item["md5"] for item in listing}
