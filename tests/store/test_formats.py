"""What each released format wrote must open, whole, in this release."""

import json
import shutil

import pytest
from helpers import ROOT, opdiff, read_json

from opdiff.errors import OpdiffError
from opdiff.jobs import builds
from opdiff.report.changes import diff_runs
from opdiff.report.documents import read_report
from opdiff.report.schema import Report
from opdiff.report.sweep import Sweep
from opdiff.store.remote import Remote
from opdiff.store.remote_settings import resolve_remote
from opdiff.store.store import Store

FORMATS = ROOT / "tests" / "formats"
RELEASED = sorted(path.parent for path in FORMATS.glob("*/sweep.json"))


def holds(whole, part):
    """Whether everything in part is in whole, which may have gained fields."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_reports_open_whole(folder):
    report, sweep = read_report(folder), Sweep.read(folder / "sweep.json")
    assert holds(report.model_dump(mode="json"), read_json(folder / "report.json"))
    assert holds(sweep.model_dump(mode="json"), read_json(folder / "sweep.json"))
    assert len(diff_runs(folder / "report.json", folder / "report.json").unchanged) == 1


@pytest.mark.parametrize("release", ["db208dc", "0.2.0"])
def test_the_report_of_a_fix_opens_whole(release):
    report = Report.read(path := FORMATS / release / "fix.json")
    assert holds(report.model_dump(mode="json"), read_json(path))
    assert report.fix.status == "proved"


@pytest.mark.parametrize(
    ("archive", "store", "shared"), [("1/store.zip", ".", 19), ("db208dc/zoo.zip", "store", 47)]
)
def test_a_store_and_its_remote_open_whole(archive, store, shared, tmp_path):
    shutil.unpack_archive(FORMATS / archive, tmp_path / "old")
    old, new = Store.open(tmp_path / "old" / store), Store.open(tmp_path / "new")
    remote = Remote(
        new, resolve_remote("old/remote", {}, tmp_path, new.root), weights=True, values=False
    )
    remote.connect()
    for area in ("records", "private", "latest"):
        assert {old.get(area, key) is not None for key in old.entries(area)} == {True}
    for area in ("objects", "values"):
        assert {old.holds(area, key, verify=True) for key in old.entries(area)} == {True}
    fetched = [key for key in old.entries("records") if remote.fetch("records", key)]
    files = [name for key in fetched for name in new.get("records", key).get("objects", ())]
    assert (len(fetched), {remote.fetch("objects", name) for name in files}) == (shared, {True})


@pytest.mark.parametrize("lost", ["store", "remote"])
def test_a_sweep_goes_on_from_the_released_history(lost, tmp_path, prefect_api):
    """The remote holds an index, with redone records, and a later batch."""
    shutil.unpack_archive(FORMATS / "db208dc/zoo.zip", tmp_path)
    shutil.rmtree(tmp_path / lost)
    places = "--store", tmp_path / "store", "--out", tmp_path / "out"
    opdiff("sweep", tmp_path / "zoo.yaml", *places, env={"PREFECT_API_URL": prefect_api})
    sweep = Sweep.read(tmp_path / "out/sweep.json")
    assert (sweep.changes.tally, sweep.warnings) == ("0 new, 0 fixed, 1 unchanged", [])
    assert diff_runs(FORMATS / "db208dc/sweep.json", tmp_path / "out").tally == sweep.changes.tally
    reasons = {rerun.reason for model in sweep.models for rerun in model.reruns}
    assert {reason.startswith("first check of this model with") for reason in reasons} == {True}


@pytest.fixture
def released_work(tmp_path, monkeypatch):
    """Models, with the store and the remote in which that release checked them, on its builds."""
    shutil.unpack_archive(FORMATS / "1/work.zip", tmp_path)
    then = read_json(tmp_path / "builds.json")
    monkeypatch.setattr(builds, "_identify", lambda library: builds.Build(*then[library]))
    return tmp_path


@pytest.mark.parametrize("place", ["store", "remote"])
def test_a_check_goes_on_beside_released_work(check, released_work, place):
    """Its records are of kinds and revisions that are no longer looked up, and they are kept."""
    old = Store(released_work / "store")
    released = {key: old.get("records", key) for key in old.entries("records")}
    models, store, remote = released_work / "models", released_work / "store", None
    if place == "remote":
        store = released_work / "empty"
        settings = resolve_remote("remote", {}, released_work, store)
        remote = Remote(Store.open(store), settings, weights=True, values=False)
        remote.connect()
    report = check(models / "two_faults", store=store, remote=remote)
    assert len(report.culprits) == 2
    assert [r.reason.startswith("first check of this model") for r in report.reruns] == [True]
    assert {key: old.get("records", key) for key in released} == released


def test_a_newer_report_is_refused(tmp_path):
    (tmp_path / "report.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(OpdiffError, match="Upgrade opdiff"):
        read_report(tmp_path)
