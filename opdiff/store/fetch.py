"""Make models and inputs local: download from any fsspec URL, and unpack archives."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from opdiff.errors import OpdiffError
from opdiff.program.locate import head, models_in
from opdiff.store import unpack
from opdiff.store.keys import digest_file, key
from opdiff.store.store import DOWNLOADS, Store

_PROGRAMS = (".json", ".pdmodel")
_WANTED = (*_PROGRAMS, ".pdiparams", ".npz", ".npy", ".onnx", "__model__", "__params__")
# What a file system says of a file that changes whenever its content does.
_STAMPS = ("ETag", "etag", "md5Hash", "Content-MD5", "blob_id", "Last-Modified", "mtime", "created")


def is_url(source: str) -> bool:
    return "://" in source


def public(source: str) -> str:
    """A URL without its password or signed query, for messages."""
    if not source.startswith(("http://", "https://")):
        return source
    parts = urlsplit(source)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        fs, path = fsspec.core.url_to_fs(url, skip_instance_cache=True)
    except (ImportError, ValueError) as error:
        raise OpdiffError(
            f"Cannot open {public(url)}: {error}. s3:// needs the extra opdiff[s3], and hf:// "
            "the extra opdiff[hf]."
        ) from None
    return fs, path


def glob_urls(pattern: str) -> list[str]:
    fs, path = _filesystem(pattern)
    try:
        return sorted(fs.unstrip_protocol(found) for found in fs.glob(path))
    except Exception as error:
        raise OpdiffError(
            f"Cannot list {public(pattern)}: {error!r:.200}. Check the URL."
        ) from None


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
        if error.errno is None or isinstance(error, ConnectionError | FileNotFoundError):
            raise
        raise OpdiffError(f"Cannot write to {folder.parent}: {error.strerror}.") from None
    return folder


def _listing(fs: Any, path: str, name: str) -> dict[str, dict[str, Any]]:
    """The remote files to fetch, by their local names."""
    suffix = PurePosixPath(name).suffix
    if name.lower().endswith((*unpack.SUFFIXES, *_WANTED)):
        found = {name: fs.info(path)}
        weights = path.rpartition(suffix)[0] + ".pdiparams"
        with contextlib.suppress(FileNotFoundError):
            if suffix in _PROGRAMS:
                found[name.removesuffix(suffix) + ".pdiparams"] = fs.info(weights)
        return found
    prefix = path.rstrip("/") + "/"
    files = [file for file in fs.find(prefix, maxdepth=2) if file.startswith(prefix)]
    if found := {unquote(f.removeprefix(prefix)): fs.info(f) for f in files if f.endswith(_WANTED)}:
        return found
    program = next((suffix for suffix in _PROGRAMS if fs.exists(path + suffix)), None)
    if program is None:
        raise FileNotFoundError(path)
    return _listing(fs, path + program, name + program)


def _download(store: Store, url: str) -> Path:
    fs, path = _filesystem(url)
    name = PurePosixPath(public(url)).name
    try:
        files = _listing(fs, path, name)
        stamps = {
            local: [
                info.get("size"),
                [str(info[s]) for s in _STAMPS if s in info] or uuid.uuid4().hex,
            ]
            for local, info in files.items()
        }

        def fill(folder: Path) -> None:
            for local, info in files.items():
                target = unpack.inside(folder, local, public(url))
                target.parent.mkdir(parents=True, exist_ok=True)
                fs.get_file(info["name"], str(target))

        folder = _once(store, key(public(url), stamps), fill)
    except OpdiffError:
        raise
    except Exception as error:
        cause = "it is not there, or cannot be reached"
        if not isinstance(error, FileNotFoundError):
            cause = f"{type(error).__name__}: {str(error).replace(url, public(url)):.200}"
        raise OpdiffError(f"Cannot download {public(url)}: {cause}. Check the URL.") from None
    return folder / name if name in files else folder


def localise(store: Store, source: str) -> Path:
    """The local file or folder for a path or URL. An unchanged source is not fetched twice."""
    path = _download(store, source) if is_url(source) else Path(source)
    if not (path.name.lower().endswith(unpack.SUFFIXES) and path.is_file()):
        return path
    head(path, "the archive")
    folder = _once(store, digest_file(path), lambda to: unpack.unpack(path, to, public(source)))
    # Zoos wrap a model in a folder or two, and macOS adds files of its own.
    while not models_in(folder):
        entries = [e for e in folder.iterdir() if not e.name.startswith((".", "__MACOSX"))]
        folders = [entry for entry in entries if entry.is_dir()]
        if len(folders) != 1 or any(entry.suffix in (".npz", ".npy") for entry in entries):
            break
        folder = folders[0]
    return folder
