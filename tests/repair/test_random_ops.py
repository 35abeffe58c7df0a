"""Random ops are judged by their distribution, and a file draws as Paddle does."""

import json
import os

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from helpers import opdiff, read_json
from msgspec import structs

from opdiff.jobs.failure import FailedError
from opdiff.onnx_writer.passes import draws, openvino_draws, seeds
from opdiff.program.draws import DrawPort
from opdiff.program.model import Type
from opdiff.repair import assembly, search
from opdiff.runtimes.onnx.graphs import seed_random_nodes
from opdiff.runtimes.runners.providers import RUNNERS
from opdiff.targets import OPENVINO

RUNS = 400
OLDEST = os.environ.get("OPDIFF_OLDEST_ONNXRUNTIME")


@pytest.fixture(scope="module")
def models(build):
    return build("random_models")


def drawn(file, folder, runs=RUNS):
    """Each output of many runs, in the branch that no sample takes if there is one."""
    session = onnxruntime.InferenceSession(file)
    feeds = dict(np.load(folder / "inputs.npz"))
    feeds |= {"draw": np.array(77)} if "draw" in feeds else {}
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
@pytest.mark.long
def test_the_random_lowerings_are_right_on_the_oldest_onnx_runtime(models, tmp_path, name, lowered):
    folder, path = models / name, os.pathsep.join([OLDEST, os.environ.get("PYTHONPATH", "")])
    flags = "--inputs", folder / "inputs.npz", "--output", tmp_path / "m.onnx", "--no-diagnosis"
    done = opdiff("fix", folder, *flags, "--out", tmp_path, env={"PYTHONPATH": path})
    report = read_json(tmp_path / "report.json")
    assert done.returncode == 0, done.stdout
    assert OLDEST.rpartition("-")[2] in report["fix"]["runtime"]
    assert sum(repair["by"] == "opdiff's lowering" for repair in report["repairs"]) >= lowered


def test_equal_random_ops_draw_independently(fix, models):
    _, file = fix(models / "two_noises")
    first, second, gap = drawn(file, models / "two_noises")
    assert "seed" not in str(onnx.load(file).graph)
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


def test_counts_and_shares_have_paddles_distribution(fix, models):
    report, _ = fix(models / "counts_and_shares", diagnosis=False)
    assert report.exit_code == 0
    assert {r.op.removeprefix("pd_op.") for r in report.repairs} >= {
        "poisson", "binomial", "standard_gamma", "dirichlet", "truncated_gaussian_random",
        "random_", "uniform_random_batch_size_like",
    }  # fmt: skip


def test_a_fixed_seed_gives_paddles_numbers_on_every_run(fix, models):
    report, file = fix(folder := models / "fixed_seeds", diagnosis=False)
    assert [repair.by for repair in report.repairs] == ["constants", *["opdiff's lowering"] * 2]
    assert all(output.agrees for output in report.fix.outputs)
    assert all(np.array_equal(*runs) for runs in drawn(file, folder, runs=2))


@pytest.mark.long
def test_a_loop_that_ends_on_a_draw_is_proved_and_draws_anew(fix, models):
    report, file = fix(models / "sampling_decoder", iterations=2)
    assert (report.exit_code, [c.op for c in report.culprits]) == (0, ["pd_op.multinomial"])
    assert report.culprits[0].trips is None
    assert "Paddle's own draws were put in" in report.fix.notes[0]
    session = onnxruntime.InferenceSession(file)
    (stated,) = json.loads(session.get_modelmeta().custom_metadata_map["opdiff.random"])
    assert stated["op"] == "pd_op.multinomial"
    assert {o.name for o in report.fix.outputs} == {o.name for o in session.get_outputs()}
    feeds = dict(np.load(models / "sampling_decoder" / "inputs.npz"))
    assert len({len(session.run(None, feeds)[0]) for _ in range(20)}) > 1


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_reduced_precision_is_judged_on_paddles_draws(fix, models, tmp_path, precision):
    rng = np.random.default_rng(0)
    for k in range(12):
        np.savez(tmp_path / f"{k}.npz", x=rng.standard_normal((4, 64), "float32"))
    report, file = fix(
        models / "latent", inputs=tmp_path, probe_samples=2, diagnosis=False, **{precision: True}
    )
    assert (report.exit_code, report.fix.screening.compared) == (0, 12)
    assert report.fix.precision.ops
    assert not np.array_equal(*drawn(file, models / "latent", runs=2)[0])
    nodes = [node for node in onnx.load(file).graph.node if node.op_type in seeds.RANDOM]
    assert len(nodes) == 2
    assert "seed" not in str(nodes)


@pytest.fixture
def _sin_written_as_tanh(monkeypatch):
    """A fault that only the stitched file has."""
    fragment = assembly._fragment

    def wrong(prober, plan, op):
        ids = {each.name: each.id for each in prober.graph.ops}
        source = ids["pd_op.tanh"] if op == ids.get("pd_op.sin") else op
        export = fragment(prober, plan, source).export
        return structs.replace(fragment(prober, plan, op), export=export)

    monkeypatch.setattr(assembly, "_fragment", wrong)
    few = [c for c in search.CANDIDATES if c.often_cheaper or c is search.PLAIN]
    monkeypatch.setattr(search, "CANDIDATES", few)


