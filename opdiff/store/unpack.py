"""Unpack tar and zip archives. Refuse one that is damaged, writes elsewhere or fills the disk."""

import contextlib
import errno
import functools
import lzma
import os
import posixpath
import shutil
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

from opdiff.errors import OpdiffError
from opdiff.limits import MAX_ARCHIVE_MEMBERS, MAX_UNPACKED_BYTES

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_DAMAGED = (
    tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError,
    ValueError, OSError,
)  # fmt: skip
_DOS_FOLDER, _ZIP_ENTRY = 0x10, b"PK\x01\x02"
_MAX_LINK_BYTES, _MAX_LINK_HOPS = 4096, 8


@dataclass(frozen=True)
class _ArchiveEntry:
    """A file, or a link to the entry named ``link``."""

    name: str
    size: int
    open: Callable[[], Any]
    link: str | None


def _is_special_on_windows(name: str) -> bool:
    """A drive, a file's hidden stream, a device, or a name that is cut short to another."""
    return ":" in name or name.endswith((".", " ")) or PureWindowsPath(name).is_reserved()


def inside(folder: Path, name: str, source: str) -> Path:
    """The place of a name from an archive or a listing, which must not lead out of folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    special = sys.platform == "win32" and any(map(_is_special_on_windows, path.parts))
    if path.is_absolute() or ".." in path.parts or "\0" in name or special:
        raise OpdiffError(f"{source} holds the unsafe path {name!r}. Pack it with relative paths.")
    return folder.joinpath(*path.parts)


def _beside(name: str, target: str) -> str:
    return posixpath.join(posixpath.dirname(name), target)


def _zip_entries(zipped: zipfile.ZipFile) -> Iterator[_ArchiveEntry]:
    for info in zipped.infolist():
        # The list of entries has no checksum, and a wrong length in it hides those that follow.
        if _ZIP_ENTRY in info.extra + info.comment:
            raise zipfile.BadZipFile("its list of files is damaged")
        name, link = info.filename, None
        # Opening an entry compares its name with a second copy.
        with zipped.open(info) as content:
            if stat.S_ISLNK(info.external_attr >> 16) and info.file_size < _MAX_LINK_BYTES:
                link = _beside(name, os.fsdecode(content.read()))
        if info.file_size or not (name.endswith(("/", "\\")) or info.external_attr & _DOS_FOLDER):
            yield _ArchiveEntry(name, info.file_size, functools.partial(zipped.open, info), link)


def _tar_entries(tar: tarfile.TarFile) -> Iterator[_ArchiveEntry]:
    for member in tar:
        link = _beside(member.name, member.linkname) if member.issym() else member.linkname
        if member.isfile() or link:
            read = functools.partial(tar.extractfile, member)
            yield _ArchiveEntry(member.name, member.size, read, link or None)
    # tarfile takes a damaged header for the end, and stops before the checksum of the compression.
    stream: IO[bytes] = tar.fileobj  # type: ignore[assignment]
    stream.seek(tar.offset)
    while rest := stream.read(2**20):
        if rest.strip(b"\0") or stream.tell() > tar.offset + MAX_UNPACKED_BYTES:
            raise tarfile.ReadError("a header is damaged")
    if stream.tell() < tar.offset + tarfile.BLOCKSIZE:
        raise tarfile.ReadError("its end is missing")


@contextlib.contextmanager
def _opened(archive: Path) -> Iterator[Iterator[_ArchiveEntry]]:
    with archive.open("rb") as file:
        # A tar starts with a file's name, which may start as a zip does.
        is_zip = file.read(2) == b"PK" and not tarfile.is_tarfile(archive)
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            yield _zip_entries(zipped)
    else:
        with tarfile.open(archive) as tar:
            yield _tar_entries(tar)


def _check_limits(files: int, size: int, source: str) -> None:
    if files > MAX_ARCHIVE_MEMBERS or size > MAX_UNPACKED_BYTES:
        raise OpdiffError(
            f"{source} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB or "
            f"{MAX_ARCHIVE_MEMBERS:,} files, which is opdiff's limit. Unpack it yourself."
        )


def _extract(entries: Iterator[_ArchiveEntry], folder: Path, source: str) -> None:
    """A link to a file of the archive becomes a copy, and any other link is passed over."""
    places, size = dict[Path, _ArchiveEntry](), 0
    for count, entry in enumerate(entries, 1):
        places[inside(folder, entry.name, source)] = entry
        _check_limits(count, size := size + entry.size, source)
    files = {place: entry for place, entry in places.items() if entry.link is None}
    copies = {}
    for place in places.keys() - files.keys():
        original = place
        for _ in range(_MAX_LINK_HOPS):
            if original in places and (link := places[original].link):
                original = folder / posixpath.normpath(link)
        if original in files:
            copies[place] = original
            _check_limits(len(places), size := size + files[original].size, source)
    for place in (*files, *copies):
        place.parent.mkdir(parents=True, exist_ok=True)
        content = files[place].open() if place in files else copies[place].open("rb")
        with content, place.open("wb") as file:
            shutil.copyfileobj(content, file)


def unpack(archive: Path, folder: Path, source: str) -> None:
    """Every checksum that the archive has is verified."""
    try:
        with _opened(archive) as entries:
            _extract(entries, folder, source)
    except _DAMAGED as error:
        # gzip and bzip2 raise an OSError without a number, and a wrong offset is an invalid seek.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = str(error).splitlines()[0].rstrip(":") if str(error) else type(error).__name__
        raise OpdiffError(
            f"{source} is not a whole tar or zip archive ({cause}). Get it again."
        ) from None
