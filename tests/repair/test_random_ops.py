"""Random ops are judged by their distribution, and a file draws as Paddle does."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import opdiff, read_json

from opdiff.runtimes.onnx.graphs import seed_random_nodes

RUNS = 400
OLDEST = os.environ.get("OPDIFF_OLDEST_ONNXRUNTIME")


@pytest.fixture(scope="module")
def models(build):
    return build("random_models")


def drawn(file, folder, runs=RUNS):
    """Each output of many runs in the branch that no sample takes."""
    session = onnxruntime.InferenceSession(file)
    feeds = dict(np.load(folder / "inputs.npz")) | {"draw": np.array(77)}
    results = [session.run(None, feeds) for _ in range(runs)]
    return [np.stack(each) for each in zip(*results, strict=True)]


@pytest.mark.parametrize(("name", "made_up"), [("tokens_in_loop", False), ("equal_chances", True)])
def test_a_wrong_distribution_makes_a_culprit(check, models, name, made_up):
    (culprit,) = check(models / name).culprits
    assert (culprit.op, culprit.cause) == ("pd_op.multinomial", "wrong_distribution")
    assert (culprit.component, culprit.reaches_output) == ("converter", None)
    assert ("made-up operands" in culprit.message) == made_up


def test_a_check_tests_the_draws_of_a_branch_that_no_input_takes(check, models):
    (culprit,) = check(models / "token_if_asked").culprits
    assert (culprit.op, culprit.cause) == ("pd_op.multinomial", "wrong_distribution")
    healthy = check(models / "two_noises")
    assert healthy.verdict == "match"
    assert {op.status for op in healthy.ops if op.op == "pd_op.gaussian"} == {"not_executed"}


def test_healthy_draws_fixed_seeds_and_empty_accuse_nothing(check, models):
    report = check(models / "healthy_draws")
    tested = {
        op.op: "Paddle's distribution" in op.reason for op in report.ops if "random" in op.reason
    }
    assert report.verdict == "match"
    assert tested == {"pd_op.uniform": True, "pd_op.gaussian": True, "pd_op.empty": False}


def test_a_file_draws_tokens_as_paddle_does(fix, models):
    report, file = fix(models / "tokens")
    assert (report.exit_code, [r.op for r in report.repairs]) == (0, ["pd_op.multinomial"] * 5)
    one, distinct, *replaced = drawn(file, models / "tokens")
    for tokens in (one, distinct[..., 0], *replaced):
        shares = np.bincount(tokens.astype(int).ravel(), minlength=6) / tokens.size
        assert shares == pytest.approx([0.5, 0, 0.3, 0.15, 0, 0.05], abs=0.1)
        assert not shares[[1, 4]].any()
    assert np.diff(np.sort(distinct)).all()
    assert not np.diff(np.sort(replaced[0])).all()


def test_each_random_lowering_has_paddles_distribution(fix, models):
    report, _ = fix(models / "other_draws")
    lowered = {r.op.removeprefix("pd_op.") for r in report.repairs if r.by == "opdiff's lowering"}
    assert report.exit_code == 0
    assert lowered >= {
        "bernoulli", "randint", "randperm", "uniform", "dropout", "rrelu", "gumbel_softmax",
        "exponential_", "uniform_inplace", "gaussian_inplace",
    }  # fmt: skip


@pytest.mark.skipif(not OLDEST, reason="`./run test` installs the oldest ONNX Runtime")
@pytest.mark.parametrize(("name", "lowered"), [("tokens", 5), ("other_draws", 10)])
def test_the_random_lowerings_are_right_on_the_oldest_onnx_runtime(models, tmp_path, name, lowered):
    folder, path = models / name, os.pathsep.join([OLDEST, os.environ.get("PYTHONPATH", "")])
    flags = "--inputs", folder / "inputs.npz", "--output", tmp_path / "m.onnx", "--no-diagnosis"
    done = opdiff("fix", folder, *flags, "--out", tmp_path, env={"PYTHONPATH": path})
    report = read_json(tmp_path / "report.json")
    assert done.returncode == 0, done.stdout
    assert OLDEST.rpartition("-")[2] in report["fix"]["runtime"]
    assert sum(repair["by"] == "opdiff's lowering" for repair in report["repairs"]) >= lowered


def test_equal_random_ops_draw_independently(fix, models):
    first, second, gap = drawn(fix(models / "two_noises")[1], models / "two_noises")
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1
    assert gap.std() == pytest.approx(2**0.5, rel=0.1)


def test_what_follows_a_draw_is_not_stored_as_a_constant(fix, models):
    report, file = fix(folder := models / "repair_after_draw")
    (values,) = drawn(file, folder, runs=2)
    assert [repair.op for repair in report.repairs] == ["pd_op.lgamma"]
    assert (values[0] != values[1]).any()

    # Only the test gives a seed to its nodes, and that makes the test repeatable.
    model = onnx.load(file)
    assert "seed" not in str(model.graph)
    seed_random_nodes(model)
    first, again = (drawn(model.SerializeToString(), folder, runs=2)[0] for _ in range(2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, values)
