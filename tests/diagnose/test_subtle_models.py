"""No false alarm, no false pass and no false cause, on models that invite each."""

import shlex
import shutil

import numpy as np
import pytest
from helpers import chain, findings, named, opdiff, run

from opdiff.errors import OpdiffError
from opdiff.report import facts
from opdiff.report.terminal import show_culprits
from opdiff.store.keys import array_key


@pytest.fixture(scope="module")
def subtle(build):
    return build("subtle_models")


def test_a_negligible_difference_is_no_fault(check, subtle):
    report = check(subtle / "masked_softmax")
    assert (report.verdict, report.outputs[0].agrees) == ("match", True)
    assert "below 1e-10" in report.warnings[0].message


def test_a_negligible_difference_that_is_magnified_is_a_fault(check, subtle):
    assert named(check(subtle / "log_of_masked_softmax")) == [("softmax", 0)]


def test_a_failed_export_is_probed_at_the_opset_that_it_had_chosen(check, subtle, tmp_path):
    report = check(subtle / "detector_that_upsamples", opset=9, remedies=True, out=tmp_path)
    assert (named(report), report.export.opset) == ([("nearest_interp", 0)], 11)
    assert "as float32" in report.culprits[0].remedy.change


def test_an_opset_that_the_converter_lacks_is_bad_usage(check, tmp_path):
    with pytest.raises(OpdiffError, match="paddle2onnx has no opset 22"):
        check(chain(tmp_path, ["tanh"]), opset=22)


def test_an_ignored_operand_is_a_fault_every_time(check, subtle):
    reports = [check(subtle / "bounded", opset=9, remedies=True) for _ in range(5)]
    (culprit,) = reports[0].culprits
    assert (culprit.cause, culprit.remedy.change) == ("ignored_operand", "Export at opset 11.")
    assert all(report.culprits == [culprit] for report in reports)
    assert check(subtle / "bounded", opset=11).verdict == "match"


@pytest.mark.long
def test_uninitialised_memory_gives_the_same_report_in_ten_stores(check, subtle, tmp_path):
    reports = [check(subtle / "zero_padded", remedies=True, out=tmp_path) for _ in range(10)]
    (culprit,) = reports[0].culprits
    assert (culprit.kind, culprit.cause) == ("mismatch", "uninitialised_memory")
    assert "as float32" in culprit.remedy.change
    assert all(findings(report) == findings(reports[0]) for report in reports)


@pytest.mark.parametrize("fill", [0, np.nan])
def test_inputs_that_leave_the_model_idle_prove_nothing(check, tmp_path, fill):
    report = check(chain(tmp_path, ["dense", "gelu~"]), inputs=np.full((2, 8), fill, "float32"))
    assert (report.verdict, report.counts.idle, report.counts.checked) == ("inconclusive", 2, 0)
    assert "2 left idle" in facts.coverage(report)


def test_a_few_idle_ops_are_counted(check, tmp_path):
    report = check(chain(tmp_path, ["sin", "cos", "tanh"]), inputs=np.zeros((2, 8), "float32"))
    assert (report.verdict, report.counts.idle) == ("inconclusive", 2)
    report = check(chain(tmp_path, ["cos", "sin", "tanh"]), inputs=np.zeros((2, 8), "float32"))
    assert (report.verdict, report.counts.idle) == ("match", 1)


def test_a_match_names_its_untried_axes_and_the_converters_warnings(check, subtle):
    report = check(subtle / "detector")
    assert report.summary == "The export is right at the sizes tried."
    assert [(a.input, a.axis, a.size) for a in report.unvaried_axes] == [
        ("boxes", 0, 1),
        ("scores", 0, 1),
    ]
    (warning,) = report.warnings
    assert (warning.op, warning.kind) == ("pd_op.multiclass_nms3", "converter")
    varied = check(subtle / "detector", vary_shapes=True)
    assert (named(varied), varied.unvaried_axes) == ([("multiclass_nms3", 0)], [])
    assert "batch_size == 1" in varied.culprits[0].converter_warnings[0]


def test_an_optimiser_that_was_skipped_is_not_claimed(check, subtle, models):
    skipped = check(subtle / "bound_before_loop", optimize="polygraphy")
    assert "polygraphy skipped" in facts.setting(skipped)
    assert "optimised by" in facts.setting(check(models / "lookup", optimize="polygraphy"))


def test_old_file_names_get_a_command_that_works(check, subtle, tmp_path):
    (note,) = check(subtle / "old_names", out=tmp_path / "my out").notes
    assert "writes an empty file" in note
    assert run(*shlex.split(note.partition("model: ")[2]), cwd=tmp_path).returncode == 0
    assert check(subtle / "old_names", onnx=tmp_path / "model.onnx").verdict == "match"


