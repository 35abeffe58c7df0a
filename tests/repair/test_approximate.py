"""A standard op that is only inexact is replaced where the outputs suffer, and nowhere else."""

import onnx
import pytest


@pytest.fixture(scope="module")
def sampled(build):
    return build("sampled_models")


@pytest.mark.parametrize("fp16", [False, True])
def test_a_map_of_probabilities_keeps_its_sigmoid(fix, sampled, fp16):
    report, file = fix(sampled / "confident", fp16=fp16)
    assert (report.exit_code, report.repairs) == (0, [])
    assert "Sigmoid" in {node.op_type for node in onnx.load(file).graph.node}
    assert "(pd_op.sigmoid). No repair was made" in report.fix.notes[0]


@pytest.mark.parametrize(("name", "which"), [("confident_and_magnified", 1), ("all_near_zero", 0)])
def test_only_a_sigmoid_whose_error_counts_is_mended(fix, sampled, name, which):
    report, _ = fix(sampled / name)
    assert report.exit_code == 0
    assert [(r.op, r.occurrence) for r in report.repairs] == [("pd_op.sigmoid", which)]
