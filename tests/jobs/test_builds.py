"""A build is told by the files that an import would load."""

import base64
import hashlib

import pytest

from opdiff.jobs import builds


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install a distribution of the package `runtime` as pip does: over whatever is there."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(builds, "_OF_EVERY_CHECK", ("runtime",))

    def run(name, version, native):
        files = {"runtime/__init__.py": f'__version__ = "{version}"', "runtime/core.so": native}
        (about := tmp_path / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
        (tmp_path / "runtime").mkdir(exist_ok=True)
        lines = []
        for path, text in files.items():
            (tmp_path / path).write_text(text)
            checksum = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest())
            lines.append(f"{path},sha256={checksum.decode().rstrip('=')},{len(text)}")
        (about / "RECORD").write_text("\n".join(lines))
        (about / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        return identify()

    return run


def identify():
    builds._owners.cache_clear()
    return builds._identify.__wrapped__("runtime")


def test_the_distribution_installed_last_is_the_build_and_both_are_named(install, monkeypatch):
    monkeypatch.setattr(builds, "build", lambda _: identify())
    first = install("runtime-gpu", "1.32", "cuda")
    assert (first.version, list(builds.conflicts())) == ("1.32", [])
    second = install("runtime", "1.22", "cpu")
    assert (second.version, second.files != first.files) == ("1.22", True)
    (warning,) = builds.conflicts()
    assert "runtime 1.22 and runtime-gpu 1.32 are both installed" in warning
    assert "on disk are of runtime 1.22" in warning


def test_a_library_that_was_rebuilt_in_place_is_another_build(install, tmp_path):
    seen = [install("runtime", "1.22", "cpu")]
    for native in ("rebuilt", "rebuilt again"):
        (tmp_path / "runtime/core.so").write_text(native)
        seen.append(identify())
    assert ({build.version for build in seen}, len(set(seen))) == ({"1.22"}, 3)
