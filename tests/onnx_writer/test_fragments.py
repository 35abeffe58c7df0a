"""The jobs that make a fragment without paddle2onnx."""

import numpy as np
import pytest
from small_programs import evaluate, one_op, onnx_text, tensor

from opdiff.jobs.failure import FailedError
from opdiff.jobs.repair import Lower, ToFloat16
from opdiff.onnx_writer.fragments import lower_cut, to_float16
from opdiff.targets import CPU, OPENVINO


@pytest.mark.parametrize(("op", "index"), [("add", 1), ("no_such_op", 0)])
def test_past_the_last_lowering_an_op_is_unsupported(workspace, op, index):
    with pytest.raises(FailedError) as caught:
        lower_cut(workspace, Lower(one_op(op, tensor(3), 2), {}, 17, index=index))
    assert caught.value.failure.kind == "unsupported"


def test_a_lowering_that_declines_is_not_the_end_of_the_list(workspace):
    with pytest.raises(FailedError, match="lacks the attribute") as caught:
        lower_cut(workspace, Lower(one_op("gelu", tensor(3)), {}, 17))
    assert caught.value.failure.kind == "export_error"


def test_a_runtimes_quirk_shapes_only_the_files_that_are_for_it(workspace):
    text = one_op("maximum", tensor(3, dtype="int64"), 2)
    jobs = [Lower(text, {}, 17, targets) for targets in [(OPENVINO,), (CPU,), (OPENVINO, CPU)]]
    plain, careful, both = (lower_cut(workspace, job) for job in jobs)
    assert (plain.uses, plain.nodes) == (("Max", "int64"), 1)
    assert (careful.uses, careful.nodes) == (("Greater", "Where", "int64"), 2)
    assert both == careful
    assert len({job.key for job in jobs}) == 3


@pytest.mark.parametrize(
    ("op", "own"),
    {
        "relu": "Relu", "sigmoid": "Sigmoid", "silu": "Sigmoid", "elu": "Elu", "celu": "Celu",
        "selu": "Selu", "softsign": "Softsign", "hardsigmoid": "HardSigmoid", "softmax": "Softmax",
    }.items(),
)  # fmt: skip
def test_the_plain_lowering_comes_first_and_agrees_with_the_careful_one(workspace, op, own):
    text = one_op(op, tensor(25), alpha=0.7, scale=1.2, slope=0.3, offset=0.4, axis=0)
    plain, careful = (lower_cut(workspace, Lower(text, {}, 13, index=k)) for k in range(2))
    assert own in plain.uses
    assert plain.nodes < careful.nodes
    x = np.linspace(-6, 6, 25, dtype="float32")
    results = (evaluate(workspace.store.get_object(e.objects[0]), x0=x) for e in (plain, careful))
    np.testing.assert_allclose(*results, atol=2e-6)


def in_float16(workspace, graph, simulated):
    source = workspace.store.put_object(onnx_text(graph).SerializeToString())
    return workspace.store.get_object(
        to_float16(workspace, ToFloat16(source, False, simulated)).objects[0]
    )


def test_a_simulated_float16_fragment_shows_an_overflow_between_its_nodes(workspace):
    graph = "g (float[1] x) => (float[1] y) { square = Mul(x, x)  y = Sqrt(square) }"
    (real,) = evaluate(in_float16(workspace, graph, False), x=np.float16([3]))
    assert (real.dtype, real.item()) == ("float16", 3)
    assert evaluate(in_float16(workspace, graph, True), x=np.float32([300]))[0] == np.inf
