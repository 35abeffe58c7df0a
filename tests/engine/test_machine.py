"""Failures of the machine are no verdict, and stored work can be replaced."""

import resource

import pytest
from helpers import chain, findings

from opdiff.engine import machine
from opdiff.engine.pool import Child
from opdiff.jobs.failure import Failure
from opdiff.jobs.job import to_record
from opdiff.store.remote import Remote
from opdiff.store.remote_settings import resolve_remote
from opdiff.store.store import Store

STEPS = ["dense", "tanh"]


def failing_exports(monkeypatch, failure, output=""):
    call = Child.call

    def fail(child, request, timeout):
        exporting = request.startswith(b'{"kind": "export')
        return (to_record(failure), output) if exporting else call(child, request, timeout)

    monkeypatch.setattr(Child, "call", fail)


def test_lack_of_memory_is_inconclusive_and_forgotten(check, tmp_path, monkeypatch):
    folder, store = chain(tmp_path / "model", STEPS), tmp_path / "store"
    with monkeypatch.context() as patch:
        printed = "[ERROR] Failed to convert PaddlePaddle model: std::bad_alloc."
        failing_exports(patch, Failure("export_error", ""), printed)
        starved = check(folder, store=store)
    assert (starved.verdict, starved.culprits) == ("inconclusive", [])
    assert "ran out of memory" in starved.notes[0]
    assert check(folder, store=store).verdict == "match"


@pytest.mark.parametrize(("limit", "kind"), [(2**30, "killed"), (resource.RLIM_INFINITY, "crash")])
def test_a_silent_death_under_a_memory_limit_is_no_evidence(monkeypatch, limit, kind):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit, limit))
    assert machine.explain_failure(Failure("crash", "It ended.", "SIGSEGV"), "").kind == kind
    declined = Failure("crash", "It is not supported.", "SIGABRT", logged=True)
    assert machine.explain_failure(declined, "") == declined


def test_redone_work_replaces_what_was_stored_and_shared(check, tmp_path, monkeypatch):
    folder = chain(tmp_path / "model", STEPS)

    def on(name, **options):
        root = tmp_path / name
        settings = resolve_remote("remote", {}, tmp_path, root)
        remote = Remote(Store.open(root), settings, weights=True, values=False)
        remote.connect()
        return check(folder, store=root, remote=remote, **options)

    with monkeypatch.context() as patch:
        failing_exports(patch, Failure("export_error", "A bad day.", logged=True))
        assert on("first").verdict == "export_failure"
    assert on("second").verdict == "export_failure"
    redone = check(folder, store=tmp_path / "first", redo=True)
    assert (redone.verdict, redone.counts.probes_cached, redone.counts.paddle_ops_run) == (
        "match",
        0,
        2,
    )
    on("first")
    for name in ("second", "third"):
        report = on(name)
        assert (findings(report), report.counts.exports_run) == (findings(redone), 0)
