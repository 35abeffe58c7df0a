"""What each released format wrote must open, whole, in this release."""

import json
import shutil

import pytest
from helpers import ROOT, read_json

from opdiff.errors import OpdiffError
from opdiff.jobs import builds
from opdiff.report.changes import diff_runs
from opdiff.report.documents import read_report
from opdiff.report.sweep import Sweep
from opdiff.store.remote import Remote
from opdiff.store.remote_settings import resolve_remote
from opdiff.store.store import Store

RELEASED = sorted((ROOT / "tests" / "formats").iterdir())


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
    assert len(diff_runs(folder / "report.json", folder).unchanged) == 1


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_a_store_and_its_remote_open_whole(folder, tmp_path):
    shutil.unpack_archive(folder / "store.zip", tmp_path / "old")
    old, new = Store.open(tmp_path / "old"), Store.open(tmp_path / "new")
    remote = Remote(
        new, resolve_remote("old/remote", {}, tmp_path, new.root), weights=True, values=False
    )
    remote.connect()
    for area in ("records", "private", "latest"):
        assert {old.get(area, key) is not None for key in old.entries(area)} == {True}
    for area in ("objects", "values"):
        assert {old.holds(area, key, verify=True) for key in old.entries(area)} == {True}
    assert all(remote.fetch("records", key) for key in old.entries("records"))


@pytest.fixture
def released_work(folder, tmp_path, monkeypatch):
    """Models, with the store and the remote in which that release checked them, on its builds."""
    shutil.unpack_archive(folder / "work.zip", tmp_path)
    then = read_json(tmp_path / "builds.json")
    monkeypatch.setattr(builds, "_identify", lambda library: builds.Build(*then[library]))
    return tmp_path


@pytest.mark.parametrize("place", ["store", "remote"])
@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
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
