"""The right answers for further_models.py, each confirmed with plain paddle2onnx."""

import pytest
from snapshots import assert_unchanged

HEALTHY = [
    "AddInPlace",
    "EarlyBreak",
    "FillBuffer",
    "GreedyDecoder",
    "MaskedEncoder",
    "SliceAssignment",
    "assign_to_output",
    "brain_float",
    "chaotic_loop",
    "constant_output",
    "double_precision",
    "fault_untaken",
    "half_precision",
    "integers_and_flags",
    "legacy_loop",
    "legacy_old_names",
    "legacy_output_named_as_input",
    "legacy_shape_list",
    "legacy_unset_state",
    "legacy_without_weights",
    "long_loop",
    "nested_loops",
    "random_in_loop",
    "random_ops",
    "random_shape",
    "rounding_in_branch",
    "scalars",
    "spectrum",
    "tensor_lists",
    "yolo_with_nms",
    "zero_trips",
]
EMPTY = ["empty_batch", "empty_from_branch", "nothing_detected"]
GELU = ("gelu", 0)
FAULTY = {
    "BranchInLoop": ("mismatch", {GELU}),
    "ListLoop": ("runtime_failure", {("create_array", 0), ("while", 0)}),
    "ListLoopWithFault": ("runtime_failure", {("create_array", 0), ("while", 0), GELU}),
    "ReturnsItsInput": ("mismatch", {GELU}),
    "TwoWayLstm": ("mismatch", {("rnn", 0)}),
    "array_grows_in_loop": ("runtime_failure", {("while", 0)}),
    "array_overwritten": ("mismatch", {("array_write_", 1)}),
    "counter_in_place": ("export_failure", {("increment_", 0)}),
    "fault_after_random": ("mismatch", {GELU}),
    "legacy_nested_loops": ("mismatch", {GELU}),
    "legacy_with_fault": ("mismatch", {GELU}),
    "nested_loops_with_fault": ("mismatch", {GELU}),
    "passed_through": ("runtime_failure", {("fetch", 1)}),
    "rank_before_fault": ("mismatch", {("max", 0), GELU}),
    "rank_breaks_loop": ("runtime_failure", {("sum", 1), GELU}),
    "rank_in_branch": ("mismatch", {("max", 0)}),
    "ranks_in_series": ("mismatch", {("max", 0), ("scale", 0)}),
    "reads_its_input_again": ("mismatch", {("while", 0)}),
    "tie_in_branch": ("mismatch", {("topk", 0)}),
    "unsupported_after_split": ("export_failure", {("lgamma", 0), GELU}),
    "unsupported_untaken": ("export_failure", {("lgamma", 0)}),
}


@pytest.fixture(scope="module")
def models(build):
    return build("further_models")


def answer(report):
    culprits = {(c.op.removeprefix("pd_op."), c.occurrence) for c in report.culprits}
    return report.verdict, culprits


def test_every_model_has_an_answer(models):
    assert {folder.name for folder in models.iterdir()} == {*HEALTHY, *EMPTY, *FAULTY}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_matches(models, check, name):
    report = check(models / name)
    assert answer(report) == ("match", set())
    assert report.counts.unchecked == 0
    assert_unchanged(name, report)


@pytest.mark.parametrize("name", EMPTY)
def test_an_empty_output_accuses_nothing_and_proves_nothing(models, check, name):
    report = check(models / name)
    assert answer(report) == ("inconclusive", set())
    assert_unchanged(name, report)


@pytest.mark.parametrize("name", FAULTY)
def test_exactly_the_guilty_ops_are_named(models, check, name):
    report = check(models / name)
    assert answer(report) == FAULTY[name]
    assert report.counts.unchecked == 0
    assert_unchanged(name, report)
    assert report.proof is None or report.proof.outputs_agree


@pytest.mark.parametrize("strategy", ["bisect", "linear"])
@pytest.mark.parametrize("name", ["BranchInLoop", "legacy_with_fault", "tie_in_branch"])
def test_searches_find_the_same_culprits(models, check, name, strategy):
    assert answer(check(models / name, strategy=strategy)) == FAULTY[name]


@pytest.mark.parametrize(
    ("name", "start"), [("rank_before_fault", "gelu"), ("unsupported_untaken", "scale")]
)
def test_traversal_finds_every_culprit_upstream(models, check, name, start):
    assert answer(check(models / name, strategy="traverse", ops=start)) == FAULTY[name]


@pytest.mark.parametrize("name", ["GreedyDecoder", "MaskedEncoder"])
def test_other_shapes_match_too(models, check, name):
    report = check(models / name, vary_shapes=True)
    assert answer(report) == ("match", set())
    assert len(report.inputs) > 1


def test_a_culprit_is_placed_in_its_blocks_and_iteration(models, check):
    (culprit,) = check(models / "BranchInLoop").culprits
    assert [block.split()[0] for block in culprit.block] == ["while", "if"]
    assert culprit.iteration == [1]


def test_a_fault_after_a_random_op_reaches_the_output(models, check):
    (culprit,) = check(models / "fault_after_random").culprits
    assert culprit.reaches_output


def test_an_untaken_branch_is_not_executed(models, check):
    statuses = {row.op: row.status for row in check(models / "fault_untaken").ops}
    assert statuses["pd_op.gelu"] == "not_executed"


def test_outputs_excused_as_rounding_are_mentioned(models, check):
    assert any("That is rounding" in note for note in check(models / "chaotic_loop").notes)
