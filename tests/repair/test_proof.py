"""What the outputs of a stitched file prove, on scripted outcomes."""

from dataclasses import replace

import pytest
from helpers import chain
from scripted import ids, script

from opdiff.probe.referees import Referees
from opdiff.repair import margin, proof
from opdiff.repair.assembly import FilePlan
from opdiff.repair.attempts import Attempt, Grade
from opdiff.repair.candidates import CANDIDATES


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
    monkeypatch.setattr(Referees, "is_rounding_nearby", lambda self, outcome: False)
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


@pytest.fixture
def _no_slack(monkeypatch):
    monkeypatch.setattr(margin, "_beyond_slack", lambda _, ends, __: [o.differences for o in ends])


@pytest.mark.usefixtures("_no_slack")
@pytest.mark.parametrize(("fares", "again"), [(wrong_op, (1,)), (lambda trial, sin: None, ())])
def test_approximate_fragments_give_way_before_any_op_is_blamed(tmp_path, fares, again):
    conclusion, _ = judged(tmp_path, fares, lambda *run: margin.judge_with_margin(3, [1], *run))
    assert (conclusion.too_approximate, conclusion.wrong) == (again, ())


@pytest.mark.usefixtures("_no_slack")
@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [(8e-5, 6e-5, True), (8e-5, 1e-5, False), (3e-4, 2.9e-4, True), (3e-4, 2e-4, False)],
)
def test_a_file_with_repairs_must_be_clearly_better(tmp_path, before, after, kept):
    prober, _ = script(chain(tmp_path, ["tanh"]))

    def proof_with(candidate, error):
        end = prober.assess_one(prober.whole.ends(0, ()), "")
        found = {name: replace(d, error=error) for name, d in end.differences.items()}
        end = replace(end, differences=found, status="passed" if error < 1e-4 else "mismatch")
        plan = FilePlan({1: Attempt(1, candidate, [], Grade.APPROXIMATE, "")}, {})
        return proof.Proof(plan, proof.Conclusion("proved"), ends=[end])

    plain, repaired = proof_with(CANDIDATES[0], before), proof_with(CANDIDATES[1], after)
    found = margin.without_needless_repairs(prober, plain, repaired)
    assert (found is not None and found.plan is plain.plan) == kept
