"""A model that has not changed costs one look-up, and any change is seen."""

import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import chain, findings, opdiff, read_json

from opdiff import launch, pipeline, unchanged
from opdiff.diagnose.request import Request
from opdiff.jobs import builds
from opdiff.options import Options
from opdiff.report.files import CHECK_FILES, REMEDY
from opdiff.store.store import Store
from opdiff.targets import CPU


@pytest.fixture
def look(host, tmp_path, monkeypatch):
    """Check the model. Gives the report, and whether the stages ran."""
    ran, check = [], pipeline.check_model
    monkeypatch.setattr(pipeline, "check_model", lambda *given: ran.append(1) or check(*given))
    folder = chain(tmp_path / "model", ["dense", "gelu~"])

    def run(options=(), **fields):
        ran.clear()
        settings = Options(**{"opset": 17, "remedies": False, **dict(options)})
        fields = {"inputs": [folder / "inputs.npz"], "out": tmp_path / "out", **fields}
        request = Request(folder, settings, **fields)
        store = Store.open(tmp_path / "store")
        return launch.run_check(request, store, host, prefect=False), bool(ran)

    return run


def test_the_same_report_comes_back_with_a_new_date_and_no_work(look, tmp_path):
    (first, _), (second, ran) = look(), look()
    assert (findings(second), ran) == (findings(first), False)
    assert (second.counts.probes_run, second.counts.probes_cached) == (0, first.counts.probes_run)
    assert first.run.id != second.run.id
    assert second.run.id in (tmp_path / "out/report.html").read_text()


def test_whatever_a_report_rests_on_is_in_its_key(look, tmp_path, monkeypatch):
    folder, store, identify = tmp_path / "model", Store(tmp_path / "store"), builds._identify
    changes = [
        lambda: chain(folder, ["dense", "gelu"]),
        lambda: chain(folder, ["dense", "gelu"], seeds={0: 7}),
        lambda: np.savez(folder / "inputs.npz", x=np.ones((1, 8), "float32")),
        lambda: [store.discard("records", key) for key in store.entries("records")],
        lambda: monkeypatch.setattr(builds, "_identify", lambda n: identify(n)._replace(files="x")),
    ]
    look()
    for change in changes:
        change()
        assert (look()[1], look()[1]) == (True, False)
    assert look({"tolerance": 1e-3})[1]
    assert (look(redo=True)[1], look({"repeat": 2})[1], look({"repeat": 2})[1]) == (True,) * 3


def test_of_two_weights_files_that_are_both_read_the_chosen_one_counts(look, tmp_path):
    folder, other = tmp_path / "model", chain(tmp_path / "other", ["dense"], seeds={0: 7})
    for name, source in (("a", folder), ("b", other)):
        (folder / f"{name}.pdiparams").write_bytes((source / "inference.pdiparams").read_bytes())
    for name in "ab":
        assert look(inputs=[folder], weights=folder / f"{name}.pdiparams")[1]


def test_a_mended_file_that_is_gone_or_changed_is_written_again(look, tmp_path):
    file = tmp_path / "model.onnx"
    assert (look(output=file)[1], look(output=file)[1]) == (True, False)
    content = file.read_bytes()
    status = file.stat()
    file.write_bytes(content[::-1])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (look(output=file)[1], file.read_bytes()) == (True, content)


def test_a_mended_file_that_is_edited_before_the_run_ends_is_written_again(
    look, tmp_path, monkeypatch
):
    file, deliver = tmp_path / "model.onnx", pipeline.deliver
    with monkeypatch.context() as patch:
        patch.setattr(
            pipeline, "deliver", lambda *given: (deliver(*given), file.write_text("x"))[0]
        )
        look(output=file)
    assert look(output=file)[1]
    onnx.checker.check_model(file)


