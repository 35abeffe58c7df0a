"""Which remotes are accepted, before any work."""

import sys

import pytest
from helpers import run

from opdiff.errors import OpdiffError
from opdiff.store.keys import key
from opdiff.store.publisher import Work
from opdiff.store.remote import Remote
from opdiff.store.remote_settings import resolve_remote
from opdiff.store.store import Store

THEIRS = """\
['remote "base"']
url = s3://zoo/team
endpointurl = {endpoint}
['remote "nested"']
url = remote://base/sub
['remote "loop"']
url = remote://loop/again
['remote "site"']
url = https://127.0.0.1/dvc
"""


def their_repository(folder, endpoint="http://127.0.0.1"):
    (folder / ".dvc").mkdir()
    (folder / ".dvc" / "config").write_text(THEIRS.format(endpoint=endpoint))


def shares(given, base, first, second):
    for root in (first, second):
        settings = resolve_remote(given, {}, base, root)
        remote = Remote(Store.open(root), settings, weights=True, values=False)
        remote.connect()
        if root == first:
            remote.store.put("records", key(given), {})
            remote.publish(Work(used={key(given)}))
        assert remote.transfer.warnings == []
    return remote.fetch("records", key(given))


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        ("http://me:secret@127.0.0.1/dvc", {}, "HTTP has no listing"),
        ("site", {}, "HTTP has no listing"),
        ("s3://zoo/x", {}, r"not installed.*opdiff\[s3\]"),
        ("hdfs://127.0.0.1/x", {}, r"not installed.*dvc\[hdfs\]"),
        ("gs://zoo/x", {}, r"not installed.*dvc\[gs\]"),
        ("ftp:///x", {}, "no remotes of the kind ftp://"),
        ("s3://zoo/x", {"version_aware": True}, "version_aware"),
        ("remote://bsae/sub", {}, "remote named 'bsae'.*Did you mean 'base'"),
        ("loop", {}, "leads back to itself"),
    ],
)
def test_a_remote_that_can_never_work_is_bad_usage(tmp_path, monkeypatch, given, options, words):
    for plugin in ("dvc_s3", "dvc_hdfs", "dvc_gs"):
        monkeypatch.setitem(sys.modules, plugin, None)
    their_repository(tmp_path)
    with pytest.raises(OpdiffError, match=words) as caught:
        resolve_remote(given, options, tmp_path, tmp_path / "store")
    assert "secret" not in str(caught.value)


def test_hdfs_is_accepted_once_it_has_a_plugin(tmp_path, monkeypatch):
    from dvc.fs import known_implementations

    stand_in = {"class": "dvc_objects.fs.memory.MemoryFileSystem"}
    monkeypatch.setitem(known_implementations, "hdfs", stand_in)
    settings = resolve_remote("hdfs://127.0.0.1/x", {"user": "me"}, tmp_path, tmp_path)
    assert settings == {"url": "hdfs://127.0.0.1/x", "user": "me"}


@pytest.mark.parametrize("given", ["remote://base/sub", "nested"])
def test_a_remote_may_be_a_folder_of_another(tmp_path, s3, given):
    their_repository(tmp_path, s3)
    assert resolve_remote(given, {}, tmp_path, tmp_path / "a")["url"] == "s3://zoo/team/sub/opdiff"
    assert shares(given, tmp_path, tmp_path / "a", tmp_path / "b")


def test_paths_may_be_chinese(tmp_path, s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3)
    assert shares(None, tmp_path, tmp_path / "缓存", tmp_path / "缓存")
    assert shares("s3://zoo/模型", tmp_path, tmp_path / "丙", tmp_path / "丁")
    assert shares("远程, 仓库", tmp_path, tmp_path / "甲", tmp_path / "乙")
    done = run("dvc", "pull", cwd=tmp_path / "乙")
    assert done.returncode == 0, done.stderr
    assert list((tmp_path / "乙" / "published").glob("*/records.json"))
    assert (tmp_path / "乙" / ".dvc" / "config.local").stat().st_mode & 0o077 == 0
