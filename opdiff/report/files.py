"""Write reports into an output folder."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from opdiff.errors import OpdiffError

REPORT = "report.json"
RUN_FILE = "run.json"
LOG = "opdiff.log"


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
    """Each file is replaced in one step, so that no reader sees half of it."""
    with writing_to(folder):
        for name, text in files.items():
            scratch = folder / f".{name}.{os.getpid()}"
            try:
                scratch.write_text(text, encoding="utf-8", errors="replace")
                scratch.replace(folder / name)
            finally:
                scratch.unlink(missing_ok=True)


def prepare_output(path: Path) -> None:
    """Refuse a file that cannot be written before any work is done."""
    if path.is_dir():
        raise OpdiffError(f"{path} is a folder. Give a file name, such as {path / 'model.onnx'}.")
    with writing_to(path.parent):
        tempfile.TemporaryFile(dir=path.parent).close()


def copy_files(sources: Mapping[Path, Path]) -> None:
    """No target is touched until all copies are complete."""
    scratches = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in sources}
    with writing_to(next(iter(sources)).parent):
        try:
            for path, source in sources.items():
                shutil.copyfile(source, scratches[path])
            for path, scratch in scratches.items():
                scratch.replace(path)
        finally:
            for scratch in scratches.values():
                scratch.unlink(missing_ok=True)