@pytest.mark.usefixtures("_sin_written_as_tanh")
@pytest.mark.parametrize("name", ["token", "sampling_decoder", "equal_votes"])
def test_a_fault_before_a_draw_or_a_near_tie_is_refused(fix, models, name):
    report, file = fix(models / name, diagnosis=False)
    assert report.fix.status != "proved"
    assert not file.exists()


def test_near_ties_are_accepted_whatever_their_share(fix, models):
    report, _ = fix(models / "equal_votes", diagnosis=False)
    assert report.exit_code == 0
    assert report.fix.effects[0].changed > 0.1 * report.fix.effects[0].total
    assert "(pd_op.argmax), rounding changes which" in report.fix.notes[0]


def test_values_that_only_rounding_makes_equal_may_come_in_another_order(fix, models):
    report, _ = fix(models / "ranks_of_close_votes", diagnosis=False)
    assert report.exit_code == 0
    assert "(pd_op.argsort), rounding changes which" in report.fix.notes[0]


def test_a_check_says_nothing_of_sizes_that_follow_from_draws(check, models):
    report = check(models / "random_filter")
    assert (report.verdict, report.outputs, report.effects) == ("match", [], [])
    assert not any(op.accumulated_error or op.role for op in report.ops)


def parsed(graph):
    text = f'<ir_version: 8, opset_import: ["": 17]> {graph}'
    return ir.serde.deserialize_model(onnx.parser.parse_model(text))


def marked(nodes, paddles_draws):
    """Each mark's result names its port."""
    model = parsed(f"g (float[2] x) => (float[2] y) {{ {nodes}  y = Add(a, b) }}")
    for node in (node for node in model.graph if node.op_type == "DrawMark"):
        node.doc_string = f"given {node.outputs[0].name}"
    declared = Type("tensor", "float32", (2,))
    ports = [
        DrawPort(f"given {name}", op, op, declared, True, False) for op, name in enumerate("ab")
    ]
    model.meta[draws.MARKS] = draws.Marks(ports, {0: 1, 1: 1}, paddles_draws)
    return model


def test_merged_random_nodes_stop_the_stitching():
    with pytest.raises(FailedError, match="merged"):
        draws.apply(marked("r = RandomNormalLike(x)  a = DrawMark(r)  b = DrawMark(r)", False))


def test_paddles_draws_do_not_hide_a_wrong_shape():
    nodes = "r = RandomNormalLike(x)  s = RandomNormal <shape = [1]> ()"
    model = draws.apply(marked(f"{nodes}  a = DrawMark(r)  b = DrawMark(s)", True))
    session = onnxruntime.InferenceSession(ir.serde.serialize_model(model).SerializeToString())
    with pytest.raises(Exception, match="Reshape"):
        session.run(None, dict.fromkeys(["x", "given a", "given b"], np.ones(2, "float32")))


@pytest.mark.parametrize("node", ["RandomNormalLike(x)", "RandomNormal <shape = [9]> ()"])
def test_two_branches_draw_other_numbers_without_a_seed(node):
    sides = ", ".join(
        f"{k}_branch = {k} () => (float[9] {k}) {{ {k} = {node} }}" for k in ("then", "else")
    )
    model = seeds.apply(
        parsed(f"g (float[9] x, bool c) => (float[9] y) {{ y = If <{sides}> (c) }}")
    )
    session = onnxruntime.InferenceSession(ir.serde.serialize_model(model).SerializeToString())
    x = np.ones(9, "float32")
    assert not np.array_equal(
        *(session.run(None, {"x": x, "c": np.array(c)}) for c in (True, False))
    )


def test_draws_stay_independent_in_openvino(tmp_path):
    outputs = ", ".join(f"float[3] {name}" for name in "abcdef")
    nodes = """
        k = Constant <value = float {2.0}> ()
        u = RandomUniformLike(x)  v = RandomUniformLike(x)  w = RandomUniformLike(x)
        a = Add(u, k)  b = Mul(v, k)  c = Sub(k, w)
        d = RandomNormalLike(x)  e = RandomNormalLike(x)  f = RandomNormalLike(x)
    """
    model = parsed(f"g (float[3] x) => ({outputs}) {{ {nodes} }}")
    for node in model.graph:
        node.name = f"node {node.outputs[0].name}"
    content = ir.serde.serialize_model(openvino_draws.apply(model)).SerializeToString()
    runner = RUNNERS["openvino"](content, tmp_path, OPENVINO)
    runs = np.array([runner.run("abcdef", {"x": np.ones(3, "float32")}) for _ in range(RUNS)])
    assert np.corrcoef(runs[..., 0].T) == pytest.approx(np.eye(6), abs=0.3)
