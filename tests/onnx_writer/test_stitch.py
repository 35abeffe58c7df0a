"""Stitching, on programs of about three ops whose fragments are given as text."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from small_programs import HEADER, evaluate, onnx_text, op_types, tensor

from opdiff.errors import OpdiffError
from opdiff.jobs.failure import FailedError
from opdiff.jobs.load import Weight
from opdiff.jobs.repair import PASSES, Fragment, Stitch
from opdiff.onnx_writer.stitch.save import stitch
from opdiff.program import spell
from opdiff.program.cut import Port
from opdiff.program.graph import parse_graph
from opdiff.program.weights import Slot
from opdiff.store.keys import array_key

ROW, FLAG = tensor(300), tensor(dtype="bool")
X = np.linspace(-1, 1, 300, dtype="float32")
W = np.arange(300, dtype="float32")
UNARY, BINARY = (
    "g (float[300] a) => (float[300] y)",
    "g (float[300] a, float[300] b) => (float[300] y)",
)
FRAGMENTS = {
    "add": f"{BINARY} {{ sum = Add(a, b)  y = Identity(sum) }}",
    "double": f"{UNARY} {{ two = Constant <value = float {{2}}> ()  y = Mul(a, two) }}",
    "same": f"{UNARY} {{ y = Identity(a) }}",
    "increment_": f"{UNARY} <float one = {{1}}> {{ y = Add(a, one) }}",
    "invalid": f"{UNARY} {{ y = Add(a) }}",
    "is_small": """g (float[300] a) => (bool y) <float ten = {10}>
        { top = ReduceMax <keepdims = 0> (a)  y = Less(top, ten) }""",
    "own_branch": f"""{UNARY} <bool yes = {{1}}> {{ y = If(yes) <
        then_branch = t () => (float[300] n) {{ n = Neg(a) }},
        else_branch = e () => (float[300] m) {{ m = Abs(a) }}> }}""",
}


def op(name, operands, result, declared=ROW):
    return spell.op(f"1.{name}", operands, {result: declared})


def holding(raw, *blocks):
    """Each block is its arguments, its ops, and the values that it yields."""
    regions = []
    for arguments, ops, yielded in blocks:
        args = [{"#": value, "TT": spell.type_json(ROW)} for value in arguments]
        regions.append(
            {"blocks": [{"args": args, "ops": [*ops, spell.op("2.yield", yielded, {})]}]}
        )
    return {**raw, "regions": regions}


def job_for(workspace, ops, outputs, float16=(), **changes):
    """The input x is value 1. The weights w and twin, which are equal, are values 2 and 3."""
    head = [spell.data(1, "x", ROW), spell.parameter(2, "w", ROW), spell.parameter(3, "twin", ROW)]
    fetches = [spell.fetch(v, 90 + k, name, k, ROW) for k, (name, v) in enumerate(outputs.items())]
    text = spell.document(HEADER, [*head, *ops, *fetches])
    fragments = []
    for each in parse_graph(text).ops:
        if (name := each.name.removeprefix("pd_op.")) in FRAGMENTS:
            export = workspace.store.put_object(onnx_text(FRAGMENTS[name]).SerializeToString())
            ports = tuple(map(Port, "ab", each.operands)), (Port("y", each.results[0]),)
            fragments.append(Fragment(each.id, export, *ports, float16=name in float16))
    W.tofile(file := workspace.file("weights"))
    fields = {
        "program": workspace.store.put_object(text.encode()),
        "weights_file": str(file),
        "weights": dict.fromkeys(["w", "twin"], Weight(array_key(W), Slot("float32", (300,), 0))),
        "fragments": tuple(fragments), "types": (), "outputs": tuple(outputs), "opset": 17,
        "metadata": {}, "inline_bytes": 2**20, "quantisers": (), "ranked": False,
    }  # fmt: skip
    return Stitch(**fields | changes)


def stitched(workspace, *arguments, **changes):
    """The record, the graph, and the outputs for X."""
    record = stitch(workspace, job_for(workspace, *arguments, **changes))
    path = workspace.store.object_path(record.objects[0])
    return record, onnx.load(path, load_external_data=False).graph, evaluate(path, x=X)


THREE = [op("add", [1, 2], 4), op("double", [4], 5), op("add", [5, 3], 6)]


def test_fragments_are_joined_under_readable_names_and_equal_weights_are_stored_once(workspace):
    record, graph, (y,) = stitched(workspace, THREE, {"y": 6})
    np.testing.assert_array_equal(y, (X + W) * 2 + W)
    assert [node.name for node in graph.node] == ["/add_3/Add", "/double_4/Mul", "/add_5/Add"]
    assert [each.name for each in graph.initializer] == ["w", "constant"]
    assert record.names == [(4, "/add_3/y"), (5, "/double_4/y"), (6, "y")]
    assert not graph.value_info


def test_only_the_passes_that_the_job_names_are_applied(workspace):
    ops, others = [*THREE, op("double", [6], 7)], PASSES[:-1]
    _, graph, (y,) = stitched(workspace, ops, {"y": 6}, float16=["double"], passes=())
    assert op_types(graph) == ["Add", "Mul", "Add", "Mul", "Identity"]
    np.testing.assert_array_equal(y, (X + W) * 2 + W)
    assert job_for(workspace, ops, {}).key != job_for(workspace, ops, {}, passes=others).key


def test_float16_ops_pass_float16_to_each_other(workspace):
    record, graph, (y,) = stitched(workspace, THREE, {"y": 6}, float16=["add", "double"])
    assert op_types(graph) == ["Cast", "Add", "Mul", "Add", "Cast"]
    assert {each.data_type for each in graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert (y.dtype, record.names) == ("float32", [(6, "y")])
    np.testing.assert_allclose(y, (X + W) * 2 + W, rtol=2e-3)


def test_an_output_may_be_an_input_a_weight_or_another_output(workspace):
    ops, outputs = [op("double", [1], 4), op("same", [4], 5)], {"x": 1, "w": 2, "y": 4, "z": 5}
    record, _, got = stitched(workspace, ops, outputs)
    assert record.outputs == list(outputs)
    np.testing.assert_array_equal(got, [X, W, X * 2, X * 2])


def test_a_fragment_with_subgraphs_may_be_used_twice(workspace):
    ops = [op("own_branch", [1], 4), op("double", [4], 5), op("own_branch", [5], 6)]
    np.testing.assert_array_equal(stitched(workspace, ops, {"y": 6})[2], [X * 2])


@pytest.mark.parametrize("float16", [[], ["double"]])
def test_a_loop_carries_its_state_and_what_it_overwrites(workspace, float16):
    body = [op("double", [-1], 6), op("increment_", [4], 7), op("is_small", [6], 8, FLAG)]
    loop = holding(op("while", [5, 1], 9), ([-1], body, [8, 6]))
    ops = [op("double", [1], 4), op("is_small", [1], 5, FLAG), loop]
    got = stitched(workspace, ops, {"y": 9, "counted": 4}, float16=float16)[2]
    np.testing.assert_allclose(got, [X * 16, X * 2 + 4], atol=0.02 if float16 else 1e-6)


@pytest.mark.parametrize(("tested", "expected"), [(1, X * 2), (2, X)])
def test_a_branch_may_give_an_outer_value(workspace, tested, expected):
    branch = holding(op("if", [4], 6), ([], [op("double", [1], 5)], [5]), ([], [], [1]))
    ops = [op("is_small", [tested], 4, FLAG), branch]
    np.testing.assert_array_equal(stitched(workspace, ops, {"y": 6})[2], [expected])


def test_large_weights_go_to_one_external_file(workspace):
    record, graph, (y,) = stitched(workspace, THREE, {"y": 6}, inline_bytes=100)
    places = [{entry.key: entry.value for entry in t.external_data} for t in graph.initializer]
    assert places == [{"location": record.objects[1], "offset": "0", "length": "1200"}, {}]
    np.testing.assert_array_equal(y, (X + W) * 2 + W)


@pytest.mark.parametrize("inline_bytes", [100, 2**20])
def test_weights_that_changed_are_refused(workspace, inline_bytes):
    job = job_for(workspace, THREE, {"y": 6}, inline_bytes=inline_bytes, passes=())
    X.tofile(job.weights_file)
    with pytest.raises(OpdiffError, match="changed during the run"):
        stitch(workspace, job)


def test_a_model_that_the_checker_refuses_is_a_failure(workspace):
    with pytest.raises(FailedError, match="checker refuses"):
        stitched(workspace, [op("invalid", [1], 4)], {"y": 4})


def test_check_does_not_pay_for_importing_onnx_ir_or_pydantic():
    found = "{'onnx_ir', 'pydantic'} & set(sys.modules)"
    script = f"import sys, opdiff.runtimes.handlers; sys.exit({found} or 0)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
