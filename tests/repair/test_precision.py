"""--int8 and --fp16 always end in a file, and say what agreement they measured."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import chain

from opdiff.errors import OpdiffError
from opdiff.options import make_fix_options
from opdiff.repair.proof import Conclusion
from opdiff.report.fix_terminal import show_fix


@pytest.fixture(scope="module")
def saved(build):
    return build("precision_models")


@pytest.fixture(scope="module")
def reduce(fix, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return lambda folder, **options: fix(folder, store=store, diagnosis=False, **options)


def images(count, seed=0):
    return list(np.random.default_rng(seed).standard_normal((count, 8, 12, 4, 4), "float32"))


def op_types(file):
    return {node.op_type for node in onnx.load(file).graph.node}


def matrix_types(file):
    tensors = onnx.load(file).graph.initializer
    return [t.data_type for t in tensors if np.prod(t.dims) >= 128]


def test_int8_is_calibrated_on_some_samples_and_judged_on_others(reduce, saved, tmp_path, capsys):
    given = {"inputs": images(16), "probe_samples": 1}
    report, file = reduce(saved / "classifier", int8=True, out=tmp_path, **given)
    found = report.fix.precision
    assert (found.ops, found.calibration_samples, found.samples, found.held_out) == (2, 8, 8, True)
    assert (found.calibrated_ops, "QuantizeLinear" in op_types(file)) == (1, True)
    assert "In 1 op, only weights are quantised, since converting" in found.weights_only
    assert matrix_types(file) == [onnx.TensorProto.INT8] * 2
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert json.loads(metadata["opdiff.precision"])["agreement"] == found.agreement >= 0.95
    show_fix(report, None)
    for shown in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert f"{found.agreement:.2%} on 8 of your samples that calibration did not see" in shown
        assert "of 64 top classes agree" in shown
    sessions = map(onnxruntime.InferenceSession, (file, reduce(saved / "classifier", **given)[1]))
    ours, exact = ([s.run(None, {"x": x})[0].argmax(1) for x in images(40, 1)] for s in sessions)
    assert np.equal(ours, exact).mean() >= 0.95


@pytest.mark.parametrize("options", [{"opset": 11}, {"targets": "tensorrt"}])
def test_int8_suits_the_opset_and_the_targets(reduce, saved, options):
    report, file = reduce(saved / "classifier", int8=True, **options)
    assert report.fix.precision.calibrated_ops == 1 + ("targets" in options)
    assert not report.fix.precision.held_out
    model = onnx.load(file)
    assert [(o.domain, o.version) for o in model.opset_import] == [("", options.get("opset", 17))]
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    zeros = [stored[n.input[2]] for n in model.graph.node if n.op_type.endswith("uantizeLinear")]
    assert all(z.dtype == np.int8 and not z.any() for z in zeros) == ("targets" in options)


def test_without_real_inputs_only_weights_are_quantised_even_in_a_loop(reduce, saved):
    report, file = reduce(saved / "looping", int8=True, inputs=[])
    found = report.fix.precision
    assert (found.ops, found.calibrated_ops, found.given_samples) == (2, 0, 0)
    assert "real --inputs" in found.weights_only
    assert ["takes its branch" in op.reason for op in report.fix.float32_ops] == [True]
    assert sorted(matrix_types(file)) == [onnx.TensorProto.FLOAT, *[onnx.TensorProto.INT8] * 2]
    assert "QuantizeLinear" not in op_types(file)


@pytest.mark.parametrize("option", ["int8", "fp16"])
def test_the_search_keeps_what_the_outputs_cannot_stand(reduce, saved, option):
    report, file = reduce(saved / "cancelling", **{option: True})
    kept = [op for op in report.fix.float32_ops if op.op == "pd_op.matmul"]
    assert (report.exit_code, [op.occurrence for op in kept]) == (0, [1, 2])
    assert all("reduced too: " in op.reason for op in kept)
    assert matrix_types(file).count(onnx.TensorProto.FLOAT) == 2 < len(matrix_types(file))


@pytest.mark.parametrize("option", ["int8", "fp16"])
def test_blank_labels_prove_nothing(reduce, saved, option, capsys):
    report, file = reduce(saved / "all_blank", **{option: True})
    assert (report.exit_code, report.fix.precision.agreement) == (0, None)
    assert file.read_bytes() == reduce(saved / "all_blank")[1].read_bytes()
    show_fix(report, None)
    assert "Nothing was reduced" in capsys.readouterr().out
    assert "one value on all samples" in report.fix.float32_ops[0].reason


def test_only_a_reduced_file_may_amplify_rounding(reduce, tmp_path, monkeypatch):
    found = Conclusion("inconclusive", "It amplifies rounding.", amplifying=(1,))
    monkeypatch.setattr("opdiff.repair.convert.judge_exactly", lambda *_: found)
    folder = chain(tmp_path, ["tanh"])
    report, file = reduce(folder, int8=True, file_only=True)
    assert (report.fix.status, file.exists()) == ("inconclusive", False)
    assert "amplifies rounding" in report.fix.message
    assert reduce(folder, fp16=True, file_only=True)[0].fix.precision.ops == 1


def test_a_quantised_model_keeps_its_own_quantisers(reduce, build):
    folder = build("repair_models") / "calibrated"
    (report, file), (_, plain) = reduce(folder, int8=True), reduce(folder)
    assert (report.fix.precision.ops, file.read_bytes()) == (0, plain.read_bytes())


def test_only_one_precision_may_be_asked_for():
    with pytest.raises(OpdiffError, match="give one of them"):
        make_fix_options(fp16=True, int8=True)
