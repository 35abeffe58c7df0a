"""ONNX Runtime's telemetry is off wherever it is imported, whatever the environment says."""

import contextlib
import json
import shutil
import sys

import pytest
from helpers import ROOT, run

from opdiff import telemetry
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.jobs.infer_paddle import InferShapes

SWITCH = "ORT_DISABLE_TELEMETRY"
# Test modules need no switch of their own, as conftest.py has run by then.
SCRIPTS = [
    path
    for folder in ("benchmarks", "tests")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if "import onnxruntime" in path.read_text() and not path.name.startswith("test_")
    if "__main__" in path.read_text() or "sys.argv" in path.read_text()
]


@pytest.fixture
def switch_at_import(tmp_path, monkeypatch):
    """A file in which a stand-in for onnxruntime notes the switch, before it ends its process."""
    noted = tmp_path / "noted"
    (tmp_path / "onnxruntime.py").write_text(
        f"import os, pathlib\npathlib.Path({str(noted)!r}).write_text(os.environ[{SWITCH!r}])\n"
        "os._exit(0)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv(SWITCH, "0")
    return noted


def test_in_the_tests_and_on_workers():
    assert telemetry.OFF[SWITCH] == "1"


def test_in_the_children(switch_at_import, tmp_path):
    with Host(1) as host, contextlib.suppress(OpdiffError):
        host.perform(InferShapes("program"), tmp_path, 60)
    assert switch_at_import.read_text() == "1"


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_in_scripts(script, switch_at_import):
    run(sys.executable, script)
    assert switch_at_import.read_text() == "1"


def test_in_a_reproducer(switch_at_import, tmp_path):
    script = shutil.copy(ROOT / "opdiff/report/templates/repro.py.txt", tmp_path / "repro.py")
    (tmp_path / "settings.json").write_text(json.dumps({"provider": "cpu"}))
    run(sys.executable, script, "run_onnx", tmp_path)
    assert switch_at_import.read_text() == "1"
