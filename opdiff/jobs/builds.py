"""Identify the installed runtimes without importing them."""

import functools
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from opdiff.errors import OpdiffError
from opdiff.store.keys import digest

_DISTRIBUTIONS = {
    "paddle": ("paddlepaddle", "paddlepaddle-gpu"),
    "paddle2onnx": ("paddle2onnx",),
    "onnxruntime": ("onnxruntime-gpu", "onnxruntime", "onnxruntime-openvino"),
    "onnx": ("onnx",),
}
_OWN_PACKAGES = ("program", "judge", "runtimes")


class Build(NamedTuple):
    """People rebuild without changing the version, so a build includes its files' hashes."""

    version: str
    files: str


def build(library: str) -> Build:
    return _identify(library)


@functools.cache
def _identify(library: str) -> Build:
    for name in _DISTRIBUTIONS.get(library, (library,)):
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        # Scripts, bytecode and the installer's notes differ between two installs of one wheel.
        lines = [
            line
            for line in (distribution.read_text("RECORD") or "").splitlines()
            if "sha256=" in line and not line.startswith("..") and ".dist-info/" not in line
            if ".pyc," not in line
        ]
        return Build(distribution.version, digest("\n".join(sorted(lines)).encode()))
    raise OpdiffError(f"{library} is not installed. Install opdiff with its dependencies.")


def builds() -> dict[str, Build]:
    return {library: build(library) for library in _DISTRIBUTIONS}


@functools.cache
def own_build(everything: bool = False) -> str:
    """A hash of the code that writes opdiff's own ONNX, or of all its code."""
    root = Path(__file__).parent.parent
    files = sorted(
        path
        for name in (["."] if everything else _OWN_PACKAGES)
        for path in (root / name).rglob("*.py")
    )
    return digest(*(path.read_bytes() for path in files))
