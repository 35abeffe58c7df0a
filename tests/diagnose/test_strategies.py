"""Each search strategy on real models, and faults that show only in context."""

import onnx
import pytest
from helpers import chain, named

from opdiff.errors import OpdiffError
from opdiff.store.store import Store


@pytest.mark.parametrize("strategy", ["bisect", "linear"])
def test_a_search_names_the_same_culprits_and_probes_less(check, models, strategy):
    report = check(models / "two_faults", strategy=strategy)
    assert named(report) == [("roll", 0), ("gelu", 0)]
    assert report.search.taps
    assert sum(op.local_error is not None for op in report.ops) == 2


@pytest.mark.parametrize("strategy", ["bisect", "linear"])
def test_a_search_accuses_nothing_in_a_healthy_model(check, models, strategy):
    assert check(models / "convnet", strategy=strategy).verdict == "match"


def test_bisect_enters_a_loop(check, models):
    assert named(check(models / "late_fault", strategy="bisect")) == [("thresholded_relu", 0)]


def test_traverse_goes_up_to_the_root_and_excludes_what_goes_no_further(check, models):
    ids = {(op.op, op.occurrence): op.id for op in check(models / "masked").ops}
    roll, shifted = ids["pd_op.roll", 0], ids["pd_op.scale", 0]
    report = check(models / "masked", strategy="traverse", ops=[shifted])
    assert named(report) == [("roll", 0)]
    assert (report.search.errors, report.search.excluded) == ([roll], [shifted])


def test_chosen_ops_are_the_only_ones_probed(check, models):
    report = check(models / "two_faults", ops=["roll"])
    assert (named(report), report.counts.checked) == ([("roll", 0)], 1)
    assert "do not explain it all" in report.proof.message
    report = check(models / "two_faults", ops=["matmul"])
    assert (report.verdict, report.culprits) == ("mismatch", [])
    assert "no cause" in report.summary
    with pytest.raises(OpdiffError, match="Did you mean 'gelu'"):
        check(models / "two_faults", ops=["gleu"])


def tamper(root, change):
    """Alter the stored export of the whole model, as a converter with a context bug would."""
    store = Store(root)
    for key in store.entries("records"):
        record = store.get("records", key)
        if record.get("outputs") == ["out"]:
            model = onnx.load_from_string(store.get_object(record["objects"][0]))
            change(model.graph)
            record["objects"] = [store.put_object(model.SerializeToString())]
            store.put("records", key, record)


def sin_to_cos(graph):
    next(node for node in graph.node if node.op_type == "Sin").op_type = "Cos"


@pytest.mark.parametrize("strategy", ["all", "bisect", "linear"])
def test_a_fault_that_shows_only_in_context_is_found(check, tmp_path, strategy):
    folder, store = (
        chain(tmp_path / "m", ["dense", "tanh", "dense", "sin", "dense", "tanh"]),
        tmp_path / "s",
    )
    assert check(folder, store=store).verdict == "match"
    tamper(store, sin_to_cos)
    (culprit,) = check(folder, store=store, strategy=strategy).culprits
    assert (culprit.op, culprit.kind, culprit.subgraph) == ("pd_op.sin", "context", [culprit.id])


def test_a_fault_that_needs_two_ops_is_bisected_to_its_smallest_subgraph(check, tmp_path):
    """Each op is right alone, and so is the model with ONNX Runtime's optimisations off."""
    steps = ["dense", "tanh", "abs", "sqrt", "cos", "dense"]
    folder, store = chain(tmp_path / "m", steps), tmp_path / "s"
    ids = {op.op: op.id for op in check(folder, store=store).ops}

    def misdeclare(graph):
        # A false static shape, which ONNX Runtime folds into the Shape node of the next op.
        at, cos = next((k, n) for k, n in enumerate(graph.node) if n.op_type == "Cos")
        float32, operand = onnx.TensorProto.FLOAT, cos.input[0]
        graph.value_info.append(onnx.helper.make_tensor_value_info(operand, float32, [1, 8]))
        extra = [
            onnx.helper.make_node("Shape", [operand], ["size"]),
            onnx.helper.make_node("Reshape", [operand, "size"], ["same"]),
        ]
        cos.input[0] = "same"
        for node in reversed(extra):
            graph.node.insert(at, node)

    tamper(store, misdeclare)
    report = check(folder, store=store)
    (culprit,) = report.culprits
    assert report.verdict == "runtime_failure"
    assert culprit.subgraph[-2:] == [ids["pd_op.sqrt"], ids["pd_op.cos"]]
    assert culprit.component == "runtime_optimizer"


def test_a_fault_that_only_the_optimised_export_has_is_the_optimisers(check, tmp_path):
    folder, store = chain(tmp_path / "m", ["dense", "sin", "dense"]), tmp_path / "s"
    check(folder, store=store, optimize="onnxoptimizer")
    tamper(store, sin_to_cos)
    report = check(folder, store=store, optimize="onnxoptimizer", remedies=True)
    (culprit,) = report.culprits
    assert (culprit.op, culprit.component) == ("pd_op.sin", "optimizer")
    assert culprit.remedy.command.endswith("--optimize_tool None")
