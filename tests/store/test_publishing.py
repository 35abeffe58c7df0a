"""Pushing many times, from many machines, to a remote that grows old."""

import itertools
import shutil
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT, run

from opdiff.store import compaction, index, publisher
from opdiff.store.dvc_repo import DvcRepo
from opdiff.store.keys import key
from opdiff.store.prune import prune_store
from opdiff.store.publisher import Work
from opdiff.store.remote import Remote
from opdiff.store.remote_settings import resolve_remote
from opdiff.store.store import REDONE, Store


@pytest.fixture(autouse=True)
def _small_indexes(monkeypatch):
    monkeypatch.setattr(compaction, "MERGE_AT", 3)
    monkeypatch.setattr(index, "SHARD_ROWS", 8)


@pytest.fixture
def connect(tmp_path):
    """A connected remote, for a new store unless one is named."""
    numbers = itertools.count()

    def make(name=None, url="remote", **options):
        store = Store.open(tmp_path / (name or f"store-{next(numbers)}"))
        settings = resolve_remote(url, options, tmp_path, store.root)
        remote = Remote(store, settings, weights=True, values=False)
        remote.connect()
        return remote

    return make


@pytest.fixture
def calls(monkeypatch):
    """Counts requests to the remote and reads of the store."""
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counting(*arguments):
            counts[name] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, counting)

    for name in ("list_files", "read_file", "download", "upload"):
        count(DvcRepo, name)
    count(Store, "get")
    return counts


def work(remote, count=2):
    """Store some records, each with an export, and give their keys."""
    keys = [key(uuid.uuid4().hex) for _ in range(count)]
    for name in keys:
        remote.store.put("records", name, {"objects": [remote.store.put_object(name.encode())]})
    return keys


def nights(remote, count):
    keys = []
    for night in range(count):
        keys += work(remote)
        remote.store.put("latest", key(night % 5), {"time": time.time(), "night": night})
        remote.publish(Work({key(night % 5)}, recomputed=set(keys)))
    assert remote.transfer.warnings == []
    return keys


def has_all(remote, keys):
    return all(
        remote.fetch("records", name)
        and remote.fetch("objects", remote.store.get("records", name)["objects"][0])
        for name in keys
    )


def test_a_push_costs_the_same_however_much_went_before(connect, calls, monkeypatch):
    monkeypatch.setattr(compaction, "MERGE_AT", 100)
    remote, keys, costs = connect(), [], []
    for count in (2, 50, 2):
        keys += work(remote, count)
        calls.clear()
        remote.publish(Work(recomputed=set(keys)))
        costs.append(dict(calls))
    assert (costs[0], remote.transfer.pushed) == (costs[2], 54)
    calls.clear()
    remote.publish(Work(recomputed=set(keys)))
    assert calls == {"list_files": 1}


def test_a_record_that_is_used_and_then_recomputed_goes_once(connect, monkeypatch):
    monkeypatch.setattr(publisher, "BATCH_RECORDS", 2)
    keys = work(remote := connect(), 5)
    remote.publish(Work(used=set(keys)))
    remote.publish(Work(recomputed=set(keys)))
    assert remote.transfer.pushed == 5
    assert has_all(connect(), keys)


def test_other_work_in_the_store_stays_there(connect):
    own, other, redone = work(remote := connect(), 3)
    remote.store.write(remote.store.root / REDONE / redone)
    remote.store.put("latest", other, {"time": time.time()})
    remote.publish(Work(used={own}))
    new = connect()
    assert [has_all(new, [name]) for name in (own, other, redone)] == [True, False, False]
    assert (new.store.entries("latest"), remote.store.entries(REDONE)) == ([], [redone])


def test_an_old_remote_is_read_in_as_few_requests_as_a_young_one(connect, calls):
    keys = nights(connect("own"), 60)
    calls.clear()
    connect("own")
    assert calls["read_file"] + calls["download"] == 0
    new = connect()
    assert calls["read_file"] + calls["download"] <= 8
    assert [new.store.get("latest", key(slot))["night"] for slot in range(5)] == [*range(55, 60)]
    assert has_all(new, keys)
    new.publish(Work(used=set(keys)))
    assert new.transfer.pushed == 0


def test_stock_dvc_keeps_what_an_index_names(connect, tmp_path):
    keys = nights(connect("first"), 2)
    connect("behind")
    keys += nights(connect("first"), 8)
    connect("behind")
    for command in (["gc", "--workspace", "--cloud", "--force"], ["pull"]):
        done = run("dvc", *command, cwd=tmp_path / "behind")
        assert done.returncode == 0, done.stderr
    assert has_all(connect(), keys)
    shutil.rmtree(tmp_path / "remote")
    (tmp_path / "remote").touch()
    assert has_all(connect("behind"), keys)


