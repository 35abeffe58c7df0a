"""Unpack tar and zip archives without letting them write elsewhere or fill the disk."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from opdiff.errors import OpdiffError
from opdiff.limits import MAX_ARCHIVE_MEMBERS, MAX_UNPACKED_BYTES

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_DAMAGED = (
    tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError,
    NotImplementedError,
)  # fmt: skip

ArchivedFile = tuple[str, int, Callable[[], IO[bytes] | None]]


def inside(folder: Path, name: str, source: str) -> Path:
    """The place of a name from an archive or a listing, which must not lead out of folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise OpdiffError(f"{source} holds the unsafe path {name!r}. Pack it with relative paths.")
    return folder.joinpath(*path.parts)


def _members(archive: Path) -> Iterator[ArchivedFile]:
    """Regular files only: links and devices are passed over."""
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, lambda i=info: zipped.open(i)  # type: ignore[misc]
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile():
                    yield member.name, member.size, lambda m=member: tar.extractfile(m)  # type: ignore[misc]


def unpack(archive: Path, folder: Path, source: str) -> None:
    try:
        total = 0
        for number, (name, size, _) in enumerate(_members(archive)):
            inside(folder, name, source)
            total += size
            if total > MAX_UNPACKED_BYTES or number >= MAX_ARCHIVE_MEMBERS:
                raise OpdiffError(
                    f"{source} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB or "
                    f"{MAX_ARCHIVE_MEMBERS:,} files, which is opdiff's limit. Unpack it yourself."
                )
        for name, _, read in _members(archive):
            target = inside(folder, name, source)
            target.parent.mkdir(parents=True, exist_ok=True)
            if (content := read()) is not None:
                with content, target.open("wb") as file:
                    shutil.copyfileobj(content, file)
    except _DAMAGED as error:
        cause = str(error).splitlines()[0].rstrip(":") if str(error) else type(error).__name__
        raise OpdiffError(
            f"{source} is not a whole tar or zip archive ({cause}). Get it again."
        ) from None
