"""The local store. Every write is atomic and every read is verified.

======== ==============================================================================
records  results of jobs by key: exports, traces, measurements. A remote shares them.
private  results that hold element values, or only make sense on this machine
latest   what the previous run of a model or sweep saw
objects  files by content hash: ONNX exports and Paddle programs
values   Paddle's tensors by key: inputs, weights and activations
======== ==============================================================================

numpy is imported only for tensors: an unchanged check is answered in less time than that takes.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from opdiff.errors import LostError, StoreError
from opdiff.store.keys import DIGEST_BYTES, digest, digest_file, is_key

if TYPE_CHECKING:
    from opdiff.program.model import Json
    from opdiff.program.weights import Array

FORMAT = 1
MARKER = "opdiff-store.json"
DOWNLOADS = "downloads"
# The time at which a record replaced another, and the folder that lists those not yet shared.
REDONE = "redone"

Area = Literal["records", "private", "latest", "objects", "values"]
_CHECKSUM = 2 * DIGEST_BYTES
# A folder that holds only these counts as empty.
_CLUTTER = {"lost+found", ".DS_Store", ".gitignore", ".gitkeep"}
_RESERVE_BYTES = 2**28
_BUSY_S = 10
T = TypeVar("T")


def reserve(disk_bytes: int) -> int:
    """How much of a disk the store leaves free."""
    return min(_RESERVE_BYTES, disk_bytes // 20)


def _patiently(action: Callable[..., T], *arguments: object) -> T:
    """Windows refuses to replace a file that is open, or to open one that is being replaced."""
    deadline = time.monotonic() + _BUSY_S
    while sys.platform == "win32" and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return action(*arguments)
        time.sleep(0.01)
    return action(*arguments)


class Store:
    """Any number of processes may share one store."""

    def __init__(self, root: Path, max_bytes: int | None = None) -> None:
        """``max_bytes`` is the cap that a zoo's config sets."""
        self.root, self.max_bytes = root.absolute(), max_bytes
        self.scratch = self.root / "tmp" / "opdiff-scratch"

    @classmethod
    def open(cls, root: Path, max_bytes: int | None = None) -> Store:
        """Create the store if need be, and make sure that it is usable."""
        cls.check_format(root)
        store = cls(root, max_bytes)
        if not os.path.lexists(root / MARKER):
            store._create()
        store.write(store.root / MARKER, json.dumps({"format": FORMAT}).encode())
        return store

    def _create(self) -> None:
        """The marker comes first, so that a process that opens the store meanwhile accepts it."""
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            others = sorted({path.name for path in self.root.iterdir()} - _CLUTTER)
            if others and not (self.root / MARKER).exists():
                raise StoreError(
                    f"{self.root} is not an opdiff store, and holds other things, such as "
                    f"{others[0]}. Give a new or empty folder with --store."
                )
            # A volume that is mounted for the store may belong to another user.
            with contextlib.suppress(PermissionError):
                self.root.chmod(0o700)
            (self.root / MARKER).touch()
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> StoreError:
        return StoreError(
            f"Cannot write to the store {self.root}: {error.strerror}. Free some space "
            "(`opdiff prune`), or give a writable folder with --store."
        )

    @staticmethod
    def check_format(root: Path) -> None:
        found = FORMAT
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            found = int(json.loads((root / MARKER).read_bytes())["format"])
        if found > FORMAT:
            raise StoreError(
                f"The store {root} has format {found}, and this opdiff reads up to {FORMAT}. "
                "Upgrade opdiff, or give another folder with --store."
            )

    def path(self, area: Area, key: str) -> Path:
        if not is_key(key):
            raise LostError(f"{key!r:.60} is not a key")
        return self.root / area / key

    def entries(self, folder: str) -> list[str]:
        try:
            return list(filter(is_key, os.listdir(self.root / folder)))  # noqa: PTH208
        except FileNotFoundError:
            return []

    @contextlib.contextmanager
    def writing(self, target: Path, size: int = 0) -> Iterator[Path]:
        """Yield a scratch path, and move it to target once it is complete.

        A tensor or object of ``size`` bytes is refused if it would all but fill the disk.
        """
        scratch = self.scratch / uuid.uuid4().hex
        try:
            for folder in (scratch.parent, target.parent):
                if not folder.is_dir():
                    folder.mkdir(parents=True, exist_ok=True)
            if size and target.parent.name in ("values", "objects"):
                self._require_room(size)
            yield scratch
            _patiently(scratch.replace, target)
        except OSError as error:
            with contextlib.suppress(OSError):
                scratch.unlink()
            raise self._unwritable(error) from None

    def _require_room(self, size: int) -> None:
        disk = shutil.disk_usage(self.root)
        # Some network file systems report no size at all.
        if disk.total and disk.free - size < reserve(disk.total):
            raise StoreError(
                f"This run would fill the disk of the store {self.root}, which has "
                f"{disk.free / 2**20:,.0f} MiB left, so it was stopped. Free some space, use "
                "smaller inputs, or give a folder on a larger disk with --store."
            )

    def write(self, target: Path, *chunks: bytes | memoryview) -> None:
        with self.writing(target, sum(map(len, chunks))) as scratch, scratch.open("wb") as file:
            for chunk in chunks:
                file.write(chunk)

    def discard(self, area: Area, key: str) -> None:
        with contextlib.suppress(OSError):
            self.path(area, key).unlink()

    def touch(self, area: Area, key: str) -> None:
        """Mark an entry as used, since pruning removes the least recently used first."""
        with contextlib.suppress(OSError):
            os.utime(self.path(area, key))

    def put(self, area: Area, key: str, record: Json) -> None:
        body = json.dumps(record, separators=(",", ":")).encode()
        self.write(self.path(area, key), digest(key.encode(), body).encode(), b"\n", body)

    def get(self, area: Area, key: str) -> Json | None:
        """A record, or None if it is missing or damaged."""
        try:
            content = _patiently(self.path(area, key).read_bytes)
        except OSError:
            return None
        body = content[_CHECKSUM + 1 :]
        if content[:_CHECKSUM] != digest(key.encode(), body).encode():
            return None
        record: Json = json.loads(body)
        return record

    def put_object(self, content: bytes | memoryview | Path) -> str:
        """An object that is already there stays, as a remote may share it by a hard link."""
        name = digest_file(content) if isinstance(content, Path) else digest(content)
        if self.holds("objects", name, verify=True):
            self.touch("objects", name)
        elif isinstance(content, Path):
            with self.writing(self.path("objects", name), content.stat().st_size) as scratch:
                shutil.copyfile(content, scratch)
        else:
            self.write(self.path("objects", name), content)
        return name

    def object_path(self, name: str) -> Path:
        """The path of a verified object. Raises LostError."""
        path = self.path("objects", name)
        with contextlib.suppress(OSError):
            if _patiently(digest_file, path) == name:
                return path
        raise self._lost("objects", name)

    def get_object(self, name: str) -> bytes:
        with contextlib.suppress(OSError):
            if digest(content := _patiently(self.path("objects", name).read_bytes)) == name:
                return content
        raise self._lost("objects", name)

    def put_value(self, key: str, array: Array, notes: Json | None = None) -> None:
        from opdiff.program.weights import raw_bytes

        header = {"dtype": array.dtype.name, "shape": array.shape, "notes": notes or {}}
        line, content = json.dumps(header).encode() + b"\n", raw_bytes(array)
        checksum = digest(key.encode(), line, content).encode()
        self.write(self.path("values", key), checksum, line, content)

    def get_value(self, key: str) -> tuple[Array, Json]:
        """A verified tensor and the notes stored with it. Raises LostError."""
        import numpy as np

        from opdiff.program.dtypes import numpy_type

        path = self.path("values", key)
        with contextlib.suppress(OSError), _patiently(lambda: path.open("rb")) as file:
            checksum, line = file.read(_CHECKSUM), file.readline(2**16)
            content = np.empty(os.fstat(file.fileno()).st_size - file.tell(), np.uint8)
            file.readinto(content.data)
            if checksum == digest(key.encode(), line, content.data).encode():
                header = json.loads(line)
                array = content.view(numpy_type(header["dtype"])).reshape(header["shape"])
                return array, header["notes"]
        raise self._lost("values", key)

    def holds(self, area: Area, key: str, verify: bool = False) -> bool:
        """Whether an entry is there and, if asked, undamaged."""
        if not (found := self.path(area, key).is_file()) or not verify:
            return found
        if area not in ("objects", "values"):
            return self.get(area, key) is not None
        try:
            self.object_path(key) if area == "objects" else self.get_value(key)
        except LostError:
            return False
        return True

    def _lost(self, area: Area, key: str) -> LostError:
        self.discard(area, key)
        return LostError(f"{area}/{key} is missing or damaged")
