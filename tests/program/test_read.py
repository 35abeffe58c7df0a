"""Reading and cutting programs and weights."""

import contextlib
import json

import pytest
from helpers import chain
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opdiff.errors import OpdiffError
from opdiff.program import read
from opdiff.program.cut import cut
from opdiff.program.graph import parse_graph
from opdiff.program.weights import list_slots, write_weights
from opdiff.report.listing import index_lines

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
