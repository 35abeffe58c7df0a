"""Make models and inputs local: download from any fsspec URL, and unpack archives."""

import contextlib
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from opdiff.errors import OpdiffError
from opdiff.program.images import pixels, toolkits
from opdiff.program.locate import head, models_in
from opdiff.store import network, unpack
from opdiff.store.keys import digest_file, key
from opdiff.store.network import RequestError
from opdiff.store.store import DOWNLOADS, Store
from opdiff.urls import without_credentials

_PROGRAMS = (".json", ".pdmodel")
_WANTED: tuple[str, ...] = (
    *_PROGRAMS,
    ".pdiparams",
    ".npz",
    ".npy",
    ".onnx",
    "__model__",
    "__params__",
)
_WANTED += (*pixels.SUFFIXES, *toolkits.SUFFIXES)
# What a file system says of a file that changes whenever its content does.
_STAMPS = ("ETag", "etag", "md5Hash", "Content-MD5", "blob_id", "Last-Modified", "mtime", "created")
_PARAMETER = re.compile(rb'"#"\s*:\s*"(p|0\.parameter)"')


def is_url(source: str) -> bool:
    return "://" in source


def _filesystem(url: str) -> tuple[Any, str]:
    try:
        return network.open_url(url)
    except (ImportError, ValueError) as error:
        raise OpdiffError(
            f"Cannot open {url}: {error}. s3:// needs the extra opdiff[s3], and hf:// "
            "the extra opdiff[hf]."
        ) from None


def glob_urls(pattern: str) -> list[str]:
    fs, path = _filesystem(pattern)
    try:
        found = network.retrying(pattern, lambda: fs.glob(path))
    except RequestError as error:
        raise OpdiffError(f"Cannot list {pattern}: {error}. {error.advice}") from None
    return sorted(map(fs.unstrip_protocol, found))


def _once(store: Store, name: str, fill: Callable[[Path], None]) -> Path:
    """A folder of the store that is filled once, and appears only when it is complete."""
    folder = store.root / DOWNLOADS / name
    try:
        if not folder.is_dir():
            folder.parent.mkdir(exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=store.root / "tmp"))
            try:
                fill(scratch)
                scratch.rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
        os.utime(folder)
    except OSError as error:
        if error.errno is None or isinstance(error, FileNotFoundError):
            raise
        raise OpdiffError(f"Cannot write to {folder.parent}: {error.strerror}.") from None
    return folder


@dataclass
class _Listing:
    """The remote files to fetch, by their local names, and why the weights are not among them."""

    files: dict[str, dict[str, Any]]
    weights_denied: RequestError | None = None


def _list_file(fs: Any, path: str, name: str) -> _Listing:
    with network.classifying():
        listing, suffix = _Listing({name: fs.info(path)}), PurePosixPath(name).suffix
    if suffix in _PROGRAMS:
        weights = name.removesuffix(suffix) + ".pdiparams"
        try:
            with network.classifying():
                listing.files[weights] = fs.info(path.rpartition(suffix)[0] + ".pdiparams")
        except RequestError as error:
            if error.kind not in ("missing", "denied"):
                raise
            if error.kind == "denied":
                listing.weights_denied = RequestError("denied", f"for {weights}, {error}")
    return listing


def _list_folder(fs: Any, path: str) -> _Listing:
    prefix = path.rstrip("/") + "/"
    with network.classifying():
        files = fs.find(prefix, maxdepth=2)
        files = [
            file for file in files if file.startswith(prefix) and file.lower().endswith(_WANTED)
        ]
        if not files:
            raise FileNotFoundError(path)
        return _Listing({unquote(file.removeprefix(prefix)): fs.info(file) for file in files})


def _list(fs: Any, path: str, name: str) -> _Listing:
    """A source is a file, a folder, or a program's name without its suffix."""
    if name.lower().endswith((*unpack.SUFFIXES, *_WANTED)):
        return _list_file(fs, path, name)
    errors = []
    for suffix in ("", *_PROGRAMS):
        try:
            return (
                _list_file(fs, path + suffix, name + suffix) if suffix else _list_folder(fs, path)
            )
        except RequestError as error:
            if error.kind not in ("missing", "denied"):
                raise
            errors.append(error)
    raise next((error for error in errors if error.kind == "denied"), errors[0])


def _download_once(store: Store, url: str) -> Path:
    fs, path = _filesystem(url)
    name = PurePosixPath(without_credentials(url)).name
    listing = _list(fs, path, name)
    stamps = {
        local: [info.get("size"), [str(info[s]) for s in _STAMPS if s in info] or uuid.uuid4().hex]
        for local, info in listing.files.items()
    }

    def fill(folder: Path) -> None:
        for local, info in listing.files.items():
            target = unpack.inside(folder, local, without_credentials(url))
            target.parent.mkdir(parents=True, exist_ok=True)
            with network.classifying():
                fs.get_file(info["name"], str(target))

    folder = _once(store, key(without_credentials(url), stamps), fill)
    if listing.weights_denied:
        # A bucket that may not be listed answers 403 for a file that it does not have.
        program = folder / next(iter(listing.files))
        if program.suffix != ".json" or _PARAMETER.search(program.read_bytes()):
            raise listing.weights_denied
    return folder / name if name in listing.files else folder


def _download(store: Store, url: str, warn: Callable[[str], None] | None) -> Path:
    # The whole URL, since a query may be what chooses the model.
    slot = key("download", url)
    last = store.get("private", slot)
    stored: Path | None = store.root / DOWNLOADS / last["path"] if last else None
    try:
        path = network.retrying(
            url, lambda: _download_once(store, url), has_fallback=bool(stored and stored.exists())
        )
    except RequestError as error:
        if error.kind != "transient" or not (last and stored and stored.exists()):
            raise OpdiffError(f"Cannot download {url}: {error}. {error.advice}") from None
        with contextlib.suppress(OSError):
            os.utime(store.root / DOWNLOADS / PurePosixPath(last["path"]).parts[0])
        store.touch("private", slot)
        if warn:
            when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(last["time"]))
            warn(
                f"Could not download {without_credentials(url)}: {error}. The stored copy was "
                f"used, which was current on {when}."
            )
        return stored
    relative = path.relative_to(store.root / DOWNLOADS).as_posix()
    store.put("private", slot, {"path": relative, "time": time.time()})
    return path


def localise(store: Store, source: str, warn: Callable[[str], None] | None = None) -> Path:
    """The local file or folder for a path or URL. An unchanged source is not fetched twice.

    If its server stays out of reach, the copy last downloaded is used, and ``warn`` is told so.
    """
    path = _download(store, source, warn) if is_url(source) else Path(source)
    if not (path.name.lower().endswith(unpack.SUFFIXES) and path.is_file()):
        return path
    head(path, "the archive")
    folder = _once(store, digest_file(path), lambda to: unpack.unpack(path, to, source))
    # Zoos wrap a model in a folder or two, and macOS adds files of its own.
    while not models_in(folder):
        entries = [e for e in folder.iterdir() if not e.name.startswith((".", "__MACOSX"))]
        folders = [entry for entry in entries if entry.is_dir()]
        if len(folders) != 1 or any(
            e.suffix in (".npz", ".npy") or pixels.is_image(e) for e in entries
        ):
            break
        folder = folders[0]
    return folder


def keep_folder(store: Store, folder: Path) -> Path:
    """A copy of a folder of files in the store, named by what they hold."""

    def fill(copy: Path) -> None:
        shutil.copytree(folder, copy, dirs_exist_ok=True)

    return _once(store, key({file.name: digest_file(file) for file in folder.iterdir()}), fill)
