"""A sweep's reports are true however it ends. The checks are scripted, and Prefect is not used."""

import shutil
import threading
from xml.etree import ElementTree

import pytest
from helpers import read_json, wait_for

from opdiff.errors import OpdiffError, StoreError
from opdiff.report.record import Run
from opdiff.report.sweep import Fault, ModelResult
from opdiff.report.zoo_files import marked_unfinished
from opdiff.store.publisher import Work
from opdiff.store.remote import Remote
from opdiff.store.store import Store
from opdiff.zoo import sweep_run as module
from opdiff.zoo.plan import make_plan
from opdiff.zoo.sweep_run import SweepRun


class Scripted:
    """Every model is right, except one named bad. One named slow has a job that timed out.

    ``during`` is called in the check of b.
    """

    def __init__(self, during):
        self.during, self.warnings, self.stopped = during, [], threading.Event()
        self.work = Work(recomputed={"a" * 40})

    def start(self, member, known, done):
        if member.name == "b":
            self.during(self)
        fault = Fault(model="bad", op="pd_op.gelu", kind="mismatch", accepted="known")
        faults, verdict = ([fault], "mismatch") if member.name == "bad" else ([], "match")
        result = ModelResult(name=member.name, verdict=verdict, summary="", faults=faults)
        result.timeouts = ["While exporting (op 3): It took 60 s."] if member.name == "slow" else []
        done(result)

    def stop(self):
        self.stopped.set()


@pytest.fixture
def sweep(tmp_path):
    def run(more="remote: none", names=("a", "b", "c"), during=lambda checker: None):
        models = ", ".join(f"{{path: {name}}}" for name in names)
        (tmp_path / "zoo.yaml").write_text(f"models: [{models}]\n{more}")
        with marked_unfinished(tmp_path / "out", "zoo", started := Run.start()):
            plan = make_plan(tmp_path / "zoo.yaml", tmp_path / "store")
            store = Store.open(plan.store, plan.config.max_store)
            remote = plan.remote and Remote(store, plan.remote, weights=True, values=False)
            if remote:
                remote.connect()
            sweep_run = SweepRun(plan, store, remote, Scripted(during), tmp_path / "out", started)
            return sweep_run.sweep(lambda number, result: None)

    return run


def unfinished(out):
    """What sweep.json says, after making sure that the other reports say so too."""
    why = read_json(out / "sweep.json")["unfinished"]
    case = ElementTree.parse(out / "junit.xml").find(".//testcase[@name='(sweep)']/error")
    assert read_json(out / "metrics.json")["finished"] == (why is None) == (case is None)
    assert ('id="unfinished"' in (out / "report.html").read_text()) == (why is not None)
    return why


def test_reports_are_dated_and_a_sweep_in_progress_says_so(sweep, tmp_path):
    out, seen = tmp_path / "out", []
    first = sweep()
    assert (unfinished(out), first.run.started <= first.run.ended) == (None, True)
    assert first.run.id in (out / "report.html").read_text()
    assert ElementTree.parse(out / "junit.xml").getroot()[0].get("id") == first.run.id
    second = sweep(during=lambda checker: seen.append(unfinished(out)))
    assert (seen, second.run.id != first.run.id) == (["It is still running, or was killed."], True)
    assert read_json(out / "last-finished.json")["run"]["id"] == first.run.id


def test_a_failed_sweep_replaces_the_last_ones_reports(sweep, tmp_path):
    def fail(checker):
        raise StoreError("The disk is full.")

    sweep()
    with pytest.raises(StoreError):
        sweep(during=fail)
    assert unfinished(tmp_path / "out") == "The disk is full."
    assert read_json(tmp_path / "out/sweep.json")["pending"] == ["b", "c"]
    with pytest.raises(OpdiffError):
        sweep("wokers: 2")
    assert "unknown key" in unfinished(tmp_path / "out")
    assert len(read_json(tmp_path / "out/last-finished.json")["models"]) == 3


