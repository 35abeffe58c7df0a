"""No result is stored under the key of bytes that its job did not read."""

import os

import numpy as np
import onnx
import pytest
from helpers import chain

from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.export import ExportModel
from opdiff.jobs.infer_paddle import RunModel
from opdiff.jobs.load import ImportOnnx, Load, Translate
from opdiff.probe import screening
from opdiff.probe.model import load_model
from opdiff.probe.recorder import supply_inputs
from opdiff.program.inputs import Sample
from opdiff.store.store import Store

CHANGED = "changed during the run"


def overwrite(path, content):
    """With the same size and time, as `cp -p` or `rsync` may."""
    status = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def with_other_numbers(content):
    return content[:-8] + np.float32([7, 7]).tobytes()


@pytest.fixture
def swap(host, monkeypatch):
    """Have jobs of one kind find other numbers in a file, which is put back as each ends."""

    def arrange(kind, path):
        owner, name = (Load, "compute") if kind is Load else (host, "perform")
        perform, original = getattr(owner, name), path.read_bytes()

        def swapped(job, *more):
            if not isinstance(job, kind):
                return perform(job, *more)
            overwrite(path, with_other_numbers(original))
            try:
                return perform(job, *more)
            finally:
                overwrite(path, original)

        monkeypatch.setattr(owner, name, swapped)

    return arrange


@pytest.mark.parametrize("kind", [Load, ExportModel])
def test_weights_that_change_spoil_no_later_check(check, swap, tmp_path, monkeypatch, kind):
    folder = chain(tmp_path / "model", ["dense", "tanh"])
    swap(kind, folder / "inference.pdiparams")
    with pytest.raises(OpdiffError, match=f"inference.pdiparams {CHANGED}"):
        check(folder, store=tmp_path / "store")
    monkeypatch.undo()
    assert check(folder, store=tmp_path / "store").verdict == "match"


def test_an_onnx_files_weights_are_keyed_by_their_bytes(check, swap, tmp_path, monkeypatch):
    folder, file, data = chain(tmp_path / "m", ["dense"]), tmp_path / "model.onnx", tmp_path / "w"
    check(folder, keep_exports=tmp_path)
    apart = {"save_as_external_data": True, "convert_attribute": True, "size_threshold": 0}
    onnx.save(onnx.load(file), file, location=data.name, **apart)
    swap(ImportOnnx, data)
    with pytest.raises(OpdiffError, match=f"w {CHANGED}"):
        check(folder, onnx=file, store=tmp_path / "store")
    monkeypatch.undo()
    assert check(folder, onnx=file, store=tmp_path / "store").verdict == "match"
    overwrite(data, with_other_numbers(data.read_bytes()))
    assert check(folder, onnx=file, store=tmp_path / "store").verdict == "mismatch"


def test_a_legacy_model_is_keyed_and_watched_with_its_loose_weights(host, swap, tmp_path):
    (folder := tmp_path / "m").mkdir()
    (program := folder / "net.pdmodel").write_bytes(b"\n\x00")
    (weight := folder / "fc_0.w_0").write_bytes(bytes(16))
    keys = [Translate(str(program), None).key]
    weight.write_bytes(bytes(17))
    assert Translate(str(program), None).key not in keys
    swap(Translate, weight)
    store = Store.open(tmp_path / "store")
    with Engine(store, host) as engine, pytest.raises(OpdiffError, match=f"w_0 {CHANGED}"):
        load_model(engine, folder)
    assert store.entries("private") == []


def test_a_child_stores_no_output_of_other_weights(host, tmp_path):
    folder, store = chain(tmp_path / "model", ["dense"]), Store.open(tmp_path / "store")
    with Engine(store, host) as engine:
        model = load_model(engine, folder)
        keys = supply_inputs(engine, Sample("x", {"x": np.ones((1, 8), "float32")}))
        job = RunModel(model.program, model.weights_file, model.weights, keys)
        (output,) = engine.one(job, "").refs
        store.discard("values", output[0])
        overwrite(model.files.weights, with_other_numbers(model.files.weights.read_bytes()))
        assert CHANGED in host.perform(job, store.root, 60)["failure"]["message"]
    assert not store.holds("values", output[0])


def test_a_sample_that_is_read_again_must_be_the_same(host, tmp_path):
    folder, store = chain(tmp_path / "model", ["tanh"]), Store.open(tmp_path / "store")
    np.save(file := tmp_path / "x.npy", np.ones((1, 8), "float32"))
    with Engine(store, host) as engine:
        readers = [lambda: Sample("x.npy", {"x": np.load(file)})]
        (answer,) = screening.run_paddle(engine, load_model(engine, folder), readers)
        store.discard("values", answer.inputs["x"])
        np.save(file, np.zeros((1, 8), "float32"))
        engine.restart()
        with pytest.raises(OpdiffError, match=f"x.npy {CHANGED}"):
            engine.provide("values", [answer.inputs["x"]])
    assert not store.holds("values", answer.inputs["x"])
