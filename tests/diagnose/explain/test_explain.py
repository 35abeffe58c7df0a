"""What is said of a culprit: components, shares, remedies and instability."""

import shlex

import pytest
from helpers import named, run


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
