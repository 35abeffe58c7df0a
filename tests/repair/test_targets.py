"""`fix --for`: choosing for targets, proving on them, refusing, and the ways out."""

import json
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import chain

from opdiff.errors import OpdiffError
from opdiff.jobs import builds
from opdiff.report import facts
from opdiff.report.fix_terminal import show_fix
from opdiff.report.sweep import summarise
from opdiff.repro.package import write_repro

on_opencv_4 = pytest.mark.skipif(cv2.getVersionMajor() != 4, reason="release 5 runs it")


@pytest.fixture(scope="module")
def hard(build):
    return build("target_models")


def statuses(report):
    return {row.target: row.status for row in report.fix.targets}


def ways(report):
    return [way.flags for way in report.fix.ways_out]


def assert_opencv_runs(file, folder):
    feeds, net = dict(np.load(folder / "inputs.npz")), cv2.dnn.readNetFromONNX(str(file))
    net.setInput(feeds["x"])
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(net.forward(), session.run(None, feeds)[0], atol=1e-5)


def test_every_report_says_only_what_is_known_of_each_target(fix, tmp_path, capsys):
    report, _ = fix(chain(tmp_path / "model", ["dense", "tanh"]), out=tmp_path)
    assert statuses(report) == {
        "onnxruntime": "agreed", "openvino": "not_run", "opencv": "not_run", "tensorrt": "not_run",
        "rknn": "needs_for",
    }  # fmt: skip
    assert "not run" not in facts.headline(report)[1]
    show_fix(report, None)
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "needs --for rknn" in text and "dynamic axes (of x)" in " ".join(text.split())


def test_the_table_names_the_ops_that_a_target_lacks(fix, hard):
    (row,) = (row for row in fix(hard / "positions")[0].fix.targets if row.target == "opencv")
    lacks = [(lack.what, [op.op for op in lack.ops]) for lack in row.lacks]
    assert (row.status, lacks) == ("needs_for", [("NonZero", ["pd_op.nonzero"])])


def test_a_file_is_run_on_each_target_that_can_run_and_says_which_cannot(fix, hard):
    report, file = fix(hard / "truncated", targets=["opencv", "openvino", "tensorrt"])
    assert list(statuses(report).values()) == ["agreed"] * 3 + ["not_run"] * 2
    assert "TensorRT 10.15 itself was not run" in facts.headline(report)[1]
    assert summarise("model", report).not_run_on == ["TensorRT 10.15"]
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert all(name in metadata["opdiff.runtime"] for name in ("ONNX Runtime", "VINO", "OpenCV"))
    assert_opencv_runs(file, hard / "truncated")


def test_a_fragment_that_openvino_gets_wrong_is_replaced(fix, build):
    report, _ = fix(build("repair_models") / "window_mask", targets="openvino")
    (repair,) = report.repairs
    assert (report.exit_code, repair.op) == (0, "pd_op.set_value_")
    assert repair.problem.startswith("On OpenVINO: ")


@on_opencv_4
def test_a_fragment_that_opencv_gets_wrong_in_the_file_is_replaced(fix, hard):
    report, file = fix(hard / "smooth_gelu", provider="opencv", opset=20)
    assert statuses(report)["opencv"] == "agreed"
    assert "Gelu" not in {node.op_type for node in onnx.load(file).graph.node}
    assert_opencv_runs(file, hard / "smooth_gelu")


@on_opencv_4
def test_opencv_is_told_which_pin_it_needs(fix, hard):
    assert statuses(fix(hard / "resized_to_its_input")[0])["opencv"] == "needs_for"
    report, file = fix(hard / "resized_to_its_input", targets="opencv")
    assert (report.exit_code, file.exists(), ways(report)[0]) == (1, False, ["--pin", "x=1,2,6,8"])
    assert "OpenCV" in report.fix.message and "pd_op." in report.fix.message
    _, file = fix(hard / "resized_to_its_input", targets="opencv", pin={"x": "1,2,6,8"})
    assert_opencv_runs(file, hard / "resized_to_its_input")


@on_opencv_4
def test_an_op_that_opencv_cannot_run_is_named(fix, hard):
    report, file = fix(hard / "positions", targets="opencv")
    assert (report.exit_code, file.exists()) == (1, False)
    assert report.fix.message.endswith("(pd_op.nonzero) on OpenCV.")
    assert '"NonZero"' in report.unmended[0].tried[0].problem
    assert ways(report) == [["--end-before", "nonzero"]]


@on_opencv_4
def test_paddles_draws_do_not_hide_that_opencv_cannot_draw(fix, build):
    quick = {"diagnosis": False, "file_only": True}
    report, file = fix(build("random_models") / "equal_chances", targets="opencv", **quick)
    assert (report.exit_code, file.exists()) == (1, False)
    assert report.fix.message.endswith("(pd_op.multinomial) on OpenCV.")


def test_a_table_refuses_a_file_and_names_the_op(fix, hard):
    report, file = fix(hard / "distinct_values", targets="tensorrt")
    assert (report.exit_code, file.exists()) == (1, False)
    assert "TensorRT" in report.fix.message and "(pd_op.unique)" in report.fix.message
    assert [op.op for op in report.unmended] == ["pd_op.unique"]
    assert set(statuses(report).values()) == {"no_file"}
    assert ways(report) == [["--end-before", "unique"]]


def test_ways_out_are_combined_where_neither_is_enough(fix, hard):
    report, _ = fix(hard / "distinct_values", targets=["rknn", "tensorrt"], pin={"": "-1,6"})
    assert ways(report) == [["--pin", "x=4,6", "--end-before", "unique"]]


def test_a_way_out_is_given_only_if_it_works(fix, hard):
    """The user's own --end-before changes the ids, and the dynamic axis is not at fault."""
    report, _ = fix(hard / "complex_before_the_fault", end_before="cos")
    assert [op.op for op in report.unmended] == ["pd_op.eigh"]
    assert ways(report) == [["--end-before", "complex"]]


def test_a_target_that_is_not_installed_is_an_error(fix, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    builds.forget_builds()
    with pytest.raises(OpdiffError, match="its extra `opencv`"):
        fix(chain(tmp_path, ["tanh"]), targets="opencv")


@on_opencv_4
def test_a_fault_of_opencv_is_told_apart_and_reproduced(check, hard, tmp_path):
    places = {"store": tmp_path / "store", "out": tmp_path / "out"}
    report = check(hard / "truncated", provider="opencv", remedies=True, **places)
    assert ([repair.op for repair in report.repairs], report.unmended) == (["pd_op.cast"], [])
    assert [(c.op, c.component) for c in report.culprits] == [("pd_op.cast", "provider")]
    assert report.versions["cv2"].startswith(cv2.__version__)
    write_repro(places["out"], report.culprits[0].id, tmp_path / "bug", real_data=True, store=None)
    assert json.loads((tmp_path / "bug/settings.json").read_text())["provider"] == "opencv"


@on_opencv_4
def test_a_check_promises_no_repair_that_opencv_cannot_run(check, hard):
    report = check(hard / "positions", provider="opencv", remedies=True)
    assert [op.op for op in report.unmended] == ["pd_op.nonzero"]


def test_weights_and_sizes_are_constants_in_a_probe_on_opencv(check, build):
    report = check(build("repair_models") / "static_in_truth", provider="opencv")
    assert (report.verdict, report.culprits) == ("match", [])
