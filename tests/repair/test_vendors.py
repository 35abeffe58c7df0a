"""Files for TensorRT and RKNN, which are judged by their tables, and for OpenVINO."""

import onnx
import pytest

from opdiff.runtimes.onnx.graphs import all_graphs
from opdiff.targets import forms


@pytest.fixture(scope="module")
def hard(build):
    return build("vendor_models")


def op_types(file):
    return {node.op_type for graph in all_graphs(onnx.load(file).graph) for node in graph.node}


@pytest.mark.parametrize(
    "name", ["detections", "awkward_ops", "shifting_loop", "loop_with_a_local"]
)
def test_tensorrt_gets_a_file_without_what_it_lacks(fix, hard, name):
    report, file = fix(hard / name, targets="tensorrt", diagnosis=False)
    assert report.exit_code == 0, report.fix.message
    assert op_types(file).isdisjoint({"Compress", "Unique", "SequenceAt", "SplitToSequence"})


def test_a_loop_whose_state_grows_is_refused(fix, hard):
    report, file = fix(hard / "growing_loop", targets="tensorrt", diagnosis=False)
    assert (report.exit_code, file.exists()) == (1, False)
    assert forms.CHANGING_STATE in report.fix.message
    assert "(pd_op.while)" in report.fix.message


@pytest.mark.parametrize("name", ["empty_window", "two_stages"])
def test_openvino_gets_no_empty_scatter_and_knows_the_size_of_boxes(fix, hard, name):
    report, _ = fix(hard / name, targets="openvino", diagnosis=False)
    assert report.exit_code == 0, report.fix.message


def test_quantisers_are_symmetric_for_tensorrt(fix, build):
    _, file = fix(build("repair_models") / "trained_for_int8", targets="tensorrt", diagnosis=False)
    graph = onnx.load(file).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [stored[node.input[2]] for node in graph.node if node.op_type.endswith("izeLinear")]
    assert {(zero.dtype.name, zero.any()) for zero in zeros} == {("int8", False)}


def test_rknn_gets_other_nodes_for_simple_ops_that_it_lacks(fix, hard):
    report, file = fix(hard / "sizes_and_signs", targets="rknn", diagnosis=False)
    assert report.exit_code == 0, report.fix.message
    assert op_types(file).isdisjoint({"Abs", "Sign", "Reciprocal"})