def test_a_released_remote_is_merged_whole(connect, tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/1/store.zip", tmp_path / "old")
    old, released = Store(tmp_path / "old"), set((tmp_path / "old/remote/manifests").iterdir())
    nights(connect(url="old/remote"), 3)
    assert not any(path.exists() for path in released)
    new = connect(url="old/remote")
    assert all(new.fetch("records", name) for name in old.entries("records"))
    assert all(new.store.get("latest", k) == old.get("latest", k) for k in old.entries("latest"))


def test_redone_work_replaces_copies_after_it_was_merged(connect):
    first = connect("first")
    name = nights(first, 1)[0]
    assert connect("second").fetch("records", name)
    first.store.put("records", name, redone := {REDONE: time.time()})
    first.store.write(first.store.root / REDONE / name)
    first.publish(Work(used={name}))
    nights(first, 12)
    for other in (connect("second"), connect()):
        assert other.store.get("records", name) is None
        assert other.fetch("records", name)
        assert other.store.get("records", name) == redone
    assert connect("second").store.get("records", name) == redone


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_machines_push_merge_and_fetch_at_once(connect, request, kind):
    place = {}
    if kind == "s3":
        place = {"url": f"s3://zoo/{uuid.uuid4()}", "endpointurl": request.getfixturevalue("s3")}
    early = nights(connect(**place), 3)
    remotes = [connect(**place), connect(**place)]
    with ThreadPoolExecutor(4) as pool:
        pushes = [pool.submit(nights, remote, 3) for remote in remotes]
        fetches = [pool.submit(has_all, remote, early) for remote in remotes]
    assert all(future.result() for future in fetches)
    assert has_all(connect(**place), [name for future in pushes for name in future.result()])


def test_a_fetch_does_not_wait_for_a_push(connect, monkeypatch):
    keys, remote, upload = nights(connect(), 1), connect(), DvcRepo.upload
    fetched = []

    def fetching_meanwhile(repo, objects):
        thread = threading.Thread(target=lambda: fetched.append(has_all(remote, keys)))
        thread.start()
        thread.join()
        upload(repo, objects)

    monkeypatch.setattr(DvcRepo, "upload", fetching_meanwhile)
    remote.publish(Work(used=set(work(remote))))
    assert fetched == [True, True]


def test_a_merge_between_listing_and_reading_hides_nothing(connect, monkeypatch):
    writer, read = connect(), DvcRepo.read_file
    keys = nights(writer, 2)

    def merged_first(repo, *name):
        monkeypatch.setattr(DvcRepo, "read_file", read)
        keys.extend(nights(writer, 1))
        return read(repo, *name)

    monkeypatch.setattr(DvcRepo, "read_file", merged_first)
    assert has_all(connect(), keys)


@pytest.mark.parametrize("broken", ["remote", "remote/files"])
def test_pushes_resume_after_an_outage(connect, tmp_path, broken):
    remote, path = connect(), tmp_path / broken
    keys = nights(remote, 1)
    path.rename(tmp_path / "away")
    path.touch()
    for _ in range(2):
        keys += work(remote)
        remote.publish(Work(recomputed=set(keys)))
    assert (len(remote.transfer.warnings), remote.transfer.pushed) == (1, 2)
    path.unlink()
    (tmp_path / "away").rename(path)
    remote.publish(Work(recomputed=set(keys)))
    assert (len(remote.transfer.warnings), remote.transfer.pushed) == (1, 6)
    assert has_all(connect(), keys)


def test_a_remote_that_forbids_deleting_still_works(connect, monkeypatch):
    def forbid(*_):
        raise PermissionError

    monkeypatch.setattr(DvcRepo, "remove_file", forbid)
    keys = nights(connect(), 7)
    new = connect()
    assert has_all(new, keys)
    assert len(list(new.store.root.glob("published/*.dvc"))) == 2


def test_what_a_damaged_shard_named_is_pushed_again(connect, tmp_path):
    first = connect("first")
    keys = nights(first, 3)
    for shard in first.store.root.glob("manifests/*/*"):
        shard.write_bytes(b"damaged")
        (tmp_path / "remote/files/md5" / shard.name[:2] / shard.name[2:]).write_bytes(b"damaged")
    assert not connect().fetch("records", keys[0])
    connect("first").publish(Work(used=set(keys)))
    assert has_all(connect(), keys)


def test_an_export_that_another_process_found_damaged_is_replaced(connect, tmp_path):
    keys = nights(connect("own"), 1)
    for path in (tmp_path / "remote/files/md5").glob("*/*"):
        if path.read_bytes() == keys[0].encode():
            path.write_bytes(b"damaged")
    assert not has_all(connect(), keys)
    connect("own").publish(Work(recomputed={keys[0]}))
    assert has_all(connect(), keys)


def test_the_remote_inside_a_store_is_refilled_after_pruning(connect, tmp_path):
    keys = nights(own := connect("own", url=None), 4)
    assert {path.stat().st_nlink for path in own.store.root.glob("objects/*")} == {2}
    prune_store(own.store.root, sum(p.stat().st_size for p in tmp_path.glob("own/[ro]*s/*")), None)
    assert not [*own.store.root.glob("manifests/*"), *own.store.root.glob("published/*")]
    assert {path.stat().st_nlink for path in own.store.root.glob("objects/*")} == {1}
    connect("own", url=None).publish(Work(used=set(keys)))
    assert has_all(connect(url="own/remote"), keys)
