"""What `fix` promises about its file, its proof and its refusals."""

import json
import shlex
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import chain, opdiff, read_json
from msgspec import structs

import opdiff as api
from opdiff import limits
from opdiff.errors import OpdiffError
from opdiff.repair import assembly, quantised, search
from opdiff.repair.candidates import CANDIDATES, PLAIN, plain
from opdiff.report import facts
from opdiff.report.fix_terminal import show_fix


@pytest.fixture(scope="module")
def hard(build):
    return build("repair_models")


def repaired(report):
    return [(repair.op.removeprefix("pd_op."), repair.by) for repair in report.repairs]


def sizes(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def test_the_file_is_tidy_and_the_same_from_any_store(fix, hard, tmp_path):
    (report, file), (_, again) = fix(hard / "twin_weights"), fix(hard / "twin_weights")
    assert file.read_bytes() == again.read_bytes()
    model = onnx.load(file)
    assert [tuple(t.dims) for t in model.graph.initializer if t.dims] == [(6, 6)]
    read = {name for node in model.graph.node for name in node.input} | {"fetch_name_0"}
    assert all(node.output[0] in read and node.op_type != "Identity" for node in model.graph.node)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert metadata["opdiff.version"] == api.__version__
    assert json.loads(metadata["opdiff.repairs"]) == [
        {"id": report.repairs[0].id, "op": "pd_op.gelu", "by": "opdiff's lowering"}
    ]
    _, file = fix(chain(tmp_path, ["dense", "tanh"], layer="/Block/"))
    assert [node.name for node in onnx.load(file).graph.node] == [
        "/Block/matmul_2/MatMul",
        "/Block/tanh_3/Tanh",
    ]


def test_the_file_is_the_same_without_the_diagnosis(fix, hard):
    (full, file), (short, same) = (fix(hard / "twin_weights", diagnosis=d) for d in (True, False))
    assert file.read_bytes() == same.read_bytes()
    assert (full.verdict, len(full.culprits)) == ("mismatch", 1)
    assert (short.verdict, short.culprits, short.exit_code) == ("inconclusive", [], 0)
    assert short.repairs == full.repairs
    assert short.counts.model_exports_run < full.counts.model_exports_run


@pytest.mark.parametrize(
    ("options", "loosened"),
    [
        ({"tolerance": 1e-5}, None),
        ({"tolerance": 1e-3}, {"outputs": 5e-3, "ops": 1e-3, "op_types": {}}),
        ({"op_tolerances": {"exp": 0.1}}, {"outputs": 0.5, "ops": 2e-5, "op_types": {"exp": 0.1}}),
        ({"fp16": True}, {"outputs": 0.025, "ops": 5e-3, "op_types": {}}),
    ],
)  # fmt: skip
def test_the_runtime_and_a_loosened_tolerance_are_stated(fix, tmp_path, capsys, options, loosened):
    report, file = fix(chain(tmp_path / "m", ["exp"]), out=tmp_path / "o", **options)
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert metadata["opdiff.runtime"] == f"ONNX Runtime {onnxruntime.__version__} (cpu)"
    assert json.loads(metadata.get("opdiff.loosened_tolerance", "null")) == loosened
    show_fix(report, None)
    for shown in (capsys.readouterr().out, (tmp_path / "o/report.html").read_text()):
        words = " ".join(shown.split())
        assert metadata["opdiff.runtime"] in words
        assert ("for the outputs" in words) == bool(loosened)
        assert not loosened or f"{loosened['outputs']:.1e} for the outputs" in words


def test_a_healthy_model_gets_a_file_with_paddle2onnxs_names(fix, check, models):
    report, file = fix(models / "convnet")
    assert (report.fix.status, report.repairs, report.fix.files) == ("proved", [], [str(file)])
    graph = onnx.load(file).graph
    assert [port.name for port in graph.output] == [
        o.name for o in check(models / "convnet").outputs
    ]
    assert isinstance(sizes(graph.input[0])[0], str)
    assert check(models / "convnet", onnx=file).verdict == "match"


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("pyramid", "pool2d"),
        ("threshold_out_of_reach", "softplus"),
        ("wrong_where_untaken", "gelu"),
    ],
)
def test_a_fault_that_the_inputs_do_not_show_is_mended_too(fix, hard, name, op):
    report, _ = fix(hard / name)
    assert report.exit_code == 0
    assert (op, "opdiff's lowering") in repaired(report)


def test_each_kind_of_candidate_is_used(fix, models, build):
    further = build("further_models")
    assert repaired(fix(models / "leaky")[0]) == [
        ("leaky_relu", "paddle2onnx with float32 attributes")
    ]
    assert ("max", "paddle2onnx with the result reshaped") in repaired(
        fix(further / "rank_in_branch")[0]
    )
    assert ("while", "stitching") in repaired(fix(further / "array_grows_in_loop")[0])
    assert repaired(fix(models / "magnified_sigmoid")[0]) == [("sigmoid", "opdiff's lowering")]


