"""Checking an existing ONNX file."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import chain, named, run

from opdiff.errors import OpdiffError


def export(folder, target):
    flags = ["--model_filename", "inference.json", "--params_filename", "inference.pdiparams"]
    flags += ["--opset_version", 13, "--optimize_tool", "None", "--save_file", target]
    assert run("paddle2onnx", "--model_dir", folder, *flags).returncode == 0
    return target


@pytest.fixture(scope="module")
def shipped(models, tmp_path_factory):
    return export(models / "convnet", tmp_path_factory.mktemp("shipped") / "model.onnx")


def anonymise(model):
    names = {}
    for node in model.graph.node:
        for values in (node.input, node.output):
            values[:] = [name and names.setdefault(name, f"v{len(names)}") for name in values]
    for value in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        value.name = names.get(value.name, value.name)


def nodes(model, op_type):
    return [node for node in model.graph.node if node.op_type == op_type]


def nudge_weight(model):
    conv = nodes(model, "Conv")[3]
    stored = [
        *model.graph.initializer,
        *(n.attribute[0].t for n in nodes(model, "Constant") if n.output[0] == conv.input[1]),
    ]
    tensor = next((t for t in stored if t.name == conv.input[1]), stored[-1])
    array = onnx.numpy_helper.to_array(tensor).copy()
    array[0, 0, 1, 1] += 0.05
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return conv


def setting(op_type, position, name, value):
    def change(model):
        node = nodes(model, op_type)[position]
        next(a for a in node.attribute if a.name == name).CopyFrom(
            onnx.helper.make_attribute(name, value)
        )
        return node

    return change


EDITS = {
    "weight": (nudge_weight, ("conv2d", 3)),
    "epsilon": (setting("BatchNormalization", 0, "epsilon", 0.01), ("batch_norm_", 0)),
    "stride": (setting("Conv", 1, "strides", [2, 2]), ("conv2d", 1)),
    "last": (setting("Softmax", 0, "axis", 0), ("softmax", 0)),
}


@pytest.mark.parametrize("keep_names", [True, False])
def test_a_right_file_is_a_match(check, models, shipped, tmp_path, keep_names):
    model = onnx.load(shipped)
    if not keep_names:
        anonymise(model)
    onnx.save(model, tmp_path / "model.onnx")
    report = check(models / "convnet", onnx=tmp_path / "model.onnx")
    assert (report.verdict, report.counts.exports_run) == ("match", 0)
    assert (
        report.matching.by_name if keep_names else report.matching.by_value
    ) == report.matching.ops


@pytest.mark.parametrize("keep_names", [True, False])
@pytest.mark.parametrize("edit", EDITS)
def test_the_altered_node_and_its_op_are_named_and_no_other(
    check, models, shipped, tmp_path, edit, keep_names
):
    model, (change, op) = onnx.load(shipped), EDITS[edit]
    node = change(model)
    if not keep_names:
        anonymise(model)
    onnx.save(model, tmp_path / "model.onnx")
    report = check(models / "convnet", onnx=tmp_path / "model.onnx", remedies=True)
    assert named(report) == [op]
    (culprit,) = report.culprits
    assert (culprit.onnx_nodes, culprit.component) == ([node.name], "onnx_file")
    assert report.proof.outputs_agree
    assert culprit.remedy.change == "Export the model again."


def test_a_fused_region_is_matched_and_names_its_ops(check, models, shipped, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(fused := tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(shipped, options, providers=["CPUExecutionProvider"])
    model = onnx.load(fused)
    assert not nodes(model, "BatchNormalization")
    report = check(models / "convnet", onnx=fused)
    assert (report.verdict, report.matching.merged >= 2) == ("match", True)
    setting("Conv", 1, "pads", [2, 2, 0, 0])(model)
    onnx.save(model, fused)
    report = check(models / "convnet", onnx=fused)
    assert named(report) == [("conv2d", 1)]
    assert [report.ops[k].op for k in report.culprits[0].subgraph] == [
        "pd_op.conv2d",
        "pd_op.batch_norm_",
    ]


def test_external_data_is_followed(check, models, shipped, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        onnx.load(shipped),
        path,
        save_as_external_data=True,
        location="data",
        size_threshold=300,
        convert_attribute=True,
    )
    assert check(models / "convnet", onnx=path).verdict == "match"
    (tmp_path / "data").unlink()
    with pytest.raises(OpdiffError, match="not beside it"):
        check(models / "convnet", onnx=path)


def test_a_converters_fault_in_a_file_is_the_converters(check, models, tmp_path):
    report = check(models / "two_faults", onnx=export(models / "two_faults", tmp_path / "m.onnx"))
    assert [(c.op, c.component) for c in report.culprits] == [
        ("pd_op.roll", "converter"),
        ("pd_op.gelu", "converter"),
    ]


def test_another_models_file_gets_a_clear_message(check, models, shipped, tmp_path):
    for folder in (
        models / "lookup",
        models / "two_faults",
        chain(tmp_path / "m", ["dense", "tanh"] * 3),
    ):
        with pytest.raises(OpdiffError, match="a different model"):
            check(folder, onnx=shipped)
    shutil.copy(models / "convnet" / "inputs.npz", tmp_path / "no.onnx")
    with pytest.raises(OpdiffError, match="not an ONNX model"):
        check(models / "convnet", onnx=tmp_path / "no.onnx", inputs=np.zeros((1, 3, 8, 8)))
