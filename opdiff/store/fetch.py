"""Make models and inputs local: download from any fsspec URL, and unpack archives."""

import contextlib
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from opdiff.errors import OpdiffError
from opdiff.program.external_data import external_files
from opdiff.program.folders import is_hidden, walk
from opdiff.program.images import pixels
from opdiff.program.locate import head, models_in
from opdiff.store import network, unpack
from opdiff.store.keys import digest_file, key
from opdiff.store.listing import info_beside, list_source, name_of
from opdiff.store.network import RequestError
from opdiff.store.store import DOWNLOADS, Store
from opdiff.urls import split_query, without_credentials

Role = Literal["model", "inputs", "onnx"]

# Raise this when what was downloaded or unpacked before may be wrong or incomplete.
_REVISION = 2
# What a file system says of a file that changes whenever its content does.
_HASHES = ("ETag", "etag", "md5Hash", "Content-MD5", "blob_id")
_STAMPS = (*_HASHES, "Last-Modified", "mtime", "created")
_PARAMETER = re.compile(rb'"#"\s*:\s*"(p|0\.parameter)"')


def is_url(source: str) -> bool:
    return "://" in source


def glob_urls(pattern: str) -> list[str]:
    """Each match has the pattern's host, login and query."""

    def matches() -> list[str]:
        fs, path = network.open_url(pattern)
        before, found, after = "".join(split_query(pattern)).partition(path)
        return [
            before + match + after.lstrip("/") if found else fs.unstrip_protocol(match)
            for match in sorted(fs.glob(path))
        ]

    try:
        return network.retrying(pattern, matches)
    except RequestError as error:
        raise OpdiffError(f"Cannot list {pattern}: {error}. {error.advice}") from None


def _once(store: Store, name: str, fill: Callable[[Path], None]) -> Path:
    """A folder of the store that is filled once, and appears only when it is complete."""
    folder = store.root / DOWNLOADS / name
    try:
        if not folder.is_dir():
            folder.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=store.scratch, ignore_cleanup_errors=True) as new:
                try:
                    fill(Path(new))
                    Path(new).rename(folder)
                except OSError:
                    if not folder.is_dir():
                        raise
        os.utime(folder)
    except OSError as error:
        if error.errno is None or isinstance(error, FileNotFoundError):
            raise
        raise OpdiffError(f"Cannot write to {folder.parent}: {error.strerror}.") from None
    return folder


def _get_files(store: Store, url: str, fs: Any, files: dict[str, dict[str, Any]]) -> Path:
    stamps = {
        local: [info.get("size"), [str(info[s]) for s in _STAMPS if s in info] or uuid.uuid4().hex]
        for local, info in files.items()
    }
    # A query may only sign the URL, or it may choose among files of one size and time.
    query = "" if all(info.keys() & _HASHES for info in files.values()) else split_query(url)[1]

    def fill(folder: Path) -> None:
        for local, info in files.items():
            target = unpack.inside(folder, local, url)
            target.parent.mkdir(parents=True, exist_ok=True)
            with network.classifying():
                fs.get_file(info["name"], str(target))

    return _once(store, key(_REVISION, without_credentials(url), query, stamps), fill)


def _download_once(store: Store, url: str, is_model: bool) -> Path:
    fs, path = network.open_url(url)
    name, listing = name_of(path), list_source(fs, path, is_model)
    folder = _get_files(store, url, fs, listing.files)
    if listing.weights_denied:
        # A bucket that may not be listed answers 403 for a file that it does not have.
        program = folder / next(iter(listing.files))
        if program.suffix != ".json" or _PARAMETER.search(program.read_bytes()):
            raise listing.weights_denied
    if name not in listing.files:
        return folder
    if name.lower().endswith(".onnx") and (names := external_files(folder / name)):
        for other in names:
            unpack.inside(folder, other, url)
            listing.files[other] = info_beside(fs, path, other)
        folder = _get_files(store, url, fs, listing.files)
    return folder / name


def _download(store: Store, url: str, is_model: bool, warn: Callable[[str], None] | None) -> Path:
    # The whole URL, since a query may be what chooses the model.
    slot = key("download", _REVISION, url, is_model)
    last = store.get("private", slot)
    stored: Path | None = store.root / DOWNLOADS / last["path"] if last else None
    try:
        path = network.retrying(
            url,
            lambda: _download_once(store, url, is_model),
            has_fallback=bool(stored and stored.exists()),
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


def _unwrapped(folder: Path) -> Path:
    """Zoos wrap what they pack in a folder or two."""
    while not models_in(folder):
        entries = [e for e in folder.iterdir() if not is_hidden(e.relative_to(folder))]
        folders = [entry for entry in entries if entry.is_dir()]
        if len(folders) != 1 or any(
            e.suffix in (".npz", ".npy") or pixels.is_image(e) for e in entries
        ):
            break
        folder = folders[0]
    return folder


def _find_in_archive(top: Path, role: Role, source: str) -> Path:
    """The folder of the inputs or of the one model, or the one ONNX file."""
    folder = _unwrapped(top)
    if role == "inputs":
        return folder
    if role == "model":
        found = models_in(folder) or [m for inner, _ in walk(folder) for m in models_in(inner)]
    else:
        found = sorted(filter(Path.is_file, top.rglob("*.onnx")))
    found = [path for path in found if not is_hidden(path.relative_to(top))]
    if len(found) > 1:
        names = ", ".join(path.relative_to(top).as_posix() for path in found)
        raise OpdiffError(f"{source} holds {len(found)} models ({names}). Unpack it and give one.")
    if role == "model":
        return found[0].parent if found else folder
    if not found:
        raise OpdiffError(f"{source} holds no .onnx file. Give the exported file.")
    return found[0]


def localise(
    store: Store, source: str, warn: Callable[[str], None] | None = None, role: Role = "model"
) -> Path:
    """The local file or folder for a path or URL. An unchanged source is not fetched twice.

    If its server stays out of reach, the copy last downloaded is used, and ``warn`` is told so.
    """
    path = _download(store, source, role == "model", warn) if is_url(source) else Path(source)
    if not (path.name.lower().endswith(unpack.SUFFIXES) and path.is_file()):
        return path
    try:
        head(path, "the archive")
        name = key("unpacked", _REVISION, digest_file(path))
        folder = _once(store, name, lambda to: unpack.unpack(path, to, source))
    except OpdiffError:
        # It may have been damaged on the way, so the next try downloads it again.
        if is_url(source):
            shutil.rmtree(path.parent, ignore_errors=True)
        raise
    return _find_in_archive(folder, role, source)


def keep_folder(store: Store, folder: Path) -> Path:
    """A copy of a folder of files in the store, named by what they hold."""

    def fill(copy: Path) -> None:
        shutil.copytree(folder, copy, dirs_exist_ok=True)

    return _once(store, key({file.name: digest_file(file) for file in folder.iterdir()}), fill)
