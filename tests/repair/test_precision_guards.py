"""What keeps the search for a reduced file from accepting too much, on scripted outcomes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import chain
from msgspec.structs import astuple
from scripted import script

from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import OnnxRun
from opdiff.jobs.repair import Stitched, Tallies, Weighted
from opdiff.judge.agreement import INT8, tallies
from opdiff.options import make_fix_options
from opdiff.repair import assembly, convert, precision
from opdiff.repair.assembly import FilePlan
from opdiff.repair.precision_judge import PrecisionJudge
from opdiff.repair.proof import Conclusion, Proof
from opdiff.report.schema import Precision
from opdiff.targets import CPU

PLAN, PROVED = FilePlan({}, {}), Conclusion("proved")
ANSWERS = np.eye(2, dtype="float32")[np.arange(20) % 2]


@pytest.fixture
def prober(tmp_path):
    return script(chain(tmp_path, ["tanh"]))[0]


@pytest.fixture
def reduced(prober, monkeypatch):
    """Search for an int8 file on 8 samples. ``fares(plan, sample)`` gives both sides' outputs."""

    def search(fares, stitches=lambda plan: True):
        plans, whole = [], prober.whole
        weight = Weighted(1, 1000, calibrates=True, corrects_bias=True, products_per_value=100)
        whole.export = Stitched(*astuple(whole.export), weighted=[weight])
        (name,), (output,) = whole.inputs, whole.export.outputs or ["y"]

        def stitch(prober, plan, finished):
            plans.append(plan)
            return whole if stitches(plan) else Failure("refused", "It has no kernel.")

        def run(jobs, label):
            pairs = (fares(plans[-1], job.onnx.feeds[name]) for job in jobs)
            return [Tallies(tallies({output: pair}, 0.05)) for pair in pairs]

        monkeypatch.setattr(assembly, "stitch", stitch)
        monkeypatch.setattr(precision, "feeding", lambda whole, ops, outputs: ops)
        runs = [OnnxRun((), {name: str(k)}, {}, CPU) for k in range(8)]
        own, proof = replace(prober, engine=SimpleNamespace(run=run)), Proof(PLAN, PROVED)
        judge = PrecisionJudge(own, proof, whole, INT8, 0.05, runs, runs, (), ())
        return precision._in_int8(judge, 1)[1]

    return search


def calibrates_on(plan, sample):
    return plan.int8 and any(sample in feeds.values() for feeds in plan.int8.calibration)


def test_a_file_that_agrees_is_stated_on_the_samples_held_out(reduced):
    found = reduced(lambda plan, sample: (ANSWERS, ANSWERS))
    assert (found.ops, found.calibrated_ops, found.samples, found.held_out) == (1, 1, 4, True)


@pytest.mark.parametrize("wrong", [ANSWERS * np.nan, 1 - ANSWERS])
def test_a_file_must_hold_on_the_samples_that_calibrate_it_too(reduced, wrong):
    def fares(plan, sample):
        return ANSWERS, wrong if calibrates_on(plan, sample) and plan.int8.activations else ANSWERS

    found = reduced(fares)
    assert (found.ops, found.calibrated_ops, found.agreement) == (1, 0, 1)


def test_samples_that_show_nothing_are_not_held_out(reduced):
    seen, blank = set(), np.zeros((2, 30), int)
    reduced(lambda plan, k: seen.update([k] * bool(calibrates_on(plan, k))) or (ANSWERS, ANSWERS))
    labels = blank + np.arange(30) % 3
    found = reduced(lambda plan, sample: (labels, labels) if sample in seen else (blank, blank))
    assert (found.agreement, found.samples, found.held_out) == (1, 8, False)


def test_weights_are_quantised_even_if_calibration_cannot_run(reduced):
    found = reduced(
        lambda plan, sample: (ANSWERS, ANSWERS),
        lambda plan: not (plan.int8 and plan.int8.calibration),
    )
    assert (found.ops, found.calibration_samples, found.samples) == (1, 0, 8)
    assert "It has no kernel." in found.weights_only


@pytest.mark.parametrize(("error", "status"), [(1e-2, "proved"), (1e-1, "inconclusive")])
def test_a_file_that_will_be_reduced_may_amplify_some_rounding(prober, error, status):
    end = prober.assess_one(prober.whole.ends(0, ()), "")
    end = replace(end, differences={k: replace(d, error=error) for k, d in end.differences.items()})
    strictly = Conclusion("inconclusive", amplifying=(1,))
    found = precision.judge_before_reducing(lambda *_: strictly, prober, prober.whole, [end])
    assert (found.status, found.amplifying) == (status, (1,))


@pytest.mark.parametrize("amplifying", [(), (1,)])
def test_a_file_of_which_nothing_is_reduced_needs_the_usual_proof(prober, monkeypatch, amplifying):
    monkeypatch.setattr(precision, "_in_int8", lambda *_: (PLAN, Precision(dtype="int8")))
    monkeypatch.setattr(convert.screening, "compare_all", lambda *_: [])
    proof = Proof(PLAN, replace(PROVED, amplifying=amplifying), prober.whole)
    state = convert._State(prober, make_fix_options(int8=True), prober)
    found = convert._reduced(state, convert.Converted(prober, PROVED, proof=proof), proof)
    assert found.conclusion.status == ("inconclusive" if amplifying else "proved")
    assert (found.file is None) == bool(amplifying)
