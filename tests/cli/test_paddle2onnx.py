"""`opdiff paddle2onnx` and `opdiff.export`, which stand in for paddle2onnx in a script."""

import contextlib
import inspect
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

import onnx
import pytest
from helpers import chain, opdiff, read_json
from typer.testing import CliRunner

import opdiff as api
from opdiff.cli import _answer
from opdiff.cli.app import app
from opdiff.dropin import dropin_request
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.pipeline import check_model
from opdiff.repro.package import write_repro
from opdiff.store.store import Store


def source_of(name):
    return metadata.distribution("paddle2onnx").locate_file(f"paddle2onnx/{name}.py").read_text()


def test_the_command_line_that_paddlex_builds(tmp_path):
    folder = chain(tmp_path / "m", ["dense", "gelu~"])
    done = opdiff(
        "paddle2onnx", "--model_dir", folder, "--model_filename", "inference.json",
        "--params_filename", "inference.pdiparams", "--save_file", "new/inference.onnx",
        "--opset_version", "7", cwd=tmp_path, env={"PREFECT_API_URL": "not a URL"},
    )  # fmt: skip
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("PROVED") and "pd_op.gelu" in done.stdout
    assert "opset   11" in done.stdout and "latency" not in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "new"]
    assert onnx.load(tmp_path / "new/inference.onnx").opset_import[0].version == 11


def test_export_takes_weights_of_any_name_and_gives_bytes(tmp_path):
    folder, other = chain(tmp_path / "m", ["dense"]), chain(tmp_path / "o", ["dense"], seeds={0: 5})
    weights = (other / "inference.pdiparams").rename(other / "权重.bin")
    content = api.export(folder / "inference.json", weights, None, 13, False)
    (stored,) = (model := onnx.load_from_string(content)).graph.initializer
    assert stored.raw_data in weights.read_bytes()
    assert model.opset_import[0].version == 13


def test_the_advice_to_use_fix_works_with_weights_of_any_name(host, tmp_path, monkeypatch):
    folder, file = chain(tmp_path / "m", ["dense", "gelu~"]), tmp_path / "model.onnx"
    weights = (folder / "inference.pdiparams").rename(folder / "my weights")
    for module in ("engine.host", "api", "repro.package"):
        monkeypatch.setattr(f"opdiff.{module}.Host", lambda *_: contextlib.nullcontext(host))
    monkeypatch.chdir(tmp_path)
    words = ["paddle2onnx", "-m", "m", "-pf", weights.name, "-s", file.name, "--input_shape_dict=x"]
    with pytest.raises(OpdiffError, match="--pin") as refusal:
        CliRunner().invoke(app, words, catch_exceptions=False)
    advised = shlex.split(str(refusal.value).rpartition(": opdiff ")[2])
    done = CliRunner().invoke(app, [*advised, "--pin", "x=2,8", "--no-diagnosis", "-q"])
    assert (done.exit_code, onnx.load(file).opset_import[0].version) == (0, 11), done.output

    report = api.check(folder, weights=weights, out="checked", remedies=False)
    assert shlex.join(["--weights", str(weights)]) in report.fix_command
    write_repro(Path("checked"), report.culprits[0].id, Path("bug"), real_data=True, store=None)
    assert Path("bug/model.onnx").exists()
    with pytest.raises(OpdiffError, match=r"Cannot read the weights .*typo"):
        api.fix(folder, file, weights="typo")


def test_a_report_and_the_diagnosis_come_only_when_asked_for(host, tmp_path):
    folder, store = chain(tmp_path / "m", ["gelu~"]), Store.open(tmp_path / "store")

    def run(**asked):
        # The model has no weights, and a script names their file all the same.
        files = folder, folder / "inference.pdiparams", tmp_path / "model.onnx"
        with Engine(store, host) as engine:
            return check_model(engine, dropin_request(store, *files, 9, True, **asked))

    plain = run()
    assert (plain.exit_code, plain.culprits, plain.fix.summary) == (0, [], None)
    assert run(out=tmp_path / "out", diagnosis=True).fix.summary
    assert read_json(tmp_path / "out/report.json")["verdict"] == "mismatch"


def test_every_flag_and_argument_of_paddle2onnx_is_taken():
    flags = re.findall(r'^ {8}"(-[-\w]+)",', source_of("command"), re.M)
    shown = CliRunner().invoke(app, ["paddle2onnx"]).output
    assert flags
    assert [flag for flag in flags if flag not in shown] == []
    listed = re.search(r"^def export\((.*?)\):", source_of("convert"), re.M | re.S)[1]
    theirs = re.findall(r"^ +(\w+)", listed, re.M)
    assert list(inspect.signature(api.export).parameters)[: len(theirs)] == theirs


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--deploy_backend", "rknn"], "--deploy_backend is no flag .* `opdiff fix --for`"),
        (["--enable_dev_version=True"], "--enable_dev_version is no flag"),
        (["--opset", "9", "--enable_auto_update_opset", "False"], "opset_version is 9"),
        (["-ov", "99"], "opset_version is 99"),
        (["-pf", "typo"], "no weights file .*typo. Did you mean inference.pdiparams"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(tmp_path, flags, said):
    folder = chain(tmp_path / "m", ["dense"])
    words = ["paddle2onnx", "-m", str(folder), "-s", str(tmp_path / "a.onnx"), *flags]
    with pytest.raises(OpdiffError, match=said):
        CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize(
    "given",
    [
        {"custom_op_info": {"relu": "Mine"}},
        {"calibration_file": "scales", "deploy_backend": "TensorRT"},
        {"external_file": "weights"},
        {"deploy_backend": "abacus"},
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused_by_name(given):
    with pytest.raises(OpdiffError, match=f"^{next(iter(given))}"):
        api.export("inference.json", "", **given)


@pytest.mark.parametrize("command", [["fix"], []])
def test_fix_points_to_the_command(monkeypatch, command):
    monkeypatch.setattr(sys, "argv", ["opdiff", *command, "--model_dir=my model", "-s", "a.onnx"])
    with pytest.raises(OpdiffError, match=r"opdiff paddle2onnx '--model_dir=my model' -s a\.onnx"):
        _answer()
