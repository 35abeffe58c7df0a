"""The samples that even a large model gets, and what happens when one of them fails."""

import json
import shutil
from dataclasses import replace

import onnx
import pytest

from opdiff.jobs.synthetic import TIES
from opdiff.judge import rules
from opdiff.probe import recorder
from opdiff.repair import convert, samples, search, variations
from opdiff.repair.candidates import PLAIN
from opdiff.repair.proof import Conclusion, prove


@pytest.fixture(scope="module")
def sampled(build):
    return build("sampled_models")


@pytest.fixture(autouse=True)
def _every_model_is_large(monkeypatch):
    monkeypatch.setattr(samples, "SAMPLED_STEPS", 0)


def made(report):
    return [sample.source for sample in report.fix.samples[1:]]


def test_a_large_model_gets_an_odd_sample_and_a_very_small_padded_one(fix, sampled):
    report, _ = fix(sampled / "convolution")
    assert (report.exit_code, report.repairs, report.fix.notes) == (0, [], [])
    assert made(report)[1:] == [
        "other values at x [1, 3, 63, 63]",
        "values padded with zeros at x [1, 3, 11, 11]",
    ]


def test_a_generated_batch_of_a_large_model_is_not_made_larger(fix, sampled, tmp_path):
    folder = shutil.copytree(sampled / "confident", tmp_path / "model")
    assert "other values at x [41, 16]" in made(fix(folder)[0])
    (folder / "inputs.npz").unlink()
    assert made(fix(folder)[0]) == [
        "other values at x [1, 16]",
        "values padded with zeros at x [2, 16]",
    ]
    assert made(fix(folder, shapes={"x": "1,16"})[0])[0] == "other values at x [2, 16]"


def test_an_op_that_paddle_skips_on_an_empty_batch_is_no_limit(fix, sampled):
    report, _ = fix(sampled / "two_scales")
    assert (report.exit_code, report.fix.limits) == (0, [])


def test_the_threads_of_many_small_ops_do_not_use_up_a_samples_memory(fix, sampled, monkeypatch):
    monkeypatch.setattr(recorder, "_VARIANT_BYTES", 2**25)
    report, _ = fix(sampled / "rounding_on_zeros")
    assert "other values at x [1, 25, 6]" in made(report)


def test_a_stream_gets_its_first_chunk(fix, sampled):
    report, _ = fix(sampled / "stream")
    assert report.exit_code == 0
    assert "other values at x [1, 4, 6], cache [1, 0, 6], mask [1, 4]" in made(report)


def test_a_shape_that_paddle_accepts_wrongly_gives_way_to_a_larger_one(fix, sampled):
    report, _ = fix(sampled / "wide_kernel")
    assert (report.exit_code, report.repairs) == (0, [])
    assert made(report)[-1] == "values padded with zeros at x [1, 3, 32, 32]"


def test_a_sample_on_which_paddle_is_not_finite_is_not_used(fix, sampled):
    report, _ = fix(sampled / "undefined_on_zeros")
    assert (report.exit_code, report.repairs, len(made(report))) == (0, [], 2)


def test_a_rank_that_only_an_empty_value_has_does_not_cost_the_file(fix, sampled):
    assert fix(sampled / "other_rank_when_empty")[0].exit_code == 0


def test_a_value_that_a_small_sample_empties_does_not_cost_the_file(fix, sampled, monkeypatch):
    monkeypatch.setattr(samples, "SAMPLED_STEPS", 700)
    assert fix(sampled / "other_dtype_when_empty")[0].exit_code == 0


def test_rounding_on_zeros_does_not_cost_the_file(fix, sampled):
    report, _ = fix(sampled / "rounding_on_zeros")
    assert report.exit_code == 0
    assert "values padded with zeros" in " ".join(report.fix.notes)


@pytest.mark.parametrize(("times", "status"), [(1, "proved"), (50, "inconclusive")])
def test_paddles_own_rounding_is_also_measured_nearby(fix, sampled, monkeypatch, times, status):
    """Paddle seems exact on the samples themselves, and the file so many times as far off."""
    is_rounding = rules.is_rounding

    def by_chance(difference, ruling, *more):
        return is_rounding(difference, replace(ruling, paddle=0, onnx=ruling.onnx * times), *more)

    monkeypatch.setattr(rules, "is_rounding", by_chance)
    report, _ = fix(sampled / "large_logits")
    said = " ".join([report.fix.message, *report.fix.notes])
    assert (report.fix.status, "in Paddle too" in said) == (status, times == 1)
    assert "(pd_op.softmax) amplifies rounding" in said


def test_a_sample_that_no_candidate_passes_becomes_a_limit(fix, sampled, monkeypatch):
    monkeypatch.setattr(search, "CANDIDATES", [PLAIN])
    report, file = fix(sampled / "long_shift")
    limit = report.fix.limits[0]
    assert (report.exit_code, limit.op) == (0, "pd_op.roll")
    assert limit.case == "values padded with zeros at x [1, 3, 4]"
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert json.loads(metadata["opdiff.limits"])[0]["case"] == limit.case


def test_a_limit_without_a_cause_names_the_op_that_gives_the_output(fix, sampled, monkeypatch):
    def wrong_on_padding(prober, *how):
        proof = prove(prober, *how)
        if not prober.recording.samples[-1].extreme:
            return proof
        *others, last = proof.ends
        last = replace(last, status="mismatch", beyond=tuple(last.differences), note="", flaw="any")
        return replace(proof, ends=[*others, last], conclusion=Conclusion("inconclusive"))

    for module in ("convert", "optimising", "proof"):
        monkeypatch.setattr(f"opdiff.repair.{module}.prove", wrong_on_padding)
    limit = fix(sampled / "convolution")[0].fix.limits[0]
    assert (limit.op, "may lie before it" in limit.problem) == ("pd_op.relu", True)


def test_samples_that_do_harm_without_failing_are_all_left_out(fix, sampled, monkeypatch):
    def doubts(prober, plan, of_paddle):
        return ["It is in doubt."] * any(s.droppable for s in prober.recording.samples)

    monkeypatch.setattr(convert, "_doubts", doubts)
    report, _ = fix(sampled / "convolution")
    assert (report.exit_code, made(report)[1:]) == (0, ["other values at x [1, 3, 64, 64]"])
    assert report.fix.notes[0].endswith("leaves them out. It is in doubt.")


def test_a_sample_that_turns_out_degenerate_is_left_out_too(fix, sampled, monkeypatch):
    rounds = []

    def doubts(prober, plan, of_paddle):
        rounds.append(any(s.droppable for s in prober.recording.samples))
        assert len(rounds) < 3, "the conversion goes round in circles"
        return ["It is in doubt."] * rounds[-1]

    monkeypatch.setattr(convert, "_doubts", doubts)
    monkeypatch.setattr(variations, "has_too_few_rows", lambda *samples: True)
    assert (fix(sampled / "convolution")[0].exit_code, rounds) == (0, [True, False])


@pytest.mark.parametrize(
    ("name", "status"), [("unsorted_top_put_back", "proved"), ("unsorted_top", "unmendable")]
)
def test_an_unsorted_top_k_may_have_any_order_that_reaches_no_output(fix, sampled, name, status):
    report, _ = fix(sampled / name)
    assert report.fix.status == status
    assert "not asked to sort" in " ".join(report.fix.notes) or status != "proved"
    assert {limit.problem for limit in report.fix.limits} <= {TIES}
