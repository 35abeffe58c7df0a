"""The reader, cutter, measure and parsers, which need no runtime."""

import contextlib
import json

import numpy as np
import pytest
from helpers import chain
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opdiff.errors import OpdiffError
from opdiff.judge.measure import details, measure
from opdiff.judge.shapes import broken_symbolic
from opdiff.options import parse_age, parse_shape, parse_size
from opdiff.program import read, symbolic
from opdiff.program.cut import cut
from opdiff.program.graph import parse_graph
from opdiff.program.trace import Trace
from opdiff.program.weights import list_slots, write_weights
from opdiff.report.listing import index_lines
from opdiff.runtimes.failure import first_error, tidy

JSON = (
    st.none()
    | st.booleans()
    | st.integers(-3, 40)
    | st.sampled_from(["p", "1.while", "0.split", "", [], {}, [[]], 1.5])
)


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@given(data=st.data())
def test_a_mutated_program_gives_a_graph_or_our_error(models, data):
    document = json.loads((models / "nested_fault" / "inference.json").read_text())
    for _ in range(data.draw(st.integers(1, 3))):
        found = list(places(document))
        node, key = found[data.draw(st.integers(0, len(found) - 1))]
        if data.draw(st.booleans()):
            node[key] = json.loads(json.dumps(data.draw(JSON)))
        else:
            del node[key]
        if not document:
            break
    with contextlib.suppress(OpdiffError):
        graph = parse_graph(json.dumps(document))
        assert [op.id for op in graph.ops] == list(range(len(graph.ops)))
        assert list(index_lines(graph))
        for op in filter(graph.is_computation, graph.ops):
            assert cut(graph, [op], graph.used(op)).text


@given(st.integers(0, 3000))
def test_a_truncated_program_gives_our_error(models, length):
    with pytest.raises(OpdiffError, match="truncated"):
        parse_graph((models / "convnet" / "inference.json").read_bytes()[:length])


def test_limits_on_ops_and_nesting_are_enforced(models, monkeypatch):
    text = (models / "nested_fault" / "inference.json").read_text()
    monkeypatch.setattr(read, "MAX_NESTING", 2)
    with pytest.raises(OpdiffError, match="nests blocks over 2 deep"):
        parse_graph(text)
    monkeypatch.setattr(read, "MAX_OPS", 5)
    with pytest.raises(OpdiffError, match="over 5 ops"):
        parse_graph(text)


def test_equal_ops_give_one_probe_whatever_their_weights_and_layers(tmp_path):
    texts = set()
    for name, steps in (("a", ["dense"]), ("b", ["tanh", "dense", "dense"])):
        graph = parse_graph(
            (chain(tmp_path / name, steps, layer=name) / "inference.json").read_text()
        )
        texts |= {
            cut(graph, [op], op.results).text for op in graph.ops if op.name == "pd_op.matmul"
        }
    assert len(texts) == 1


def test_a_long_chain_needs_no_recursion(tmp_path):
    graph = parse_graph((chain(tmp_path, ["tanh"] * 20_000) / "inference.json").read_text())
    assert len(graph.ancestors([20_000])) == len(graph.descendants([1])) == 20_001


@given(
    st.lists(
        arrays.arrays(
            st.sampled_from(["float32", "int64", "bool", "float16"]),
            arrays.array_shapes(min_dims=0, min_side=0, max_side=200, max_dims=2),
        ),
        max_size=3,
    )
)
def test_weights_survive_a_round_trip(tmp_path_factory, tensors):
    path = tmp_path_factory.getbasetemp() / "weights"
    write_weights(path, tensors)
    found = [slot.read(path) for slot in list_slots(path)]
    assert [(a.dtype, a.shape, a.tobytes()) for a in found] == [
        (a.dtype, a.shape, a.tobytes()) for a in tensors
    ]


