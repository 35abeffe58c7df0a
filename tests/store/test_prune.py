"""What a store may be made of, what pruning removes, and the cap."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import chain, findings, opdiff, wait_for

from opdiff.errors import OpdiffError, StoreError
from opdiff.store import cap, leases
from opdiff.store.keys import key
from opdiff.store.prune import prune_store
from opdiff.store.publisher import Work
from opdiff.store.remote import Remote
from opdiff.store.remote_settings import resolve_remote
from opdiff.store.store import MARKER, Store

THEIRS = {
    ".dvc/config": "[core]\nremote = team\n['remote \"team\"']\nurl = ../remote\n",
    ".dvc/config.local": "# mine\n",
    f".dvc/cache/files/md5/ab/{'c' * 30}": "cached",
    f"remote/files/md5/ab/{'c' * 30}": "pushed",
    f"tmp/{'d' * 32}": "scratch",
    **{
        f"{folder}/mine/notes.json": "{}"
        for folder in ("downloads", "values", "objects", "records", "private", "published")
    },
    "manifests/mine/app.yaml": "kind: Pod",
    "remote/manifests/mine.json": '{"batch": "mine"}',
}


def tensor(store, name, old=False):
    """Store 10 KB, and give the path."""
    store.put_value(key(name), np.zeros(10_000, "uint8"))
    path = store.path("values", key(name))
    if old:
        os.utime(path, (1, 1))
    return path


@pytest.mark.parametrize("exists", [False, True])
def test_a_new_store_is_its_owners_alone_and_an_old_one_keeps_its_mode(tmp_path, exists):
    root = tmp_path / "store"
    if exists:
        (root / "lost+found").mkdir(parents=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(Store.open, [root] * 8))
    assert root.stat().st_mode & 0o777 == 0o700
    root.chmod(0o770)
    assert Store.open(root).root.stat().st_mode & 0o777 == 0o770


def test_a_folder_with_other_things_is_refused_and_left_as_it_is(tmp_path):
    chain(tmp_path / "model", ["tanh"])
    done = opdiff("check", "model", "--store", ".", cwd=tmp_path)
    assert (done.returncode, "holds other things" in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_store_among_the_users_files_leaves_them_alone(tmp_path):
    for name, text in THEIRS.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        for aged in (path, path.parent):
            os.utime(aged, (1, 1))
    (tmp_path / MARKER).write_text('{"format": 1}')
    store = Store.open(tmp_path)
    assert prune_store(tmp_path, None, None) == (0, 0)
    store.put("records", key(1), {"objects": [store.put_object(b"export")]})
    store.write(store.root / "downloads" / key(2) / "model.json", b"{}")
    store.write(left := store.scratch / "left by a killed run")
    os.utime(left, (1, 1))
    remote = Remote(store, resolve_remote(None, {}, tmp_path, tmp_path), weights=True, values=False)
    remote.connect()
    remote.publish(Work(used={key(1)}))
    assert (remote.transfer.files, prune_store(tmp_path, 0, 0)[1]) == (1, 0)
    files = (p for p in tmp_path.rglob("*") if p.is_file() and p.name not in (MARKER, "dvc.mutex"))
    assert {str(path.relative_to(tmp_path)): path.read_text() for path in files} == THEIRS


def test_during_a_run_older_tensors_go_and_its_own_wait_for_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(cap, "DEFAULT_BYTES", 15_000)
    monkeypatch.setattr(cap, "_LOOK_EVERY_S", 0.01)
    store = Store.open(tmp_path)
    old = tensor(store, "old", old=True)
    store.put("records", key(1), {})
    os.utime(store.path("records", key(1)), (0, 0))
    with cap.capped(store):
        own = [tensor(store, number) for number in range(3)]
        wait_for(lambda: not old.exists())
        assert all(path.exists() for path in own)
    assert (len(store.entries("values")), store.entries("records")) == (1, [key(1)])


def test_a_store_that_is_slow_to_list_is_still_capped_at_the_end(tmp_path, monkeypatch):
    def disk(root):
        return usage._replace(free=2**40 - sum(p.stat().st_size for p in root.glob("values/*")))

    store, usage = Store.open(tmp_path, 25_000), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", disk)
    monkeypatch.setattr(cap, "_QUICK_S", -1)
    monkeypatch.setattr(cap, "_PAUSE_FACTOR", 10**9)
    for number in range(4):
        with cap.capped(store):
            tensor(store, number)
        assert len(store.entries("values")) == min(number + 1, 2)


def test_a_sweep_drops_the_tensors_of_finished_models_but_nothing_unpushed(tmp_path):
    store = Store.open(tmp_path, 0)
    with cap.capped(store, tensors=False):
        path, export = tensor(store, "done"), store.put_object(b"export")
        wait_for(lambda: not path.exists())
        assert store.entries("objects") == [export]
    assert store.entries("objects") == []


def test_another_process_keeps_its_tensors_until_it_is_killed(tmp_path):
    script = (
        "import pathlib, sys; from opdiff.store import leases, store\n"
        "with leases.holding(store.Store(pathlib.Path(sys.argv[1]))): print(flush=True); input()"
    )
    store, pipes = Store.open(tmp_path), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as process:
        process.stdout.readline()
        tensor(store, "theirs")
        assert prune_store(tmp_path, 0, None)[0] == 0
        process.kill()
    assert prune_store(tmp_path, 0, None)[1] == 0


def test_stored_tensors_that_a_check_uses_count_as_its_own(check, tmp_path):
    model, store = chain(tmp_path / "model", ["dense", "gelu~"]), Store(tmp_path / "store")
    check(model, store=store.root)
    for path in store.root.glob("values/*"):
        os.utime(path, (1, 1))
    with leases.holding(store):
        check(model, store=store.root, opset=13)
        prune_store(store.root, 0, None)
        assert store.entries("values")


def test_the_cap_holds_for_check_and_fix_and_changes_no_result(check, fix, tmp_path, monkeypatch):
    model, store = chain(tmp_path / "model", ["dense", "gelu~"]), Store(tmp_path / "store")
    uncapped = check(model)
    monkeypatch.setattr(cap, "DEFAULT_BYTES", 0)
    monkeypatch.setattr(cap, "_LOOK_EVERY_S", 0.01)
    assert findings(check(model, store=store.root)) == findings(uncapped)
    assert fix(model, store=store.root)[0].fix.status == "proved"
    assert prune_store(store.root, None, None) == (0, 0)
    assert store.get("latest", key("model", "model"))


def test_a_store_remembers_only_a_cap_over_the_default(tmp_path, monkeypatch):
    plain = Store.open(tmp_path)
    for given, later in ((2**40, 2**40), (5, cap.DEFAULT_BYTES)):
        assert (cap.cap_of(Store(tmp_path, given)), cap.cap_of(plain)) == (given, later)
    monkeypatch.setenv("OPDIFF_MAX_STORE", "1KB")
    assert (cap.cap_of(plain), cap.cap_of(Store(tmp_path, 7))) == (1024, 7)
    monkeypatch.setenv("OPDIFF_MAX_STORE", "much")
    with pytest.raises(OpdiffError, match="OPDIFF_MAX_STORE: 'much' is not a size"):
        cap.cap_of(plain)


def test_a_run_makes_room_and_stops_before_the_disk_is_full(tmp_path, monkeypatch):
    def small_disk(root):
        used = sum(path.stat().st_size for path in root.glob("values/*"))
        return usage._replace(total=100_000, free=100_000 - used)

    store, usage = Store.open(tmp_path), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", small_disk)
    for number in range(9):
        tensor(store, number, old=True)
    with cap.capped(store):
        tensor(store, "fits")
        with pytest.raises(StoreError, match="would fill the disk"):
            store.put_value(key("large"), np.zeros(90_000, "uint8"))
        store.put("latest", key("history"), {})
