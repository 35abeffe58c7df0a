"""Identify the installed runtimes by the files that an import would load, without importing them.

`onnxruntime` and `onnxruntime-gpu` own the same files, as do `paddlepaddle` and `paddlepaddle-gpu`.
Installing one over the other leaves the metadata of both, and the files of the last.
"""

import base64
import functools
import hashlib
import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from opdiff.errors import OpdiffError
from opdiff.jobs.own_build import own_build
from opdiff.store import evidence
from opdiff.store.keys import digest, key
from opdiff.targets import TARGETS, Target

_OF_EVERY_CHECK = ("paddle", "paddle2onnx", "onnxruntime", "onnx")
_EXTRAS = {
    target.library: f"Install opdiff with its extra `{target.provider}`."
    for target in TARGETS.values()
    if target.library not in _OF_EVERY_CHECK
}
# How the names of its distributions begin, where that is not with the name of the package.
_DISTRIBUTIONS = {"cv2": "opencv"}
_NATIVE = re.compile(r"\.(so(\.\d+)*|dylib|pyd|dll),")
_VERSION = re.compile(r"""^(?:__version__|full_version|version)\s*=\s*["']([^"']+)""", re.M)


class Build(NamedTuple):
    """People rebuild without changing the version, so a build includes its files' hashes."""

    version: str
    files: str


# Only paddle2onnx may be absent.
ABSENT = Build("not installed", "")


@dataclass(frozen=True)
class _Owner:
    """A distribution that lists a package's files. ``lines`` give each one's hash and size."""

    name: str
    version: str
    lines: list[str]

    def identifying_files(self, package: Path) -> list[list[str]]:
        """The lines of the files that tell two builds apart: native code and __init__.py."""
        first = f"{package.name}/__init__.py,"
        chosen = (line for line in self.lines if line.startswith(first) or _NATIVE.search(line))
        return [line.rsplit(",", 2) for line in chosen]

    def is_on_disk(self, package: Path) -> bool:
        for name, checksum, size in self.identifying_files(package):
            path = package.parent / name
            if not path.is_file() or str(path.stat().st_size) != size:
                return False
            if name.endswith(".py"):
                found = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
                if f"sha256={found.decode().rstrip('=')}" != checksum:
                    return False
        return True


def _package(library: str) -> Path | None:
    spec = importlib.util.find_spec(library.replace("-", "_"))
    if spec and spec.origin:
        return Path(spec.origin).parent
    if library == "paddle2onnx":
        return None
    advice = _EXTRAS.get(library, "Install opdiff with its dependencies.")
    raise OpdiffError(f"{library} is not installed. {advice}")


@functools.cache
def _owners(package: Path) -> list[_Owner]:
    found = []
    prefix = _DISTRIBUTIONS.get(package.name, package.name)
    for folder in sorted(package.parent.glob(f"{prefix}*.dist-info")):
        distribution = metadata.PathDistribution(folder)
        # Scripts, bytecode and the installer's notes differ between two installs of one wheel.
        lines = [
            line
            for line in (distribution.read_text("RECORD") or "").splitlines()
            if "sha256=" in line and not line.startswith("..") and ".dist-info/" not in line
            if ".pyc," not in line
        ]
        if any(line.startswith(f"{package.name}/__init__.py,") for line in lines):
            about = distribution.metadata
            found.append(_Owner(about["Name"], about["Version"], lines))
    return found


def _own_files(package: Path) -> list[str]:
    found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return sorted(map(str, found))


def build(library: str) -> Build:
    return _identify(library)


@functools.cache
def _identify(library: str) -> Build:
    if (package := _package(library)) is None:
        return ABSENT
    for owner in _owners(package):
        if owner.is_on_disk(package):
            return Build(owner.version, digest("\n".join(sorted(owner.lines)).encode()))
    # It was built from source, patched, or left a mix of two distributions.
    places = (package / name for name in ("__init__.py", "version.py", "version/__init__.py"))
    texts = (path.read_text(encoding="utf-8", errors="replace") for path in places if path.exists())
    version = next((found[1] for text in texts if (found := _VERSION.search(text))), "unknown")
    return Build(version, key(evidence.stamps(_own_files(package))))


def forget_builds() -> None:
    """For a process that lives long: each new fork server imports what is installed by then."""
    importlib.invalidate_caches()
    _owners.cache_clear()
    _identify.cache_clear()


def builds(*more: str) -> dict[str, Build]:
    """The libraries of every check, and those that a target adds."""
    return {library: build(library) for library in (*_OF_EVERY_CHECK, *more)}


def conflicts() -> Iterator[str]:
    """A warning for each library whose files two distributions own."""
    for library in _OF_EVERY_CHECK:
        if (package := _package(library)) and (owners := _owners(package))[1:]:
            names = " and ".join(f"{owner.name} {owner.version}" for owner in owners)
            yield (
                f"{names} are both installed, and own the same files. Those on disk are of "
                f"{library} {build(library).version}. Uninstall both, then install one."
            )


def target_key(target: Target) -> dict[str, object]:
    """All that a result depends on because it was measured on this target."""
    return {
        "provider": target.provider,
        "device": target.device,
        "tf32": target.tf32,
        "optimise": target.rewrite_graph,
        "build": build(target.library) if target.runner else None,
        **({"constants": target.constant_inputs} if target.needs_constants else {}),
        **({"opdiff": own_build()} if target.finishes_parts else {}),
    }
