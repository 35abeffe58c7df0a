"""Reproducers for bug reports."""

import ast
import sys
from importlib.metadata import version

import numpy as np
import pytest
from helpers import opdiff, read_json, run

from opdiff.errors import OpdiffError
from opdiff.program.graph import parse_graph
from opdiff.repro.package import write_repro


def test_a_reproducer_is_small_synthetic_and_fails_only_while_the_fault_exists(
    check, models, tmp_path
):
    out, folder = tmp_path / "out", tmp_path / "bug"
    (culprit,) = check(models / "gelu_pair", out=out).culprits
    assert opdiff("repro", out, culprit.id, "--out", folder).returncode == 0
    files = {"README.md", "inputs.npz", "model.json", "model.onnx", "repro.py", "settings.json"}
    assert {path.name for path in folder.iterdir()} == files
    assert np.load(folder / "inputs.npz")["x0"].size <= 4
    assert f"paddle2onnx {version('paddle2onnx')}" in (folder / "README.md").read_text()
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
