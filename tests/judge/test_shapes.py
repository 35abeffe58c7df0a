"""Symbolic shapes, and which op first breaks one."""

import contextlib

import pytest
from helpers import chain
from hypothesis import given
from hypothesis import strategies as st

from opdiff.errors import OpdiffError
from opdiff.judge.shapes import broken_symbolic
from opdiff.program import symbolic
from opdiff.program.graph import parse_graph
from opdiff.program.trace import StepNotes, Trace, TraceRecord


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
    steps = [(k, (), [], [(k + 1, 0)], StepNotes(data=((k + 1, [5]),))) for k in range(3)]
    record = TraceRecord([("key", "float32", (4, 8), [])], steps, [], [], 0, None)
    texts = {0: "shape[S0, 8], data[NULL]", 1: promise, 2: promise}
    assert list(broken_symbolic(graph, Trace(record, 0), texts)) == broken
