"""Each kind of fault on a real export, and the healthy models that resemble one."""

import json
import shutil

import pytest
from helpers import chain, named
from snapshots import assert_unchanged

from opdiff.program.graph import parse_graph

HEALTHY = ["convnet", "cancelling_sum", "healthy_loop", "lookup", "huge", "baked_size", "pooled"]
FAULTY = {
    "leaky": ("mismatch", [("leaky_relu", 0)]),
    "gelu_pair": ("mismatch", [("gelu", 1)]),
    "two_faults": ("mismatch", [("roll", 0), ("gelu", 0)]),
    "rank_at_output": ("mismatch", [("logsumexp", 0)]),
    "tie_at_output": ("mismatch", [("argsort", 0)]),
    "magnified_sigmoid": ("mismatch", [("sigmoid", 0)]),
    "stale_state": ("mismatch", [("while", 0)]),
    "missing_indices": ("runtime_failure", [("max_pool2d_with_index", 0)]),
    "bad_squeeze": ("runtime_failure", [("squeeze", 0)]),
}


def op_named(report, name, occurrence=0):
    return next(o for o in report.ops if (o.op, o.occurrence) == (f"pd_op.{name}", occurrence))


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_accuses_nothing(check, models, name):
    report = check(models / name)
    assert (report.verdict, report.culprits, report.exit_code) == ("match", [], 0)
    assert report.counts.checked > 0
    assert_unchanged(name, report)
    assert report.counts.unchecked == 0


@pytest.mark.parametrize("name", FAULTY)
def test_exactly_the_guilty_ops_are_named(check, models, name):
    report = check(models / name)
    assert (report.verdict, named(report)) == FAULTY[name]
    assert report.exit_code == 1
    assert report.proof.outputs_agree
    assert_unchanged(name, report)


@pytest.mark.parametrize(
    ("name", "op", "kind"),
    [
        ("rank_absorbed", "pd_op.logsumexp", "cosmetic"),
        ("tie_absorbed", "pd_op.argsort", "cosmetic"),
        ("faint_sigmoid", "pd_op.sigmoid", "approximation"),
        ("near_ties", "pd_op.argmax", "amplified"),
    ],
)
def test_a_harmless_difference_is_a_warning(check, models, name, op, kind):
    report = check(models / name)
    assert report.verdict == "match"
    assert (op, kind) in [(warning.op, warning.kind) for warning in report.warnings]
    assert_unchanged(name, report)


def test_every_op_has_both_errors(check, models):
    checked = [op for op in check(models / "convnet").ops if op.status == "passed"]
    assert len(checked) == 19
    assert all(op.local_error < 2e-5 and op.accumulated_error < 1e-4 for op in checked)


def test_a_masked_fault_is_a_culprit_that_reaches_no_output(check, models):
    report = check(models / "masked")
    assert (report.verdict, named(report)) == ("mismatch", [("roll", 0)])
    assert report.culprits[0].reaches_output is False


def test_roots_are_told_from_victims(check, models):
    report = check(models / "leaky")
    (root,) = report.roots
    assert report.ops[root.id].op == "pd_op.leaky_relu"
    assert [report.ops[k].op for k in root.victims] == ["pd_op.conv2d"]
    assert report.ops[root.victims[0]].status == "passed"


def test_every_refusal_is_named_in_one_run_and_the_rest_is_checked(check, models):
    report = check(models / "three_refusals")
    assert report.verdict == "export_failure"
    assert [(c.op, c.kind) for c in report.culprits] == [
        ("pd_op.conv2d", "export_error"),
        ("pd_op.celu", "unsupported"),
        ("pd_op.nearest_interp", "export_error"),
        ("pd_op.roll", "mismatch"),
    ]
    conv, celu, *_ = report.culprits
    assert "dilations != 1" in conv.message
    assert celu.signal == "SIGABRT"
    assert celu.operands[0].producer == conv.id
    assert {culprit.reaches_output for culprit in report.culprits} == {None}
    assert op_named(report, "relu").accumulated_error < 1e-5


def test_an_invalid_graph_is_told_from_a_refusal(check, models):
    assert check(models / "missing_indices").culprits[0].kind == "invalid_graph"
    assert check(models / "bad_squeeze").culprits[0].kind == "refused"


def test_the_first_bad_iteration_is_reported(check, models):
    (culprit,) = check(models / "late_fault").culprits
    assert (culprit.op, culprit.iteration) == ("pd_op.thresholded_relu", [9])


