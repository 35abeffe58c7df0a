"""An opset that was asked for is kept, or the refusal names the lowest that will do."""

import shlex
import shutil

import onnx
import pytest
from helpers import chain, opdiff

from opdiff.errors import OpdiffError
from opdiff.options import make_settings
from opdiff.zoo.config import parse_config
from opdiff.zoo.members import expand


def opset_of(file):
    (entry,) = (model := onnx.load(file)).opset_import
    assert model.ir_version == onnx.helper.find_min_ir_version_for([entry])
    return entry.version


@pytest.mark.parametrize(("opset", "fp16"), [(11, False), (12, True)])
def test_ops_that_the_converter_has_only_later_are_written(fix, build, opset, fp16):
    folder = build("repair_models") / "attention_for_an_npu"
    report, file = fix(folder, opset=opset, raise_opset=False, fp16=fp16)
    assert (report.exit_code, report.fix.opset, opset_of(file)) == (0, opset, opset)
    assert report.fix.limits == []


@pytest.mark.parametrize(
    ("script", "name", "asked", "op", "lowest"),
    [
        ("repair_models", "needs_opset_18", 17, "pd_op.put_along_axis", 18),
        ("repair_models", "needs_opset_16", 12, "pd_op.bincount", 16),
        ("further_models", "ListLoop", 13, "pd_op.array_write_", 14),
    ],
)
def test_a_refusal_names_the_op_and_the_lowest_opset(fix, build, script, name, asked, op, lowest):
    report, file = fix(build(script) / name, opset=asked, raise_opset=False)
    assert (report.exit_code, report.fix.opset, file.exists()) == (1, asked, False)
    assert op in [each.op for each in report.unmended]
    assert op in report.fix.message
    assert report.fix.message.endswith(f"give --opset {lowest}.")


def test_no_opset_is_advised_where_none_gives_a_file(fix, tmp_path, monkeypatch):
    monkeypatch.setattr("opdiff.repair.search.CANDIDATES", [])
    report, _ = fix(chain(tmp_path, ["tanh"]), opset=11, raise_opset=False)
    assert (report.exit_code != 0, "opset" in report.fix.message) == (True, False)


def test_the_fix_command_of_a_check_generates_the_same_inputs(check, build, tmp_path):
    folder = shutil.copytree(build("sampled_models") / "confident", tmp_path / "model")
    (folder / "inputs.npz").unlink()
    checked = check(folder, seed=3, shapes={"x": "5,16"}, ranges={"": "-1,0.5"})
    assert checked.fix_command.endswith("--seed 3 --shape x=5,16 --range -1.0,0.5")
    assert opdiff(*shlex.split(checked.fix_command)[1:], cwd=tmp_path).returncode == 0


def test_a_check_foresees_what_its_fix_command_does(check, build):
    folder = build("repair_models") / "needs_opset_16"
    kept, free = (check(folder, opset=opset, remedies=True) for opset in (11, 9))
    assert kept.fix_command.endswith("--opset 11")
    assert ([op.op for op in kept.unmended], kept.repairs) == (["pd_op.bincount"], [])
    assert "--opset" not in free.fix_command
    assert ([op.op for op in free.repairs], free.unmended) == (["pd_op.bincount"], [])


@pytest.mark.parametrize(
    ("given", "opset", "may_raise"),
    [({}, 17, True), ({"opset": 17}, 17, False), ({"opset": 9, "raise_opset": True}, 9, True)],
)
def test_an_opset_that_is_given_is_kept(given, opset, may_raise, tmp_path):
    settings = make_settings(given, fixing=True)
    assert (settings["options"].opset, settings["fix"].raise_opset) == (opset, may_raise)
    for config in (
        {"defaults": given, "models": [{"path": "a"}]},
        {"models": [given | {"path": "a"}]},
    ):
        (member,) = expand(parse_config(str(config | {"fix": True}).encode(), "zoo"), tmp_path)
        assert (member.options.opset, member.fix_options) == (opset, settings["fix"])


def test_the_opsets_of_a_matrix_are_kept_and_none_may_be_below_11(tmp_path):
    def members(opsets):
        text = f"{{fix: true, matrix: {{opset: {opsets}}}, models: [{{path: a}}]}}"
        return expand(parse_config(text.encode(), "zoo"), tmp_path)

    assert [member.fix_options.raise_opset for member in members([11, 17])] == [False, False]
    with pytest.raises(OpdiffError, match="a-opset9: opset: `fix` writes no opset below 11"):
        members([9, 17])
    with pytest.raises(OpdiffError, match=r"no opset below 11 \(got 10\)"):
        make_settings({"opset": 10}, fixing=True)


def test_a_quantised_model_keeps_its_quantisers_at_opset_11(fix, build):
    report, file = fix(build("repair_models") / "trained_for_int8", opset=11, raise_opset=False)
    assert (report.exit_code, opset_of(file)) == (0, 11)
    assert {repair.by for repair in report.repairs} == {"QuantizeLinear and DequantizeLinear"}