@pytest.mark.parametrize("name", ["sweep.json", "last-finished.json", "metrics.json", "junit.xml"])
def test_a_file_of_the_users_is_not_replaced_by_a_report(sweep, tmp_path, name):
    sweep()
    (tmp_path / "out" / name).write_text("{}")
    with pytest.raises(OpdiffError, match=f"{name} was not written by opdiff"):
        sweep()
    assert (tmp_path / "out" / name).read_text() == "{}"


def test_a_deadline_ends_the_model_in_progress(sweep, tmp_path):
    found = sweep("remote: none\ndeadline: 0.05s", ["b", "c"], lambda c: c.stopped.wait())
    assert (found.exit_code, found.models, found.pending) == (3, [], ["b", "c"])
    assert "deadline passed with 2 models unchecked" in unfinished(tmp_path / "out")


def test_models_that_vanish_and_rules_that_match_nothing_are_reported(sweep):
    rules = "remote: none\naccept: [{op: gelu, reason: x}, {op: roll, model: 'b*', reason: y}]"
    assert sweep(rules, ["a", "bad"]).warnings == [
        "The accept rule for roll in b* matches no fault."
    ]
    assert sweep(names=["bad"]).warnings == ["In the last sweep, but not in this one: a."]


def test_a_job_that_timed_out_is_a_warning_even_if_its_model_is_right(sweep, tmp_path):
    warning = "slow had a time-out. While exporting (op 3): It took 60 s."
    assert sweep(names=["a", "slow"]).warnings == [warning]
    assert read_json(tmp_path / "out/sweep.json")["warnings"] == [warning]
    assert warning in ElementTree.parse(tmp_path / "out/junit.xml").find(".//system-err").text


@pytest.mark.parametrize(
    ("required", "code", "tag"), [("false", 0, "skipped"), ("true", 3, "error")]
)
def test_an_outage_of_the_remote_is_shown_and_may_fail_the_job(
    sweep, tmp_path, required, code, tag
):
    (tmp_path / "file").touch()
    found = sweep(f"remote: file/remote\nrequire_remote: {required}")
    assert (found.exit_code, read_json(tmp_path / "out/metrics.json")["remote_failed"]) == (
        code,
        True,
    )
    suite = ElementTree.parse(tmp_path / "out/junit.xml")
    assert suite.find(f".//testcase[@name='(remote)']/{tag}") is not None
    assert found.warnings[0] in suite.find(".//system-err").text


def test_results_are_pushed_while_the_sweep_goes_on(sweep, tmp_path, monkeypatch):
    def wait_for_push(checker):
        Store(tmp_path / "store").put("records", "a" * 40, {"early": True})
        wait_for(lambda: list(tmp_path.glob("remote/manifests/*")))

    monkeypatch.setattr(module, "_PUSH_EVERY_S", 0.05)
    assert sweep("remote: remote", during=wait_for_push).remote.pushed == 1


def test_zoos_of_one_name_keep_their_faults_and_share_only_their_own(sweep, tmp_path):
    def pushed(remote):
        return b"".join(path.read_bytes() for path in tmp_path.glob(f"{remote}/files/md5/*/*"))

    sweep("remote: first", ["bad"])
    for _ in range(2):
        sweep("remote: second", ["a"])
    assert (b"gelu" in pushed("first"), b"gelu" in pushed("second")) == (True, False)
    assert sweep("remote: first", ["bad"]).changes.tally == "0 new, 0 fixed, 1 unchanged"


def test_a_new_store_knows_the_faults_of_a_model_that_was_away(sweep, tmp_path):
    for names in (["bad"], ["a"], ["bad"]):
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        found = sweep("remote: remote", names)
    assert found.changes.tally == "0 new, 0 fixed, 1 unchanged"


def test_a_capped_store_is_pruned(sweep, tmp_path):
    store = Store.open(tmp_path / "store")
    store.put_object(bytes(50_000))
    sweep("remote: none\nmax_store: 20KB")
    assert store.entries("objects") == []