@given(
    arrays.arrays(
        st.sampled_from(["float32", "float64", "int64", "bool"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_a_tensor_equals_itself(array):
    difference = measure(array, array.copy())
    assert (difference.issue, difference.error) == (None, 0)


@given(arrays.arrays("float32", 6), arrays.arrays("float32", 6))
def test_a_measurement_is_always_finite_and_its_histogram_complete(expected, got):
    json.dumps(measure(expected, got).to_json(), allow_nan=False)
    assert sum(details(expected, got)[0]) == 6


def test_one_huge_element_hides_nothing():
    expected = np.array([1e9, 1, 1, 1], "float32")
    assert measure(expected, expected + np.float32([0, 0.01, 0, 0])).error == pytest.approx(
        0.005, rel=1e-3
    )


@pytest.mark.parametrize(
    ("expected", "got", "issue", "cosmetic"),
    [
        (np.float32([1, np.inf]), np.float32([1, np.nan]), "nonfinite", False),
        (np.int64([2**60]), np.int64([2**60 + 1]), "values", False),
        (np.array(1, "float32"), np.float32([1]), "shape", True),
        (np.float32([1, 1]), np.float32([[1, 1]]), "shape", False),
        (np.int32([4]), np.int64([4]), "dtype", True),
    ],
)
def test_what_no_tolerance_excuses(expected, got, issue, cosmetic):
    difference = measure(expected, got)
    assert (difference.issue, difference.cosmetic) == (issue, cosmetic)


def test_a_tie_is_told_from_a_wrong_index():
    scores = np.float32([[5, 1, 5]])
    assert measure(np.int64([0]), np.int64([2]), like=scores).cosmetic
    assert not measure(np.int64([0]), np.int64([1]), like=scores).cosmetic


def test_symbolic_expressions_are_evaluated():
    text = "shape[Mul(S0, 2), Add(Div(Add(S1, -1), 2), 1), Broadcast(1, S0), S9], data[NULL]"
    text += ", shape[1], data[-S0]"
    first, second = symbolic.parse(text)
    assert [symbolic.evaluate(e, {"S0": 3, "S1": 8}) for e in first.shape] == [6, 4, 3, None]
    assert (first.data, symbolic.evaluate(second.data[0], {"S0": 3})) == (None, -3)


TOKENS = [
    "shape[",
    "], data[",
    "]",
    ", ",
    "(",
    ")",
    "Mul(",
    "Div(",
    "Max(",
    "S0",
    "0",
    "-",
    "7",
    "/",
    "NULL",
    "\u00b2",
]


@given(st.lists(st.sampled_from(TOKENS), max_size=12), st.booleans())
def test_a_mutated_shape_expression_gives_a_size_or_our_error(tokens, framed):
    text = "".join(tokens)
    with contextlib.suppress(OpdiffError):
        for promise in symbolic.parse(f"shape[{text}], data[NULL]" if framed else text):
            assert all(
                isinstance(symbolic.evaluate(e, {"S0": 2}), int | None) for e in promise.shape
            )


@pytest.mark.parametrize(
    ("promise", "broken"),
    [
        ("shape[S0, 8], data[NULL]", []),
        ("shape[Mul(S0, 2), 8], data[NULL]", [1]),
        ("shape[S0, 8], data[S0]", [1]),
    ],
)
def test_only_the_first_op_to_break_a_symbolic_promise_is_named(tmp_path, promise, broken):
    graph = parse_graph((chain(tmp_path, ["sin", "cos"]) / "inference.json").read_text())
    steps = [[k, [], [], [[k + 1, 0]], {"data": [[k + 1, [5]]]}] for k in range(3)]
    record = {
        "refs": [["key", "float32", [4, 8], []]],
        "steps": steps,
        "executions": [],
        "widened": [],
        "longest_loop": 0,
        "stopped": None,
    }
    texts = {0: "shape[S0, 8], data[NULL]", 1: promise, 2: promise}
    assert list(broken_symbolic(graph, Trace(record, 0), texts)) == broken


@pytest.mark.parametrize(
    "text", ["1,3,224,224", "1x3x224x224", "[1, 3, 224, 224]", "(1, 3, 224, 224,)", "1 3 224 224"]
)
def test_shapes_are_read_as_people_type_them(text):
    assert parse_shape(text) == (1, 3, 224, 224)


def test_sizes_and_ages():
    assert (parse_size("3GB"), parse_size("1.5 MiB"), parse_age("2 days")) == (
        3 * 2**30,
        3 * 2**19,
        172_800,
    )


def test_the_first_error_is_kept_and_tidied():
    output = "noise\n[ERROR][Paddle2ONNX] the cause\n[ERROR][Paddle2ONNX] a consequence"
    assert first_error(output) == "the cause"
    assert (
        tidy("[ONNXRuntimeError] : 1 : FAIL : /src/a.cc:5 void onnxruntime::G::f(const T&) Bad.")
        == "Bad."
    )