@pytest.mark.parametrize(
    ("name", "by"),
    [
        ("squared_l2_norm", "Paddle's decomposition"),
        ("tril_indices", "constants"),
        ("gelu", "paddle2onnx at opset 13"),
    ],
)
def test_later_candidates_stand_in_for_a_lowering(fix, hard, monkeypatch, name, by):
    first = PLAIN
    if name == "gelu":
        first = replace(PLAIN, offer=lambda *arguments: replace(plain(*arguments), job=refusing))
    monkeypatch.setattr(search, "CANDIDATES", [first, *(c for c in CANDIDATES if c.name == by)])
    report, _ = fix(hard / f"only_{name}")
    assert (report.exit_code, repaired(report)) == (0, [(name, by)])


def refusing(alone, export):
    return structs.replace(export, recipe=replace(export.recipe, opset=99))


def test_a_file_that_is_wired_wrongly_is_never_written(fix, tmp_path, monkeypatch):
    fragment = assembly._fragment

    def swapped(prober, plan, op):
        return structs.replace(fragment(prober, plan, op), export=fragment(prober, plan, 1).export)

    monkeypatch.setattr(assembly, "_fragment", swapped)
    report, file = fix(chain(tmp_path, ["tanh", "sin"]))
    assert (report.exit_code, file.exists()) == (1, False)


@pytest.mark.parametrize("name", ["clean", "fold", "subnormals"])
def test_a_pass_that_breaks_the_proof_is_dropped_with_a_note(fix, tmp_path, monkeypatch, name):
    stitch = assembly.stitch

    def spoiling(prober, plan):
        wrong = {**plan.chosen, 2: replace(plan.chosen[1], op=2)}
        return stitch(prober, replace(plan, chosen=wrong) if name in plan.passes else plan)

    monkeypatch.setattr(assembly, "stitch", spoiling)
    report, _ = fix(chain(tmp_path, ["tanh", "sin"]))
    assert (report.exit_code, report.repairs) == (0, [])
    assert report.fix.notes == [
        f"The pass {name!r} changed the outputs, so the file was written without it."
    ]


@pytest.mark.parametrize(
    ("script", "name", "asked", "given", "reason"),
    [
        ("models", "two_faults", 13, 13, ""),
        ("models", "two_faults", 21, 21, ""),
        ("models", "two_faults", 9, 11, "below 11"),
        ("further_models", "ListLoop", 13, 14, "Tensor arrays"),
        ("repair_models", "needs_opset_18", 17, 18, "put_along_axis"),
    ],
)
def test_the_opset_is_honoured_or_raised_with_the_reason(
    fix, build, script, name, asked, given, reason
):
    report, file = fix(build(script) / name, opset=asked)
    assert (
        [entry.version for entry in onnx.load(file).opset_import] == [report.fix.opset] == [given]
    )
    assert reason in report.fix.opset_reason
    assert bool(reason) == bool(report.fix.opset_reason)


def test_what_could_not_be_tried_is_said(fix, hard, tmp_path):
    stuck, _ = fix(hard / "static_in_truth")
    assert "axis 0 of x at 4" in facts.caveats(stuck.fix)[0]
    assert "No sample runs op" in fix(hard / "cannot_be_forced")[0].fix.message


def test_idle_inputs_are_replaced_by_ones_that_test_the_file(fix, tmp_path):
    report, _ = fix(chain(tmp_path, ["dense", "gelu~"]), inputs=np.zeros((2, 8), "float32"))
    assert (report.exit_code, repaired(report)) == (0, [("gelu", "opdiff's lowering")])


def test_large_weights_become_external_data(fix, models, monkeypatch):
    monkeypatch.setattr(limits, "MAX_INLINE_WEIGHT_BYTES", 100)
    report, file = fix(models / "convnet")
    assert report.fix.files == [str(file), f"{file}.data"]
    assert sorted(path.name for path in file.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
    inputs = dict(np.load(models / "convnet/inputs.npz"))
    monkeypatch.undo()
    sessions = [
        onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        for path in (file, fix(models / "convnet")[1])
    ]
    np.testing.assert_array_equal(*(session.run(None, inputs) for session in sessions))


def test_a_model_can_end_before_an_op(fix, hard):
    report, file = fix(hard / "ends_in_eigenvectors", end_before="eigh")
    (output,) = onnx.load(file).graph.output
    assert (output.name, sizes(output)[1:]) == ("eigh_0_input_0", [3, 3])
    assert repaired(report) == [("gelu", "opdiff's lowering")]


def test_pinned_axes_become_static_all_the_way(fix, hard, tmp_path):
    given = {"pin": {"x": "-1,3,6,6"}, "store": tmp_path, "file_only": True}
    report, file = fix(hard / "pyramid", **given)
    assert sizes(onnx.load(file).graph.input[0])[1:] == [3, 6, 6]
    assert {tuple(s.arrays["x"].shape[2:]) for s in report.fix.samples} == {(6, 6)}
    assert repaired(report) == [("pool2d", "stitching")]
    assert fix(hard / "pyramid", diagnosis=False, **given)[1].read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": {"y": "1,3,6,6"}}, "no input 'y' to pin"),
        ({"pin": {"x": "1,4,6,6"}}, "cannot be pinned"),
        ({"pin": {"x": "1,3,9,9"}}, "wrong size"),
        ({"pin": {"x": "1,3,-2,6"}}, "not a shape"),
        ({"end_before": "nms"}, "no op of type 'nms'"),
    ],
)
def test_a_wrong_way_out_is_bad_usage(fix, hard, options, message):
    with pytest.raises(OpdiffError, match=message):
        fix(hard / "pyramid", **options)


