"""What the outputs of a stitched file prove, on scripted outcomes."""

import pytest
from helpers import chain
from scripted import ids, script

from opdiff.repair import proof


def judged(tmp_path, fares, judge=proof.judge_exactly):
    """``fares(trial, sin)`` gives a word for a trial of the model tanh, sin, exp."""
    folder = chain(tmp_path, ["tanh", "sin", "exp"])
    (sin,) = ids(folder, "sin")
    prober, _ = script(folder, on_trial=lambda trial: fares(trial, sin))
    ends = prober.assess([prober.whole.ends(0, ())], "")
    return judge(prober, prober.whole, ends), sin


def wrong_op(trial, sin):
    return "mismatch" if sin in trial.ops else None


def amplifying_op(trial, sin):
    """The op is right on Paddle's operands, and off on those of the op before it."""
    return "mismatch" if {sin - 1, sin} <= set(trial.ops) else None


def test_outputs_that_agree_prove_the_file(tmp_path):
    assert judged(tmp_path, lambda trial, sin: None)[0] == proof.Conclusion("proved")


def test_the_op_that_is_wrong_in_the_file_is_named(tmp_path):
    conclusion, sin = judged(tmp_path, wrong_op)
    assert (conclusion.status, conclusion.wrong) == ("unmendable", (sin,))


@pytest.mark.parametrize(("slightly", "status"), [(True, "proved"), (False, "inconclusive")])
def test_amplified_rounding_is_accepted_only_if_few_results_change(
    tmp_path, monkeypatch, slightly, status
):
    monkeypatch.setattr(proof, "differs_slightly", lambda prober, outcome: slightly)
    conclusion, sin = judged(tmp_path, amplifying_op)
    assert (conclusion.status, conclusion.wrong) == (status, ())
    assert f"op {sin} (pd_op.sin)" in conclusion.message


def test_a_difference_without_a_cause_proves_nothing(tmp_path):
    conclusion, _ = judged(tmp_path, lambda trial, sin: None if trial.carve else "mismatch")
    assert (conclusion.status, conclusion.wrong) == ("inconclusive", ())


def test_a_run_that_the_machine_stopped_proves_nothing(tmp_path):
    conclusion, _ = judged(tmp_path, lambda trial, sin: "killed")
    assert conclusion.status == "inconclusive"
    assert "could not be run" in conclusion.message


@pytest.mark.parametrize(("fares", "again"), [(wrong_op, True), (lambda trial, sin: None, False)])
def test_approximate_fragments_give_way_before_any_op_is_blamed(tmp_path, fares, again):
    conclusion, _ = judged(tmp_path, fares, lambda *run: proof.judge_with_margin(3, *run))
    assert (conclusion.too_approximate, conclusion.wrong) == (again, ())
