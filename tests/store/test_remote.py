"""Sharing work through real DVC remotes."""

import itertools
import json
import shutil
import socket
import uuid

import numpy as np
import pytest
from helpers import chain, findings, run

from opdiff.errors import OpdiffError
from opdiff.store.prune import prune_store
from opdiff.store.remote import Remote
from opdiff.store.remote_settings import resolve_remote
from opdiff.store.store import Store

STEPS = ["dense", "gelu~", "dense", "tanh"]


def idle(report):
    counts = report.counts
    return (counts.exports_run, counts.probes_run, counts.paddle_ops_run) == (0, 0, 0)


@pytest.fixture
def machine(check, tmp_path):
    """Check the model with a remote, in a new store unless one is named."""
    folder, numbers = chain(tmp_path / "model", STEPS), itertools.count()

    def run_on(store=None, url="remote", settings=(), weights=True, values=False, **options):
        root = tmp_path / (store or f"store-{next(numbers)}")
        resolved = resolve_remote(url, dict(settings), tmp_path, root)
        remote = Remote(Store.open(root), resolved, weights=weights, values=values)
        remote.connect()
        return check(folder, store=root, remote=remote, **options), remote.transfer

    return run_on


def remote_files(tmp_path):
    return [path for path in (tmp_path / "remote" / "files").rglob("*") if path.is_file()]


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_a_second_machine_redoes_nothing(machine, request, kind):
    place = {}
    if kind == "s3":
        place = {
            "url": f"s3://zoo/{uuid.uuid4()}",
            "settings": {"endpointurl": request.getfixturevalue("s3")},
        }
    (first, pushed), (second, fetched) = machine(**place), machine(**place)
    assert idle(second)
    assert pushed.warnings == fetched.warnings == []
    assert (fetched.fetched > 0, fetched.pushed) == (True, 0)
    first.culprits[0].worst_elements = []
    assert findings(second) == findings(first)
    other_inputs, _ = machine(**place, inputs=np.ones((2, 8), "float32"))
    assert other_inputs.counts.exports_run == 0 < other_inputs.counts.probes_run


def test_users_values_stay_local_unless_they_opt_in(machine, tmp_path):
    report, _ = machine(weights=False)
    element = report.culprits[0].worst_elements[0].paddle.encode()
    inputs = np.load(tmp_path / "model/inputs.npz")["x"].tobytes()
    weight = (tmp_path / "model/inference.pdiparams").read_bytes()[-64:]

    def shared():
        content = b"".join(path.read_bytes() for path in remote_files(tmp_path))
        return [secret in content for secret in (element, inputs, weight)]

    assert shared() == [False, False, False]
    assert idle(machine()[0])
    shutil.rmtree(tmp_path / "remote")
    machine()
    assert shared() == [False, False, True]
    shutil.rmtree(tmp_path / "remote")
    machine(values=True)
    assert shared() == [True, True, True]
    assert machine()[0].culprits[0].worst_elements


@pytest.mark.parametrize("damage", ["flip", "delete"])
def test_a_damaged_remote_is_recomputed_and_repaired(machine, tmp_path, damage):
    first, _ = machine()
    for path in remote_files(tmp_path):
        content = path.read_bytes()
        path.unlink()
        if damage == "flip":
            path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    second, _ = machine()
    assert (findings(second), second.counts.exports_run) == (
        findings(first),
        first.counts.exports_run,
    )
    third, _ = machine(inputs=np.ones((2, 8), "float32"))
    fourth, _ = machine(inputs=np.ones((3, 8), "float32"))
    assert third.verdict == fourth.verdict == "mismatch"
    assert fourth.counts.exports_run == 0


def test_an_unreachable_remote_costs_a_warning_and_the_next_run_pushes(machine, tmp_path):
    (tmp_path / "remote").touch()
    report, transfer = machine("own")
    assert (report.verdict, len(transfer.warnings), transfer.pushed) == ("mismatch", 1, 0)
    (tmp_path / "remote").unlink()
    report, transfer = machine("own")
    assert (idle(report), transfer.warnings, transfer.pushed > 0) == (True, [], True)
    assert idle(machine()[0])


def test_an_s3_server_that_is_down_costs_a_warning(machine, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        settings = {"endpointurl": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        report, transfer = machine(url="s3://zoo/x", settings=settings)
    assert (report.verdict, "Could not read the remote" in transfer.warnings[0]) == (
        "mismatch",
        True,
    )


def test_stock_dvc_works_on_a_rebuilt_store(machine, tmp_path):
    machine()
    before = set(remote_files(tmp_path))
    machine("second")
    for command in (["pull"], ["push"], ["gc", "--workspace", "--cloud", "--force"]):
        done = run("dvc", *command, cwd=tmp_path / "second")
        assert done.returncode == 0, done.stderr
    assert set(remote_files(tmp_path)) == before
    (pack,) = (tmp_path / "second" / "published").glob("*/records.json")
    assert json.loads(pack.read_text())["records"]
    assert idle(machine()[0])


def test_a_pruned_store_refills_from_the_remote(machine, tmp_path):
    machine("own")
    prune_store(tmp_path / "own", 0, None)
    assert not Store(tmp_path / "own").entries("records")
    assert idle(machine("own")[0])


def test_the_users_own_remote_is_used_only_when_named_and_in_a_folder_apart(machine, tmp_path):
    (tmp_path / "data").write_text("theirs")
    for command in (
        ["init", "--no-scm"],
        ["config", "core.check_update", "false"],
        ["remote", "add", "-d", "team", "remote"],
        ["add", "data"],
        ["push"],
    ):
        assert run("dvc", *command, cwd=tmp_path).returncode == 0
    theirs = remote_files(tmp_path)
    machine("own", url=None)
    assert not (tmp_path / "remote/opdiff").exists()
    assert list(tmp_path.glob("own/remote/manifests/*"))
    machine("own", url="team")
    for repository in (tmp_path, tmp_path / "own"):
        assert run("dvc", "gc", "--workspace", "--cloud", "--force", cwd=repository).returncode == 0
    assert remote_files(tmp_path) == theirs
    assert idle(machine(url="team")[0])


def test_wrong_remote_settings_are_refused_up_front(tmp_path):
    with pytest.raises(OpdiffError, match="Did you mean 'endpointurl'"):
        resolve_remote("s3://zoo", {"endpoint_url": "x"}, tmp_path, tmp_path)
