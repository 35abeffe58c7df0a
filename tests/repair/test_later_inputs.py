"""A proved file stays right on inputs that `fix` was never given."""

import json
import shutil
import sys

import onnx
import pytest
from helpers import ROOT, chain, opdiff, run

from opdiff.jobs.synthetic import TIES
from opdiff.program.inputs import Values
from opdiff.repair import search
from opdiff.repair.candidates import PLAIN
from opdiff.report import facts

REPAIRED = {
    "resize_to_fixed_size": "nearest_interp",
    "halved_to_one_row": "bilinear_interp",
    "masked_log_softmax": "log_softmax",
    "misread_slope": "leaky_relu",
    "large_ids": "floor_divide",
    "latest_time": "max",
    "last_position": "slice",
    "nothing_found": "flatten",
    "first_chunk": "squeeze",
    "masked_angle": "atan2",
    "chosen_angle": "where",
    "logarithm_of_softmax": "softmax",
    "attended": "softmax",
    "sign_after_a_branch": "swish",
    "whole_part_of_the_middle": "linear_interp",
    "patches_of_no_crops": "unfold",
    "shifted_nothing": "temporal_shift",
    "empty_beside_weights": "dist",
    "patches_of_one_row": "unfold",
}


@pytest.fixture(scope="module")
def later(build):
    return build("later_models")


def limits_in(file):
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    return json.loads(metadata["opdiff.limits"])


def test_the_file_is_right_on_later_inputs(fix, later):
    pairs = []
    for name, op in REPAIRED.items():
        report, file = fix(later / name)
        assert (report.exit_code, report.fix.limits) == (0, []), name
        assert f"pd_op.{op}" in {repair.op for repair in report.repairs}, name
        pairs += [later / name, file]
    judged = run(sys.executable, ROOT / "tests" / "independent.py", *pairs)
    assert (judged.returncode, judged.stdout) == (0, ""), judged.stderr[-2000:]


def test_the_mode_of_no_values_is_paddles(fix, later):
    folder = later / "mode_of_nothing"
    judged = run(sys.executable, ROOT / "tests" / "independent.py", folder, fix(folder)[1])
    assert (judged.returncode, judged.stdout) == (0, ""), judged.stderr[-2000:]


def test_a_repaired_resize_stays_one_fast_node(fix, later):
    kinds = [node.op_type for node in onnx.load(fix(later / "halved_to_one_row")[1]).graph.node]
    assert (kinds.count("Resize"), "Mul" in kinds) == (1, False)


def test_a_healthy_network_gets_no_repair_and_no_limit(fix, check, later):
    report, file = fix(later / "healthy")
    assert (report.exit_code, report.repairs, limits_in(file)) == (0, [], [])
    assert check(later / "healthy", vary_shapes=True).warnings == []


def test_an_export_that_the_oldest_runtime_cannot_run_is_replaced(fix, later):
    report, file = fix(later / "precise_cosine")
    assert [(repair.op, repair.problem) for repair in report.repairs] == [
        ("pd_op.cos", "Older releases of ONNX Runtime cannot run its export.")
    ]
    assert "Cos" not in {node.op_type for node in onnx.load(file).graph.node}


def test_a_case_that_no_candidate_passes_is_stated_as_a_limit(fix, later, monkeypatch, tmp_path):
    monkeypatch.setattr(search, "CANDIDATES", [PLAIN])
    report, file = fix(later / "large_ids", out=tmp_path)
    (limit,) = report.fix.limits
    assert (report.exit_code, limit.op) == (0, "pd_op.floor_divide")
    assert "integers over 2^" in limit.case
    assert limits_in(file) == [limit.model_dump(include={"id", "op", "case", "problem"})]
    assert limit.case in facts.limits(report.fix)[0]
    assert limit.case in (tmp_path / "report.html").read_text()


