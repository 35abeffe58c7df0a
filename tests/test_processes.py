"""Both launchers give the same results, and no child outlives its parent."""

import contextlib
import os
import re
import sys

import psutil
import pytest
from helpers import ROOT, start, wait_for

from opdiff.engine.pool import Pool
from opdiff.errors import OpdiffError
from opdiff.processes import kill
from opdiff.processes.launchers import SpawnLauncher, default_launcher

LAUNCHERS = pytest.mark.parametrize("launcher", dict.fromkeys([default_launcher(), SpawnLauncher]))
# A child without the runtimes. It runs each request as Python.
CHILD = """
import ctypes, json, os, re, subprocess, sys, time
from opdiff.processes import launchers

def serve(connection, scratch):
    connection.send_bytes(json.dumps({"pid": os.getpid()}).encode())
    scratch.mkdir()
    while True:
        result = eval(connection.recv_bytes())
        connection.send_bytes(json.dumps({"result": result}).encode())

launchers.serve_launcher(lambda: exec(os.environ.get("PRELOAD", "")), serve)
"""
# The child ends up in native code that never lets another thread run.
PARENT = """
from opdiff.engine import pool
from opdiff.processes import launchers
pool.MODULE = "small_child"
child = pool.Pool(False, launchers.{}).take(fresh=False)
child.call(b"subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)']).pid", 600)
child.call(b"(scratch / 'ready').touch() or re.match('(a*)*b', 'a' * 99)", 600)
"""


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and (psutil.WINDOWS or process.status() != "zombie")
    return False


def descendants(pid):
    return set(filter(is_running, psutil.Process(pid).children(recursive=True)))


@pytest.fixture
def small_child(tmp_path, monkeypatch):
    (tmp_path / "small_child.py").write_text(CHILD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("opdiff.engine.pool.MODULE", "small_child")


@LAUNCHERS
def test_a_childs_output_and_its_death_are_reported(small_child, launcher):
    pool = Pool(False, launcher)
    first, second = pool.take(fresh=False), pool.take(fresh=False)
    assert first.call(b"os.write(2, b'said') + len(os.read(0, 1))", 600) == (4, "said")
    assert first.call("print('模型', flush=True)".encode(), 600) == (None, "模型\n")
    assert first.call(b"os.abort()", 600)[0]["failure"]["signal"] == "SIGABRT"
    assert "exit code 7" in second.call(b"os._exit(7)", 600)[0]["failure"]["message"]
    # Python would catch the fault of a call through ctypes on Windows.
    fault = b"ctypes.c_int.from_address(8).value"
    assert pool.take(fresh=False).call(fault, 600)[0]["failure"]["signal"] == "SIGSEGV"
    kill((killed := pool.take(fresh=False)).pid)
    assert killed.call(b"time.sleep(600)", 600)[0]["failure"]["kind"] == "killed"
    pool.close()


@LAUNCHERS
def test_a_child_that_is_closed_leaves_no_process(small_child, launcher):
    before, pool = descendants(os.getpid()), Pool(False, launcher)
    child = pool.take(fresh=False)
    assert child.call(b"time.sleep(600)", 0.01)[0]["failure"]["kind"] == "timeout"
    child.close()
    servers = int(launcher.SHARES_LIBRARIES)
    wait_for(lambda: len(descendants(os.getpid()) - before) == servers, 60)
    pool.close()
    assert not pool.launcher and not descendants(os.getpid()) - before


@LAUNCHERS
def test_a_failed_import_is_named(small_child, monkeypatch, launcher):
    monkeypatch.setenv("PRELOAD", "import no_such_runtime")
    pool = Pool(False, launcher)
    with pytest.raises(OpdiffError, match=r"did not start: .*no_such_runtime"):
        pool.take(fresh=False)
    pool.close()


@LAUNCHERS
@pytest.mark.parametrize("importing", [False, True])
def test_a_killed_parent_leaves_no_process_and_no_file(small_child, tmp_path, launcher, importing):
    (scratch := tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(scratch)}
    if importing:
        env["PRELOAD"] = "open(os.environ['TMPDIR'] + '/ready', 'w'); time.sleep(600)"
    with start(sys.executable, "-c", PARENT.format(launcher.__name__), env=env) as parent:
        wait_for(lambda: list(scratch.rglob("ready")))
        started = descendants(parent.pid)
        parent.kill()
    assert started
    wait_for(lambda: not any(map(is_running, started)), 60)
    assert list(scratch.iterdir()) == []


def test_an_unknown_launcher_is_refused(monkeypatch):
    monkeypatch.setenv("OPDIFF_LAUNCHER", "thread")
    with pytest.raises(OpdiffError, match="OPDIFF_LAUNCHER is 'thread'"):
        default_launcher()


def test_one_package_starts_and_ends_processes():
    calls = re.compile(rb"\b(os\.(fork|kill|killpg)|subprocess\.Popen|signal\.signal)\(")
    files = [path for top in ("opdiff", "flows", "tasks") for path in (ROOT / top).rglob("*.py")]
    assert {path.parent.name for path in files if calls.search(path.read_bytes())} == {"processes"}
