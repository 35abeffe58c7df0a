"""Kills, interrupts, full disks, shared stores and pruning."""

import contextlib
import os
import resource
import shutil
import signal
import time

import numpy as np
import psutil
import pytest
from helpers import chain, findings, marked_processes, opdiff, read_json, start, wait_for

from opdiff import api, limits
from opdiff.engine import records
from opdiff.engine.pool import Child
from opdiff.errors import OpdiffError, StoreError
from opdiff.jobs.export import ExportCut, Recipe
from opdiff.store.prune import prune_store
from opdiff.store.store import Store

LONG = ["dense", "tanh"] * 150 + ["gelu~"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_check_leaves_no_process_and_resumes(check, tmp_path, number):
    folder, store, out = chain(tmp_path / "m", LONG), tmp_path / "s", tmp_path / "o"
    flags = [
        "--inputs",
        folder / "inputs.npz",
        "--opset",
        17,
        "--no-remedies",
        "--store",
        store,
        "--out",
        out,
    ]
    with start(
        "opdiff", "check", folder, *flags, env={"OPDIFF_TEST_MARK": str(tmp_path)}
    ) as process:
        wait_for(lambda: len(Store(store).entries("records")) > 20)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[0]
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    wait_for(lambda: not marked_processes(str(tmp_path)), 10)
    resumed = check(folder, store=store)
    assert resumed.counts.probes_cached > 0
    assert findings(resumed) == findings(check(folder))


def test_two_runs_share_a_store(tmp_path):
    folder = chain(tmp_path / "m", LONG)
    command = ["opdiff", "check", folder, "--no-remedies", "--store", tmp_path / "s", "--out"]
    for process in [start(*command, tmp_path / name) for name in "ab"]:
        process.communicate()
        assert process.returncode == 1
    assert findings(read_json(tmp_path / "a/report.json")) == findings(
        read_json(tmp_path / "b/report.json")
    )


def test_a_disk_that_takes_no_more_is_an_error_and_leaves_a_sound_store(check, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    folder = chain(tmp_path / "m", LONG)
    done = opdiff(
        "check", folder, "--store", tmp_path / "s", "--out", tmp_path / "o", preexec_fn=limit
    )
    assert (done.returncode, "Cannot write to" in done.stderr) == (2, True)
    assert findings(check(folder, store=tmp_path / "s")) == findings(check(folder))


def test_a_store_that_cannot_be_written_or_is_newer_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="give a writable folder"):
        Store.open(tmp_path / "file" / "store")
    (tmp_path / "opdiff-store.json").write_text('{"format": 99}')
    with pytest.raises(StoreError, match="format 99"):
        Store.open(tmp_path)


@pytest.mark.parametrize(
    ("number", "kind"),
    [(signal.SIGSEGV, "crash"), (signal.SIGKILL, "killed"), (signal.SIGSTOP, "timeout")],
)
def test_a_death_is_a_result_and_only_a_lasting_one_is_cached(
    host, tmp_path, monkeypatch, time_out, number, kind
):
    call = Child.call

    def signal_first(child, *arguments):
        os.kill(child.pid, number)
        return call(child, *arguments)

    monkeypatch.setattr(Child, "call", signal_first)
    time_out(lambda timeout, _: kind == "timeout" and timeout == 1)
    text = (chain(tmp_path, ["tanh"]) / "inference.json").read_text()
    store, job = Store.open(tmp_path / "s"), ExportCut(text, (), Recipe(17), ops=(0,), fresh=True)
    record = host.perform(job, store.root, 1)
    failure = job.read(record)
    assert (failure.kind, failure.signal) == (kind, "SIGSEGV" if kind == "crash" else None)
    records.save(store, job, record)
    assert (records.find(store, job) is not None) == (kind == "crash")


def test_a_time_out_is_not_remembered_as_a_verdict(check, tmp_path, time_out):
    folder, store = chain(tmp_path / "m", ["dense", "tanh"]), tmp_path / "s"
    check(folder, store=store, opset=13)
    time_out(lambda timeout, _: timeout < 1)
    hurried = check(folder, store=store, timeout=0.01)
    assert hurried.verdict != "match"
    assert {culprit.kind for culprit in hurried.culprits} == {"timeout"}
    assert check(folder, store=store).verdict == "match"


def test_a_small_memory_budget_changes_no_result(check, tmp_path):
    folder = chain(tmp_path, ["dense", "sin"] * 4)
    options = {"inputs": [], "shapes": {"x": (200_000, 8)}}
    assert check(folder, memory_budget="256MB", **options).ops == check(folder, **options).ops


@pytest.mark.long
def test_memory_does_not_grow_with_the_values_that_are_dead(tmp_path):
    """64 activations of 16 MiB each, in children that must stay far below their sum."""
    folder, peak = chain(tmp_path, ["sin"] * 64), 0
    flags = ["--shape", "x=524288,8", "--memory-budget", "256MB", "--store", tmp_path / "s"]
    with start("opdiff", "check", folder, *flags, "--out", tmp_path / "o", "-q") as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                children = psutil.Process(process.pid).children(recursive=True)
                peak = max([peak, *(child.memory_info().rss for child in children)])
            time.sleep(0.05)
    assert (process.returncode, peak < 2**30) == (0, True)
    shutil.rmtree(tmp_path / "s")


def test_weights_too_large_for_protobuf_become_external_data(check, models, monkeypatch):
    monkeypatch.setattr(limits, "MAX_INLINE_WEIGHT_BYTES", 100)
    report = check(models / "convnet")
    assert (report.verdict, "external data" in report.notes[0]) == ("match", True)
    assert all(op.accumulated_error is not None for op in report.ops if op.status == "passed")
    assert [c.op for c in check(models / "leaky").culprits] == ["pd_op.leaky_relu"]


def test_versions_of_a_model_share_their_large_weights(check, tmp_path, monkeypatch):
    def large_objects():
        return {path.name for path in tmp_path.glob("s/objects/*") if path.stat().st_size >= 2**18}

    model = chain(tmp_path / "m", ["dense"] * 3, width=256)
    report = check(model, store=tmp_path / "s", keep_exports=tmp_path / "kept")
    assert (report.verdict, report.notes) == ("match", [])
    assert (tmp_path / "kept/model.onnx").stat().st_size > 3 * 2**18
    before = large_objects()
    chain(model, ["dense"] * 3, width=256, seeds={2: 9})
    assert check(model, store=tmp_path / "s").verdict == "match"
    assert len(large_objects() - before) == 1

    monkeypatch.setattr(limits, "MAX_CONVERTED_WEIGHT_BYTES", 100)
    report = check(model)
    assert (report.verdict, "exported as inputs" in report.notes[0]) == ("match", True)


def test_a_budget_that_cannot_be_kept_is_reported(tmp_path):
    """Libraries count for less the more processes share them, so the excess is our own."""
    ballast = np.ones(2**28, "uint8")
    model, budget = chain(tmp_path / "m", ["tanh"]), ballast.nbytes
    report = api.check(model, memory_budget=budget, store=tmp_path / "s")
    assert (report.verdict, "0.25 GB could not be kept" in report.notes[0]) == ("match", True)


def test_pruning_drops_tensors_before_measurements(check, models, tmp_path):
    check(models / "convnet", store=tmp_path)
    store = Store(tmp_path)
    _, size = prune_store(tmp_path, None, 3600)
    freed, left = prune_store(tmp_path, size - 10_000, None)
    assert left <= size - 10_000 < left + freed
    assert check(models / "convnet", store=tmp_path).counts.probes_run == 0
    os.utime(store.path("records", store.entries("records")[0]), (0, 0))
    before = len(store.entries("records"))
    assert opdiff("prune", "--store", tmp_path, "--max-age", "30d").returncode == 0
    assert len(store.entries("records")) == before - 1
    with pytest.raises(OpdiffError, match="not an opdiff store"):
        prune_store(models, 0, None)
