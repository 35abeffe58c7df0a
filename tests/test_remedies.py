"""From a culprit to a fix: components, shares, remedies, instability and reproducers."""

import ast
import shlex
import sys

import numpy as np
import pytest
from helpers import named, opdiff, read_json, run

from opdiff.errors import OpdiffError
from opdiff.flows.repro import write_repro
from opdiff.program.graph import parse_graph


@pytest.mark.parametrize(
    ("name", "options", "component"),
    [
        ("gelu_pair", {}, "converter"),
        ("magnified_sigmoid", {}, "provider"),
        ("huge", {"fp16": True}, "float16"),
    ],
)
def test_the_component_at_fault_is_named(check, models, name, options, component):
    assert check(models / name, **options).culprits[0].component == component


@pytest.mark.parametrize("optimize", ["polygraphy", "onnxoptimizer"])
def test_optimised_exports_are_checked(check, models, optimize):
    report = check(models / "gelu_pair", optimize=optimize)
    assert (named(report), report.export.optimize) == ([("gelu", 1)], optimize)


def test_a_healthy_model_passes_in_float16(check, models):
    assert check(models / "convnet", fp16=True).verdict == "match"


def test_culprits_in_series_share_the_error(check, models):
    roll, gelu = check(models / "two_faults").culprits
    assert roll.reaches_output is gelu.reaches_output is True
    assert roll.output_share > 0.9 > 0.1 > gelu.output_share > 0


@pytest.mark.parametrize(
    ("name", "opset", "change"), [("old_equal", 10, "opset 11"), ("leaky", 17, "as float32")]
)
def test_the_printed_command_really_cures_the_model(check, models, tmp_path, name, opset, change):
    (culprit,) = check(models / name, opset=opset, remedies=True, out=tmp_path / "my out").culprits
    assert change in culprit.remedy.change
    assert run(*shlex.split(culprit.remedy.command), cwd=tmp_path).returncode == 0
    assert check(models / name, onnx=tmp_path / "model.onnx").verdict == "match"


def test_without_a_remedy_what_was_lost_is_shown(check, models):
    roll, gelu = check(models / "two_faults", remedies=True).culprits
    assert roll.remedy is gelu.remedy is None
    assert gelu.behaves_as == "The export behaves as if `approximate` were false."
    assert roll.behaves_as == "The export behaves as if its constant operand 1 ([8]) were 0."


def test_repeating_names_the_root_of_the_variation_only(check, models, tmp_path):
    check(models / "noisy", store=tmp_path)
    report = check(models / "noisy", store=tmp_path, repeat=3)
    assert {(u.op, u.side, u.random) for u in report.instability} == {
        ("pd_op.gaussian", side, True) for side in ("paddle", "onnx")
    }
    assert (report.culprits, len(report.instability[0].affects)) == ([], 2)
    assert report.counts.exports_run > 0


def test_a_steady_fault_is_not_called_unstable(check, models):
    report = check(models / "gelu_pair", repeat=3)
    assert (named(report), report.instability) == ([("gelu", 1)], [])


def test_a_reproducer_is_small_synthetic_and_fails_only_while_the_fault_exists(
    check, models, tmp_path
):
    out, folder = tmp_path / "out", tmp_path / "bug"
    (culprit,) = check(models / "gelu_pair", out=out).culprits
    assert opdiff("repro", out, culprit.id, "--out", folder).returncode == 0
    files = {"README.md", "inputs.npz", "model.json", "model.onnx", "repro.py", "settings.json"}
    assert {path.name for path in folder.iterdir()} == files
    assert np.load(folder / "inputs.npz")["x0"].size <= 4
    assert "paddle2onnx 2.1.0" in (folder / "README.md").read_text()
    graph = parse_graph((folder / "model.json").read_text())
    assert [op.name for op in graph.ops] == ["pd_op.data", "pd_op.gelu", "pd_op.fetch"]
    imports = ast.walk(ast.parse((folder / "repro.py").read_text()))
    assert not any(
        "opdiff" in ast.dump(node)
        for node in imports
        if isinstance(node, ast.Import | ast.ImportFrom)
    )
    assert run(sys.executable, folder / "repro.py").returncode == 1
    text = (folder / "model.json").read_text()
    (folder / "model.json").write_text(
        text.replace('"D":true},"N":"approximate"', '"D":false},"N":"approximate"')
    )
    assert run(sys.executable, folder / "repro.py").returncode == 0
    assert opdiff("repro", out, culprit.id, "--out", folder).returncode == 2
    assert "is not a culprit" in opdiff("repro", out, 0, "--out", tmp_path / "none").stderr


def test_a_reproducer_of_a_refusal_holds_none_of_the_users_weights(check, models, tmp_path):
    conv = check(models / "three_refusals", out=tmp_path / "out").culprits[0]
    write_repro(tmp_path / "out", conv.id, tmp_path / "bug", real_data=False, store=None)
    assert read_json(tmp_path / "bug" / "settings.json")["opset"] == 17
    real = (models / "three_refusals" / "inference.pdiparams").read_bytes()
    for path in (tmp_path / "bug").iterdir():
        assert real[-8:] not in path.read_bytes()
    assert "does not export" in (tmp_path / "bug" / "README.md").read_text()


def test_real_data_is_used_only_on_request(check, models, tmp_path):
    (culprit,) = check(models / "narrow_fault", out=tmp_path / "out").culprits
    with pytest.raises(OpdiffError, match="--real-data"):
        write_repro(tmp_path / "out", culprit.id, tmp_path / "bug", real_data=False, store=None)
    assert not (tmp_path / "bug").exists()
    write_repro(tmp_path / "out", culprit.id, tmp_path / "bug", real_data=True, store=None)
    assert np.load(tmp_path / "bug" / "inputs.npz")["x0"].max() == np.float32(-3e12)