def test_a_fix_reuses_the_work_of_a_check_and_of_itself(fix, check, models, tmp_path):
    checked = check(models / "two_faults", store=tmp_path, remedies=True)
    assert repaired(checked) == [("roll", "opdiff's lowering"), ("gelu", "opdiff's lowering")]
    assert "a repair for every culprit" in facts.outlook(checked)
    assert (checked.exit_code, checked.fix) == (1, None)
    assert fix(models / "two_faults", store=tmp_path)[0].counts.exports_run == 1
    counts = fix(models / "two_faults", store=tmp_path)[0].counts
    assert (counts.exports_run, counts.probes_run, counts.paddle_ops_run) == (0, 0, 0)


def test_a_check_says_when_a_fix_would_fail(check, hard):
    report = check(hard / "ends_in_eigenvectors", remedies=True)
    assert "No repair passes for op 6 (pd_op.eigh)" in facts.outlook(report)


def as_run(file, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "run.onnx"), 3
    onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(folder / "run.onnx").graph.node)


@pytest.mark.parametrize(("name", "layers"), [("trained_for_int8", 4), ("calibrated", 1)])
def test_a_quantised_model_runs_as_int8(fix, hard, tmp_path, name, layers):
    report, file = fix(hard / name)
    assert {repair.by for repair in report.repairs} == {"QuantizeLinear and DequantizeLinear"}
    kinds = {t.data_type for t in onnx.load(file).graph.initializer if t.dims[1:]}
    assert kinds == {onnx.TensorProto.INT8, onnx.TensorProto.UINT8}
    assert as_run(file, tmp_path)["QLinearConv"] == layers


def test_more_than_the_neighbouring_step_is_a_fault(fix, hard, monkeypatch):
    find = quantised.find_quantisers
    monkeypatch.setattr(
        quantised, "find_quantisers", lambda r: (structs.replace(q, lowest=-20) for q in find(r))
    )
    report, _ = fix(hard / "calibrated")
    assert assembly.BY_INT8 not in {repair.by for repair in report.repairs}


def test_float16_is_used_except_where_it_overflows(fix, build):
    report, file = fix(build("subtle_models") / "squares_overflow", fp16=True)
    kept = {op.op.removeprefix("pd_op."): op.reason for op in report.fix.float32_ops}
    assert {"multiply", "mean"} <= kept.keys()
    assert "overflow float16" in kept["mean"]
    graph = onnx.load(file).graph
    assert {t.data_type for t in graph.initializer if t.dims[1:]} == {onnx.TensorProto.FLOAT16}
    ports = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
    assert ports == {onnx.TensorProto.FLOAT}


def test_an_overflow_inside_a_fragment_keeps_it_in_float32(fix, hard):
    report, _ = fix(hard / "overflows_within", fp16=True)
    assert [op.op for op in report.fix.float32_ops] == ["pd_op.scale"]


def test_the_command_line_and_its_exit_codes(hard, tmp_path):
    file, places = tmp_path / "my model.onnx", ["--store", tmp_path / "s", "--out", tmp_path / "o"]
    file.write_text("earlier")
    refused = opdiff("fix", hard / "ends_in_eigenvectors", "--output", file, *places)
    assert (refused.returncode, file.read_text()) == (1, "earlier")
    assert f"{file} is not from this run" in refused.stdout
    assert "paddle2onnx: paddle2onnx has no converter for it." in refused.stdout
    way_out = shlex.split(refused.stdout.partition("Ways out: ")[2])[:2]
    done = opdiff("fix", hard / "ends_in_eigenvectors", "--output", file, *way_out, *places)
    assert (done.returncode, done.stdout.split()[0]) == (0, "PROVED")
    assert "pd_op.gelu: mended by opdiff's lowering; largest relative error was" in done.stdout
    (repair,) = read_json(tmp_path / "o/report.json")["repairs"]
    assert {"id", "op", "by"} <= repair.keys()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my model.onnx", "o", "s"]
    assert opdiff("fix", hard / "pyramid", *places).returncode == 2


def test_the_api(tmp_path):
    folder, file = chain(tmp_path / "model", ["gelu~"]), tmp_path / "new" / "model.onnx"
    report = api.fix(str(folder), str(file), {"x": np.ones((2, 8))}, store=tmp_path / "s")
    assert (report.verdict, report.exit_code, file.is_file()) == ("mismatch", 0, True)


@pytest.mark.parametrize("name", ["legacy_output_named_as_input", "ReturnsItsInput"])
def test_an_output_named_as_an_input_is_named_as_paddle2onnx_does(fix, build, name):
    report, file = fix(build("further_models") / name)
    assert [port.name for port in onnx.load(file).graph.output] == [o.name for o in report.outputs]
