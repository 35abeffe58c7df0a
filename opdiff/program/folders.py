"""Read the user's paths, and list what lies in their folders."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def walk(top: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its files, in order. Links are followed, but never in a circle."""
    for name, inner, files in os.walk(top, followlinks=True):
        folder = Path(name)
        above = {path.resolve() for path in (folder, *folder.parents)}
        inner[:] = sorted(other for other in inner if (folder / other).resolve() not in above)
        yield folder, [folder / file for file in sorted(files)]


def is_hidden(relative: Path) -> bool:
    """Whether a path leads through a dot file, or through what macOS adds to archives."""
    return any(part.startswith((".", "__MACOSX")) for part in relative.parts)


def files_in(top: Path) -> list[Path]:
    return [file for _, files in walk(top) for file in files]


def may_be_read(path: Path) -> bool:
    """Whether a file could be a sample or a weight. opdiff's own output may lie among those."""
    outputs = ".onnx", ".onnx.data", ".json", ".html", ".log"
    return path.is_file() and not path.name.endswith(outputs)


def is_same_file(one: Path, other: Path) -> bool:
    with contextlib.suppress(OSError):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def expanded(path: str | Path) -> Path:
    """With a leading ``~`` read as a home folder. `Path.expanduser` raises on a name like ~a."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
