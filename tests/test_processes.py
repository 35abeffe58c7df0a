"""Both launchers give the same results, and no child outlives its parent."""

import os
import re
import signal
import sys

import pytest
from helpers import ROOT, chain, marked_processes, start, wait_for

from opdiff.engine.host import Host
from opdiff.engine.pool import Pool
from opdiff.errors import OpdiffError
from opdiff.jobs.export import ExportCut, Recipe
from opdiff.processes import ForkLauncher, SpawnLauncher
from opdiff.store.store import Store

LAUNCHERS = pytest.mark.parametrize("launcher", [ForkLauncher, SpawnLauncher])
# A child without the runtimes. It runs each request as Python.
CHILD = """
import json, os, subprocess, time
from opdiff import processes

def serve(connection, scratch):
    connection.send_bytes(json.dumps({"pid": os.getpid()}).encode())
    scratch.mkdir()
    while True:
        result = eval(connection.recv_bytes())
        connection.send_bytes(json.dumps({"result": result}).encode())

processes.serve_launcher(lambda: exec(os.environ.get("PRELOAD", "")), serve)
"""
PARENT = """
from opdiff import processes
from opdiff.engine import pool
pool.MODULE = "small_child"
child = pool.Pool(False, processes.{}).take(fresh=False)
child.call(b"subprocess.Popen(['sleep', '600']).pid", 600)
child.call(b"(scratch / 'ready').touch() or time.sleep(600)", 600)
"""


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
    assert first.call(b"os.abort()", 600)[0]["failure"]["signal"] == "SIGABRT"
    assert "exit code 7" in second.call(b"os._exit(7)", 600)[0]["failure"]["message"]
    pool.close()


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
    env = {"OPDIFF_TEST_MARK": str(tmp_path), "TMPDIR": str(scratch)}
    if importing:
        env["PRELOAD"] = "open(os.environ['TMPDIR'] + '/ready', 'w'); time.sleep(600)"
    with start(sys.executable, "-c", PARENT.format(launcher.__name__), env=env) as parent:
        wait_for(lambda: list(scratch.rglob("ready")))
        parent.send_signal(signal.SIGKILL)
    wait_for(lambda: not marked_processes(str(tmp_path)), 60)
    assert list(scratch.iterdir()) == []


def test_a_spawned_child_exports_what_a_forked_one_does(host, tmp_path):
    text = (chain(tmp_path, ["tanh"]) / "inference.json").read_text()
    store, job = Store.open(tmp_path / "store"), ExportCut(text, (), Recipe(17), ops=(0,))
    with Host(1, launcher=SpawnLauncher) as spawning:
        record = spawning.perform(job, store.root, 300)
    assert "failure" not in record
    assert record == host.perform(job, store.root, 300)


def test_one_module_starts_and_ends_processes():
    calls = re.compile(r"\b(os\.(fork|kill|killpg)|subprocess\.Popen|signal\.signal)\(")
    files = [path for top in ("opdiff", "flows", "tasks") for path in (ROOT / top).rglob("*.py")]
    assert [path.name for path in files if calls.search(path.read_text())] == ["processes.py"]