def test_a_fault_that_sampling_skips_is_still_found(check, tmp_path, models):
    folder = shutil.copytree(models / "late_fault", tmp_path / "model")
    text = (folder / "inference.json").read_text()
    # From 1000 * 2**24, the only bad iteration is 33, which is not among the samples.
    text = text.replace('"D":12.0', '"D":35.0').replace('"D":1000.0', f'"D":{1000.0 * 2**24}')
    (folder / "inference.json").write_text(text)
    (culprit,) = check(folder, iterations=4).culprits
    assert (culprit.op, culprit.iteration) == ("pd_op.thresholded_relu", [33])


def test_sampling_is_reported(check, models, tmp_path):
    folder = shutil.copytree(models / "healthy_loop", tmp_path / "model")
    text = (folder / "inference.json").read_text()
    (folder / "inference.json").write_text(text.replace('"D":30.0', '"D":200.0'))
    report = check(folder, iterations=10)
    assert report.verdict == "match"
    assert "iterations were sampled" in " ".join(report.notes)
    assert "of its 200 executions" in op_named(report, "tanh", 1).reason


def test_nested_blocks_give_their_path(check, models):
    report = check(models / "nested_fault")
    (culprit,) = report.culprits
    assert (culprit.op, culprit.iteration) == ("pd_op.roll", [0, 0])
    assert [part.split()[0] for part in culprit.block] == ["while", "while", "if"]
    assert culprit.block[-1].endswith("then")
    assert report.counts.not_executed == 1


def test_differing_trip_counts_are_reported(check, models):
    (culprit,) = check(models / "short_loop").culprits
    assert culprit.op == "pd_op.thresholded_relu"
    assert (culprit.trips["paddle"], culprit.trips["onnx"]) == (5, 9)


def test_an_untaken_branch_is_not_executed_but_must_export(check, models):
    report = check(models / "untaken_refusal")
    assert (report.verdict, named(report)) == ("export_failure", [("celu", 0)])
    assert op_named(report, "cos").status == "not_executed"


def test_random_ops_are_compared_by_distribution(check, models):
    report = check(models / "noisy")
    assert report.verdict == "match"
    assert "Paddle's distribution" in op_named(report, "gaussian").reason
    assert op_named(report, "tanh", 1).accumulated_error < 1e-5


def test_varying_shapes_finds_a_size_baked_into_the_export(check, models):
    report = check(models / "baked_size", vary_shapes=True)
    assert named(report) == [("squeeze", 0)]
    assert report.inputs[report.culprits[0].sample].arrays["x"].shape == [2, 6]


def declare(folder, op_name, shape):
    """Make the first op of a type declare another shape."""
    document = json.loads((folder / "inference.json").read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    next(op for op in ops if op["#"] == f"1.{op_name}")["O"][0]["TT"]["D"][1] = shape
    (folder / "inference.json").write_text(json.dumps(document))


def test_a_false_declaration_is_the_culprit_and_its_victim_is_not(check, models, tmp_path):
    folder = shutil.copytree(models / "pooled", tmp_path / "model")
    declare(folder, "hardswish", [-1, 4, 16, 16])
    report = check(folder)
    assert [(c.op, c.kind) for c in report.culprits] == [("pd_op.hardswish", "shape")]
    assert "[-1, 4, 16, 16]" in report.culprits[0].message
    assert "[1, 4, 8, 8]" in report.culprits[0].message
    assert report.culprits[0].component == "paddle_shape"


def test_a_harmless_false_declaration_is_a_warning(check, tmp_path):
    folder = chain(tmp_path, ["sin", "tanh", "cos"])
    declare(folder, "sin", [-1, 9])
    report = check(folder)
    assert report.verdict == "match"
    assert [(w.op, w.kind) for w in report.warnings] == [("pd_op.sin", "shape")]


def test_an_older_format_is_probed_as_it_is(check, models, tmp_path):
    """Before the slope became a float64 it was exported rightly, and opdiff must not re-save it."""
    folder = shutil.copytree(models / "leaky", tmp_path / "model")
    text = (folder / "inference.json").read_text()
    older = text.replace('"version":4', '"version":1').replace('"0.a_f64"', '"0.a_f32"')
    (folder / "inference.json").write_text(older)
    report = check(folder)
    assert (report.verdict, report.model.format) == ("match", "PIR 1")


def test_a_loop_that_never_ends_is_stopped_and_nothing_is_blamed(check, models, time_out):
    graph = parse_graph((models / "endless/inference.json").read_text())
    (loop,) = (op.id for op in graph.ops if op.blocks)
    time_out(lambda _, last: last == {"at": loop})
    report = check(models / "endless")
    assert (report.verdict, report.culprits, report.exit_code) == ("inconclusive", [], 3)
    assert "pd_op.while" in report.notes[0]
    assert op_named(report, "tanh").status == "passed"


def test_tolerances_can_be_set_for_an_op_type(check, models):
    assert check(models / "gelu_pair", op_tolerances={"gelu": 0.05}).verdict == "match"