@pytest.mark.parametrize(
    ("name", "culprits"),
    [
        ("last_axis_spectrum", [("fft_r2c", 0)]),
        ("turned_spectrum", [("transpose", 0)]),
        ("scalar_branches", [("scale", 0), ("scale", 1)]),
    ],
)
def test_ops_that_only_run_together_are_told_apart(check, subtle, name, culprits):
    report = check(subtle / name)
    assert named(report) == culprits
    assert report.culprits[0].note.count("Paddle gives") == 0


def test_a_rank_that_breaks_a_later_loop_is_the_culprit(check, subtle):
    report = check(subtle / "bound_before_loop")
    assert (report.verdict, named(report)) == ("runtime_failure", [("scale", 0)])


def test_an_overflow_is_named_and_causes_no_share_of_outputs_that_agree(check, subtle):
    report = check(subtle / "squares_overflow", fp16=True)
    assert all(output.agrees for output in report.outputs)
    assert {(c.cause, c.reaches_output, c.output_share) for c in report.culprits} == {
        ("float16_overflow", False, 0)
    }


@pytest.mark.parametrize("factor", [1, 0.4, 0.1])
def test_a_false_declaration_keeps_its_owner_whatever_the_inputs(check, subtle, factor):
    inputs = dict(np.load(subtle / "declared_rows/inputs.npz"))
    inputs["scores"] *= factor
    (culprit,) = check(subtle / "declared_rows", inputs=inputs).culprits
    assert culprit.component == "paddle_shape"
    assert "In result 2 of 2" in culprit.message
    assert culprit.worst_elements[0].index == [0]


def test_a_culprit_in_context_gets_its_remedy(check, subtle):
    (culprit,) = check(subtle / "stacked_axes", opset=9, remedies=True).culprits
    assert (culprit.kind, culprit.remedy.change) == ("context", "Export at opset 13.")


def test_remedies_combine(check, subtle, tmp_path):
    first, second = check(
        subtle / "needs_two_remedies", opset=10, remedies=True, out=tmp_path
    ).culprits
    assert first.remedy == second.remedy
    assert first.remedy.complete
    assert "opset 11" in first.remedy.change
    assert "as float32" in first.remedy.change


def test_a_missing_float16_kernel_is_named(check, subtle):
    report = check(subtle / "half_product")
    assert report.verdict == "match"
    assert "no float16 CPU kernel for op 2 (pd_op.matmul)" in report.notes[0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("needs_offsets", "sequence_pool.*needs LoD offsets"),
        ("misdeclared_inverse", r"pd_op.unique\) declares a float32 result and gives int64"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_its_real_cause(check, subtle, name, cause):
    for inputs in (None, []):
        with pytest.raises(OpdiffError, match=cause) as raised:
            check(subtle / name, inputs=inputs)
        assert "damaged" not in str(raised.value)


def test_a_custom_op_is_named(check, subtle, tmp_path):
    legacy = shutil.copytree(subtle / "old_plain", tmp_path / "old") / "inference.pdmodel"
    legacy.write_bytes(legacy.read_bytes().replace(b"softsign", b"my_layer"))
    program = chain(tmp_path / "new", ["tanh"]) / "inference.json"
    program.write_text(program.read_text().replace("1.tanh", "3.my_layer"))
    for folder in (legacy.parent, program.parent):
        with pytest.raises(OpdiffError, match=r"my_layer.*custom op"):
            check(folder)


def test_a_training_checkpoint_is_told_to_save_an_inference_model(check, subtle, tmp_path):
    folder = shutil.copytree(subtle / "old_plain", tmp_path / "model")
    (folder / "inference.pdiparams").unlink(missing_ok=True)
    (folder / "inference.pdparams").write_bytes(b"\x80")
    with pytest.raises(OpdiffError, match=r"training checkpoint.*Save an inference model"):
        check(folder)


def test_printed_commands_are_quoted(tmp_path):
    folder = chain(tmp_path / "model", ["gelu~"])
    done = opdiff("check", folder, "--out", tmp_path / "my out", "--store", tmp_path / "s")
    assert shlex.join(["opdiff", "why", str(tmp_path / "my out"), "1"]) in done.stdout


def test_a_generated_image_gets_an_im_shape_that_fits_it(check, subtle):
    arrays = check(subtle / "described_image", inputs=[]).inputs[0].arrays
    assert arrays["im_shape"].digest == array_key(np.full((2, 2), 32, "float32"))


def test_a_culprit_without_a_remedy_is_shown_first(check, models, tmp_path, capsys):
    report = check(models / "three_refusals", remedies=True, out=tmp_path)
    show_culprits(report)
    assert [culprit.op for culprit in report.culprits if culprit.remedy] == ["pd_op.nearest_interp"]
    shown = capsys.readouterr().out
    assert shown.index("pd_op.roll") < shown.index("pd_op.nearest_interp")
