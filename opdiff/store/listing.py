"""Find the remote files that a URL stands for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from opdiff.program.images import pixels
from opdiff.program.locate import CONFIG_NAMES, CONFIG_SUFFIXES, weights_names
from opdiff.store import network, unpack
from opdiff.store.network import RequestError
from opdiff.urls import HTTP

_PROGRAMS = (".json", ".pdmodel", "__model__")
_OF_MODELS = (*_PROGRAMS, ".pdiparams", "__params__", ".onnx", *CONFIG_SUFFIXES)
_OF_INPUTS = (".npz", ".npy", *pixels.SUFFIXES, *CONFIG_SUFFIXES)


@dataclass
class Listing:
    """What the file system says of each file, by local name, and why weights are not among them."""

    files: dict[str, dict[str, Any]]
    weights_denied: RequestError | None = None


def name_of(path: str) -> str:
    """The last part of a remote path. Some servers write the slashes in a path as %2F."""
    return (unquote(urlsplit(path).path) if path.startswith(HTTP) else path).rpartition("/")[2]


def info_beside(fs: Any, path: str, name: str) -> dict[str, Any]:
    if path.startswith(HTTP):
        path = re.sub(r"(.*(/|%2[fF])).*", r"\1", path) + quote(name, errors="surrogateescape")
    else:
        path = path.removesuffix(name_of(path)) + name
    try:
        with network.classifying():
            return dict(fs.info(path))
    except RequestError as error:
        raise RequestError(error.kind, f"for {name}, {error}") from None


def _first_beside(fs: Any, path: str, names: Iterable[str], absent: tuple[str, ...]) -> Listing:
    """The first of these files that is there. Errors of the ``absent`` kinds are passed over."""
    denied = None
    for name in names:
        try:
            return Listing({name: info_beside(fs, path, name)})
        except RequestError as error:
            if error.kind not in absent:
                raise
            denied = denied or (error if error.kind == "denied" else None)
    return Listing({}, denied)


def _list_file(fs: Any, path: str) -> Listing:
    """A program comes with its weights and its config."""
    name = name_of(path)
    with network.classifying():
        files = {name: fs.info(path)}
    if not name.endswith(_PROGRAMS):
        return Listing(files)
    names = weights_names(PurePosixPath(name), legacy=not name.endswith(".json"))
    weights = _first_beside(fs, path, names, ("missing", "denied"))
    config = _first_beside(fs, path, CONFIG_NAMES, ("missing", "denied", "other"))
    # Some sites answer every unknown path with a page.
    files |= {k: info for k, info in config.files.items() if info.get("mimetype") != "text/html"}
    return Listing(files | weights.files, weights.weights_denied)


def _list_folder(fs: Any, path: str, is_model: bool) -> Listing:
    """As on a disk, a model lies at the top of its folder, and inputs at any depth."""
    prefix = path.rstrip("/") + "/"
    with network.classifying():
        found = {
            (unquote if path.startswith(HTTP) else str)(file.removeprefix(prefix)): file
            for file in fs.find(prefix, maxdepth=1 if is_model else None)
            if file.startswith(prefix) and not file.endswith("/")
        }
        # The oldest format may keep each weight in a file of its own, under any name.
        of_model = "" if "__model__" in found else _OF_MODELS
        endings = of_model if is_model else _OF_INPUTS
        files = {name: fs.info(found[name]) for name in found if name.lower().endswith(endings)}
        if not files:
            raise FileNotFoundError(path)
    return Listing(files)


def list_source(fs: Any, path: str, is_model: bool) -> Listing:
    """A source is a file, a folder, or a program's name without its suffix."""
    name = name_of(path)
    if name.lower().endswith((*unpack.SUFFIXES, *_OF_MODELS, *_OF_INPUTS)):
        return _list_file(fs, path)
    errors = []
    for suffix in ("", ".json", ".pdmodel") if name else ("",):
        try:
            return _list_file(fs, path + suffix) if suffix else _list_folder(fs, path, is_model)
        except RequestError as error:
            if error.kind not in ("missing", "denied"):
                raise
            errors.append(error)
    raise next((error for error in errors if error.kind == "denied"), errors[0])
