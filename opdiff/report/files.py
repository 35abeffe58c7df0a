"""Write into a user's folders, and tell opdiff's own files there from the user's.

A file is opdiff's if its content says so. That stays true when a folder is copied or moved.
"""

import contextlib
import filecmp
import mmap
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from opdiff.errors import OpdiffError

REPORT = "report.json"
RUN_FILE = "run.json"
LOG = "opdiff.log"
CHECK_FILES = (REPORT, "report.html", RUN_FILE, LOG)
# The folders in which a printed paddle2onnx command expects a rewritten program.
PROGRAM_FOLDERS = REMEDY, TRANSLATED = "opdiff-remedy", "opdiff-translated"

_HEAD_BYTES = 2048
_SWEEP = b'"format": ', b'"name": ', b'"models": ['
# What opdiff's file of each name has in its first bytes.
_MARKS: dict[str, tuple[bytes, ...]] = {
    REPORT: (b'"format": ', b'"verdict": ', b'"summary": '),
    RUN_FILE: (b'"store": ', b'"model": ', b'"cwd": '),
    LOG: (),
    "report.html": (b"<title>opdiff: ",),
    "sweep.json": _SWEEP,
    "last-finished.json": _SWEEP,
    "junit.xml": (b'<testsuite name="opdiff ',),
    "metrics.json": (b'"models_matching": ', b'"faults_accepted": '),
}
# An ONNX file starts with two bytes for its IR version, and then names its producer.
_PRODUCER = b"\x12\x06opdiff"


def data_file(model: Path) -> Path:
    """Where the weights of a large ONNX file go."""
    return model.with_name(f"{model.name}.data")


def is_own(path: Path) -> bool:
    """Whether this is a report, an ONNX file or that file's weights, and opdiff wrote it."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if path.name in _MARKS:
            return all(mark in head for mark in _MARKS[path.name])
        if path.suffix == ".data" and is_own(model := path.with_suffix("")):
            with model.open("rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with content:
                return content.find(os.fsencode(path.name)) >= 0
        return head[2:].startswith(_PRODUCER)
    except (OSError, ValueError):
        return False


def require_own(*paths: Path) -> None:
    """Refuse to go on if writing to one of these would destroy something of the user's."""
    for path in paths:
        if path.exists() and not is_own(path) and (not path.is_file() or path.stat().st_size):
            raise OpdiffError(
                f"{path} was not written by opdiff, and would be replaced. Move it, or write to "
                "another folder."
            )


def remove_own(*paths: Path) -> None:
    """Delete those of these files that opdiff wrote."""
    for path in list(filter(is_own, paths)):
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OpdiffError(
            f"Cannot write to {folder}: {error.strerror}. Free some space, or give another folder."
        ) from None


def prepare_out(folder: Path) -> BinaryIO:
    """Create the folder, and open the file that takes the libraries' output."""
    with writing_to(folder):
        return (folder / LOG).open("wb", buffering=0)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Only opdiff's own files are replaced, each in one step, so that no reader sees half."""
    contents = {folder / name: text.encode(errors="replace") for name, text in files.items()}
    with writing_to(folder):
        require_own(*(path for path in contents if not _holds(path, contents[path])))
        for path, content in contents.items():
            with _replacing(path) as scratch:
                scratch.write_bytes(content)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file, which replaces the path once it is complete and takes its mode."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield scratch
        if path.is_file():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """Whether this is a device or a pipe."""
    return path.exists() and not path.is_file()


def require_writable(path: Path) -> None:
    with writing_to(path.parent):
        if path.is_dir():
            raise OpdiffError(f"{path} is a folder. Give a file, such as {path / 'model.onnx'}.")
        # The mode is looked at too, as root may write to any file.
        if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise OpdiffError(f"{path} is read-only. Make it writable, or give another name.")
        if not _is_stream(path):
            # `stat` is what refuses a circle of links.
            with contextlib.suppress(FileNotFoundError):
                path.stat()
            # On Windows, tempfile would try for hours in a folder that it may not write to.
            (trial := path.resolve().with_name(f".{uuid.uuid4().hex}")).touch()
            trial.unlink()


def copy_files(sources: Mapping[Path, Path]) -> None:
    """No file is touched until all copies are complete. Links and devices are written through."""
    with writing_to(next(iter(sources)).parent), contextlib.ExitStack() as replacements:
        for path, source in sources.items():
            require_writable(path)
            if _is_stream(path):
                with source.open("rb") as content, path.open("wb") as stream:
                    shutil.copyfileobj(content, stream)
            else:
                shutil.copyfile(source, replacements.enter_context(_replacing(path.resolve())))


def missing_copies(sources: Mapping[Path, Path]) -> dict[Path, Path]:
    """Those that are yet to be made. A copy does not show who made it, so none is replaced."""
    for path, source in sources.items():
        with writing_to(path.parent):
            if path.exists() and not filecmp.cmp(path, source, shallow=False):
                raise OpdiffError(
                    f"{path} differs from {source}, and would be replaced. Move it, or write to "
                    "another folder."
                )
    return {path: source for path, source in sources.items() if not path.exists()}


def write_model(
    path: Path,
    model: Path,
    weights: Path | None,
    beside: Mapping[Path, Path],
) -> None:
    """Copy an ONNX file with its data and the files ``beside``. Earlier data does not stay."""
    data, copies = data_file(path), {path: model, **missing_copies(beside)}
    if weights is None:
        stale = is_own(data)
        copy_files(copies)
        if stale:
            with writing_to(path.parent):
                data.unlink()
        return
    if _is_stream(path):
        raise OpdiffError(f"This model's weights need a second file, so it cannot go to {path}.")
    if not (data.is_file() and filecmp.cmp(data, weights, shallow=False)):
        require_own(data)
    copy_files(copies | {data: weights})