@pytest.mark.parametrize("stays", [True, False])
def test_a_sample_that_is_added_during_a_run_is_seen(look, tmp_path, monkeypatch, stays):
    (folder := tmp_path / "inputs/inner").mkdir(parents=True)
    np.save(folder / "a.npy", np.ones((1, 8), "float32"))
    os.utime(folder, (1, 1))
    diagnose, added = pipeline.run_stages, folder / "b.npy"

    def with_another_sample(*given):
        np.save(added, np.ones((2, 8), "float32"))
        diagnosis = diagnose(*given)
        if not stays:
            added.unlink()
        return diagnosis

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "run_stages", with_another_sample)
        assert len(look(inputs=folder.parent)[0].inputs) == 2
    added.unlink(missing_ok=True)
    assert len(look(inputs=folder.parent)[0].inputs) == 1


def test_another_folder_gets_the_same_report_unless_that_names_a_file_in_the_first(look, tmp_path):
    first, (second, ran) = look()[0], look(out=tmp_path / "other")
    assert (findings(read_json(tmp_path / "other/report.json")), ran) == (findings(first), False)
    assert second.run.id in (tmp_path / "other/report.html").read_text()

    request, store = key_of(tmp_path / "model", None, out=tmp_path / "a"), Store(tmp_path / "store")
    first.notes.append(f"Run paddle2onnx --model_dir {request.out / REMEDY}")
    unchanged.remember(store, request, first, [], {})
    assert unchanged.recall(store, request)
    assert not unchanged.recall(store, key_of(tmp_path / "model", None, out=tmp_path / "b"))


def test_a_time_out_is_tried_again(look, time_out):
    look({"opset": 13})
    time_out(lambda timeout, _: timeout < 1)
    assert (look({"timeout": 0.01})[1], look({"timeout": 0.01})[1]) == (True, True)


def key_of(folder, inputs, **fields):
    request = Request(folder, Options(), inputs, **fields)
    return unchanged.keyed(request, CPU, request.run)


def test_the_key_sees_through_links_and_into_every_array(tmp_path):
    model, keys = chain(tmp_path / "model", ["tanh"]), []
    for folder in ("inputs", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "inputs/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "inputs")
    for value in (1, 2):
        (array := np.zeros((64, 64), ml_dtypes.bfloat16))[30] = value
        np.save(tmp_path / "elsewhere/x.npy", np.float32(array))
        keys += [key_of(model, array).key, key_of(model, tmp_path / "inputs").key]
    assert len(set(filter(None, keys))) == 4


def test_of_an_onnx_files_neighbours_only_its_external_data_is_read(tmp_path):
    model = onnx.parser.parse_model("<ir_version: 8> out (float[1] x) => (float[1] x) {}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(9), "w"))
    data = "weights" * 20
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location=data, size_threshold=0
    )
    (tmp_path / "out").touch()
    files = key_of(chain(tmp_path / "x", ["tanh"]), None, onnx=tmp_path / "m.onnx").files
    assert [Path(file).name for file in files] == ["inference.json", "m.onnx", data]


def test_a_model_that_changed_after_it_was_hashed_is_not_remembered(look, tmp_path):
    (report, _), store = look(), Store.open(tmp_path / "other store")
    request = key_of(tmp_path / "model", None)
    chain(tmp_path / "model", ["dense", "tanh"])
    unchanged.remember(store, request, report, [], {})
    assert unchanged.recall(store, request) is None


def test_an_unchanged_command_imports_neither_numpy_nor_the_stages(tmp_path):
    words = "check", chain(tmp_path / "m", ["tanh"]), "--inputs", tmp_path / "m/inputs.npz"
    first = opdiff(*words, "--out", tmp_path / "a")
    second = opdiff(*words, "--out", tmp_path / "b", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\S+)$", second.stderr, re.M))
    assert (first.returncode, second.returncode, "opdiff.unchanged" in imported) == (0, 0, True)
    assert not imported & {"numpy", "prefect", "opdiff.pipeline", "opdiff.diagnose.stages"}
    assert {path.name for path in (tmp_path / "b").iterdir()} == set(CHECK_FILES)