def test_a_result_that_paddles_executor_misreads_is_a_limit(fix, later):
    (limit,) = fix(later / "largest_rank")[0].fix.limits
    assert limit.op == "pd_op.matrix_rank_atol_rtol"
    assert "as float32 but gives int64" in limit.problem


def test_the_order_of_ties_is_a_limit_and_no_reason_for_a_repair(fix, later):
    report, _ = fix(later / "best_few")
    assert (report.exit_code, report.repairs) == (0, [])
    assert [limit.op for limit in report.fix.limits] == ["pd_op.topk"]
    assert "exactly equal values" in report.fix.limits[0].problem


def test_ties_that_only_made_up_samples_have_do_not_cost_the_file(fix, later):
    report, _ = fix(later / "best_of_the_batch")
    assert report.exit_code == 0
    assert {(limit.op, limit.problem) for limit in report.fix.limits} == {("pd_op.topk", TIES)}
    assert Values.DOUBLED.value in [limit.case for limit in report.fix.limits]


@pytest.mark.parametrize("name", ["indexed", "sampled_on_a_grid"])
def test_invalid_operands_that_paddle_accepts_cause_no_repair_and_no_limit(fix, later, name):
    report, _ = fix(later / name)
    assert (report.exit_code, report.repairs, report.fix.limits) == (0, [], [])


@pytest.mark.parametrize("name", ["within_one", "small_vocabulary"])
def test_an_op_that_paddle_runs_on_few_values_still_gets_cases(fix, later, monkeypatch, name):
    monkeypatch.setattr(search, "try_synthetic", counting(search.try_synthetic, ran := []))
    report, _ = fix(later / name)
    assert (report.exit_code, report.fix.limits, ran[0][1]) == (0, [], 1)


def test_made_up_operands_cannot_take_all_memory(later, tmp_path):
    """Paddle's `roi_align` takes gigabytes on boxes that are inverted or large."""
    folder = later / "pooled_boxes"
    words = ["--inputs", folder / "inputs.npz", "--output", tmp_path / "model.onnx"]
    done = opdiff("fix", folder, *words, "--memory-budget", "2GB", cwd=tmp_path)
    assert (done.returncode, "budget" in done.stdout + done.stderr) == (0, False), done.stdout


def test_a_check_names_the_case_that_an_op_fails(check, later):
    assert check(later / "large_ids").warnings == []
    report = check(later / "large_ids", vary_shapes=True)
    (warning,) = report.warnings
    assert (report.verdict, warning.op, warning.kind) == (
        "match",
        "pd_op.floor_divide",
        "synthetic",
    )
    assert "integers over 2^" in warning.message
    assert "1 op can be wrong on others" in report.summary


def test_a_misread_is_shown_to_do_harm(check, later):
    (warning,) = check(later / "misread_slope").warnings
    assert (warning.kind, "The values differ" in warning.message) == ("misread", True)


def test_models_share_the_cases_of_equal_ops(fix, tmp_path, monkeypatch):
    fix(chain(tmp_path / "a", ["dense", "tanh"]), store=tmp_path / "s")
    monkeypatch.setattr(search, "try_synthetic", counting(search.try_synthetic, ran := []))
    fix(chain(tmp_path / "b", ["dense", "tanh"], seeds={0: 5}), store=tmp_path / "s")
    assert ran == [(0, 2)] + [(0, 0)] * (len(ran) - 1)


def test_a_second_fix_needs_no_stored_tensor(fix, later, tmp_path):
    fix(later / "last_position", store=tmp_path)
    shutil.rmtree(tmp_path / "values")
    counts = fix(later / "last_position", store=tmp_path)[0].counts
    assert (counts.paddle_ops_run, counts.probes_run) == (0, 0)


def counting(function, ran):
    """Notes how many jobs each call starts, and for how many ops it has results."""

    def call(prober, tried):
        before = prober.engine.started_by_thread
        found = function(prober, tried)
        ran.append((prober.engine.started_by_thread - before, sum(c.passed > 0 for c in found)))
        return found

    return call
