"""The passes that make a file smaller and faster, on graphs of a few nodes."""

import contextlib
import itertools
import random

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from small_programs import evaluate, op_types

from opdiff.onnx_writer import models
from opdiff.onnx_writer.passes import clean, fold, fuse, subnormals
from opdiff.runtimes.onnx.graphs import all_graphs

NUMBERS = (
    "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3},"
    "int64[1] rest = {-1}, int64[1] end = {2147483647}"
)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def parse(ports, nodes, opset=17, **weights):
    head = f'<ir_version: 8, opset_import: ["": {opset}]>'
    proto = onnx.parser.parse_model(f"{head} g {ports} <{NUMBERS}> {{ {nodes} }}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, k) for k, a in weights.items())
    model = ir.from_proto(proto)
    for number, node in enumerate(model.graph.all_nodes()):
        node.name = f"/op_{number}/{node.op_type}"
    return clean.apply(model)


def optimised(model, *samples):
    """Its results on these inputs stay as they are."""
    before = models.to_proto(model)
    onnx.checker.check_model(after := models.to_proto(fuse.apply(fold.apply(model))))
    for feeds in samples:
        for old, new in zip(evaluate(before, **feeds), evaluate(after, **feeds), strict=True):
            assert (new.shape, new.dtype) == (old.shape, old.dtype)
            np.testing.assert_allclose(new, old, rtol=1e-5, atol=1e-5)
    return after.graph


def everywhere(graph):
    return [op_type for inner in all_graphs(graph) for op_type in op_types(inner)]


def stored(graph):
    return sum(len(tensor.raw_data) for tensor in graph.initializer)


HEADS = """s = Shape(x)  narrow = Cast <to = 6> (s)  wide = Cast <to = 7> (narrow)
    rows = Slice(wide, zero, two)  wanted = Concat <axis = 0> (rows, two, three)
    split = Reshape(x, wanted)  same = Cast <to = 1> (split)  y = Relu(same)"""


@pytest.mark.parametrize(("sizes", "shape"), [("4,5", [4, 5, 2, 3]), ("B,S", [0, 0, 2, 3])])
def test_shape_arithmetic_becomes_a_constant(sizes, shape):
    model = parse(f"(float[{sizes},6] x) => (float[A,C,D,E] y)", HEADS)
    graph = optimised(model, {"x": noise(4, 5, 6)})
    assert [node.name for node in graph.node] == ["/op_5/Reshape", "/op_7/Relu"]
    assert onnx.numpy_helper.to_array(*graph.initializer).tolist() == shape
    assert [dim.dim_value for dim in graph.output[0].type.tensor_type.shape.dim][2:] == [2, 3]


@pytest.mark.parametrize("size", ["3", "N"])
def test_a_squeeze_with_an_empty_list_of_axes_removes_all_of_size_one(size):
    nodes = "narrow = Squeeze(x, none)  y = Relu(narrow)"
    model = parse(f"(float[1,{size},2] x) => (float[A,B] y)", nodes, none=np.int64([]))
    assert op_types(optimised(model, {"x": noise(1, 3, 2)})) == ["Squeeze", "Relu"]


def test_two_dynamic_axes_are_not_taken_to_be_equal():
    nodes = "sum = Add(a, b)  s = Shape(sum)  y = Expand(a, s)"
    model = parse("(float[N] a, float[N] b) => (float[M] y)", nodes)
    assert "Expand" in op_types(optimised(model, {"a": noise(1), "b": noise(3)}))


def test_an_empty_part_of_a_concat_says_nothing_of_its_size():
    nodes = "both = Concat <axis = 1> (cache, x)  s = Shape(both)  t = Shape(cache)"
    nodes += "  y = Slice(s, zero, one)  z = Slice(t, zero, one)"
    model = parse("(float[A,B] cache, float[C,D] x) => (int64[1] y, int64[1] z)", nodes)
    optimised(model, {"cache": noise(0, 0), "x": noise(2, 3)})


def test_a_size_of_zero_in_a_computed_shape_still_copies_the_operand_s():
    nodes = """n = Shape(b)  wanted = Concat <axis = 0> (n, rest)
        made = Reshape(a, wanted)  s = Shape(made)  y = Slice(s, zero, one)"""
    model = parse("(float[N,4] a, float[M] b) => (int64[1] y)", nodes)
    optimised(model, {"a": noise(3, 4), "b": noise(0)}, {"a": noise(3, 4), "b": noise(2)})


def test_the_rank_of_a_selection_is_known():
    nodes = """flags = GreaterOrEqual(x, one)  found = NonZero(flags)  row = Squeeze(found, zero)
        y = Reshape(row, rest)"""
    model = parse("(int64[N] x) => (int64[K] y)", nodes)
    graph = optimised(model, {"x": np.array([1, 0, 2])}, {"x": np.array([0])})
    assert op_types(graph) == ["GreaterOrEqual", "NonZero", "Squeeze"]


def test_a_sum_that_keeps_two_nodes_apart_stays():
    model = parse(
        "(double[N,N] x) => (double[N,N] y)", "t = Transpose(x) s = Sum(t) y = MatMul(s, x)"
    )
    assert op_types(optimised(model)) == ["Transpose", "Sum", "MatMul"]


def test_random_nodes_are_neither_folded_nor_shared():
    nodes = "a = RandomNormal <shape = [2]> ()  b = RandomNormal <shape = [2]> ()  y = Sub(a, b)"
    graph = optimised(parse("() => (float[2] y)", nodes))
    assert op_types(graph) == ["RandomNormal", "RandomNormal", "Sub"]


def test_equal_nodes_are_shared_and_each_output_keeps_its_name():
    model = parse("(float[N] x) => (float[N] y, float[N] z)", "y = Exp(x)  z = Exp(x)")
    graph = optimised(model, {"x": noise(3)})
    assert (op_types(graph), [v.name for v in graph.output]) == (["Exp", "Identity"], ["y", "z"])


def test_a_branch_that_the_sizes_decide_is_taken():
    nodes = """s = Shape(x)  flag = Equal(s, three)  y = If(flag) <
        then_branch = t () => (float[3] n) <float k = {2}> { n = Mul(x, k) },
        else_branch = e () => (float[3] m) { m = Abs(x) }>"""
    model = parse("(float[3] x) => (float[3] y)", nodes)
    assert op_types(optimised(model, {"x": noise(3)})) == ["Mul"]


@pytest.mark.parametrize(("step", "left"), [("Neg(v)", 0), ("Concat <axis = 0> (v, v)", 1)])
def test_a_loop_s_state_is_static_only_if_no_trip_changes_its_shape(step, left):
    nodes = f"""y, sizes = Loop(trips, , x) <body =
        b (int64 i, bool going, float[2] v) => (bool again, float[K] next, int64[1] s)
        {{ again = Identity(going)  next = {step}  s = Shape(v) }}>"""
    model = parse("(float[2] x, int64 trips) => (float[N] y, int64[T,1] sizes)", nodes)
    model.graph[0].attributes["body"].value.inputs[2].shape = None
    graph = optimised(model, {"x": noise(2), "trips": np.array(3)})
    assert everywhere(graph).count("Shape") == left


@pytest.mark.parametrize(
    ("last", "kinds"),
    [("Relu(h)", ["MatMul", "Relu"]), ("MatMul(h, w)", ["Transpose", "MatMul", "MatMul"])],
)
def test_a_transposed_weight_is_stored_only_in_the_place_of_the_weight(last, kinds):
    nodes = f"t = Transpose(w)  h = MatMul(x, t)  y = {last}"
    model = parse("(float[N,200] x) => (float[N,200] y)", nodes, w=noise(200, 200))
    graph = optimised(model)
    assert (op_types(graph), stored(graph)) == (kinds, 200 * 200 * 4)


@pytest.mark.parametrize("everything", [False, True])
def test_a_large_expansion_stays_a_node_unless_a_target_needs_it_stored(everything):
    nodes = "e = Exp(w)  s = Shape(x)  big = Expand(e, s)  y = Add(x, big)"
    model = parse("(float[100,100] x) => (float[100,100] y)", nodes, w=noise(100))
    model.meta[fold.STORE_ALL] = everything
    graph = optimised(model, {"x": noise(100, 100)})
    assert op_types(graph) == (["Add"] if everything else ["Expand", "Add"])
    assert everything or stored(graph) < 500


def test_no_large_weight_is_read_before_the_model_is_saved():
    nodes = "t = Transpose <perm = [1,0,2,3]> (w)  c = Conv(x, t)  y = Mul(c, k)"
    ports = "(float[1,200,1,1] x) => (float[1,200,1,1] y)"
    model = parse(ports, nodes, w=noise(200, 200, 1, 1), k=noise(200, 1, 1))
    weight = model.graph.initializers["w"]
    weight.const_value = ir.LazyTensor(pytest.fail, ir.DataType.FLOAT, weight.const_value.shape)
    assert [n.op_type for n in subnormals.apply(fuse.apply(fold.apply(model))).graph] == ["Conv"]


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(("kind", "shape"), [("Conv", (6, 2)), ("ConvTranspose", (4, 3))])
def test_a_convolution_takes_in_what_follows_it_and_states_its_kernel(kind, shape, opset):
    nodes = f"""c = {kind} <group = 2> (x, w)  r = Reshape(bias, column)  a = Add(c, r)
        n = BatchNormalization(a, gain, bias, gain, variance)  y = Mul(r, n)"""
    weights = {"w": noise(*shape, 3, 2), "bias": noise(6), "gain": -noise(6) / 2}
    weights |= {"variance": noise(6) ** 2 + 1, "column": np.array([1, 6, 1, 1])}
    model = parse("(float[N,4,H,W] x) => (float[N,6,A,B] y)", nodes, opset, **weights)
    (node,) = optimised(model, {"x": noise(2, 4, 5, 4)}).node
    assert node.name == f"/op_0/{kind}"
    assert {a.name: list(a.ints) for a in node.attribute}["kernel_shape"] == [3, 2]


@pytest.mark.parametrize(
    ("nodes", "kinds"),
    [
        ("p = Pad(x, pads)  y = Conv(p, w)", ["Conv"]),
        ('p = Pad <mode = "edge"> (x, pads)  y = Conv(p, w)', ["Pad", "Conv"]),
        ("c = Conv(x, w)  y = Add(c, row)", ["Conv", "Add"]),
        ("c = Conv(x, w)  a = Add(c, column)  y = Sub(a, c)", ["Conv", "Add", "Sub"]),
        ("c = Conv(x, w)  a = Mul(c, column)  y = Conv(a, w)", ["Conv", "Mul", "Conv"]),
    ],
)
def test_only_what_is_equal_and_no_larger_is_fused(nodes, kinds):
    weights = {"w": noise(2, 2, 1), "row": noise(2), "column": noise(2, 1)}
    weights["pads"] = np.array([0, 0, 1, 0, 0, 2])
    model = parse("(float[1,2,2] x) => (float[1,2,W] y)", nodes, **weights)
    assert op_types(optimised(model, {"x": noise(1, 2, 2)})) == kinds


def test_subnormal_weights_become_zero_but_a_single_number_stays():
    weights = {"w": np.float32([1e-39, 2e-38, -1e-42, 0]), "floor": np.float32(1e-40)[...]}
    model = parse("(float[4] x) => (float[4] y)", "m = Mul(x, w)  y = Max(m, floor)", **weights)
    found = [t.numpy().tolist() for t in subnormals.apply(model).graph.initializers.tensors()]
    assert found == [[0, np.float32(2e-38), 0, 0], np.float32(1e-40)]
    assert sum(model.meta[subnormals.FLUSHED].values()) == 2


# Each takes and gives a tensor of rank 3. The step may also read an earlier one, called "other".
STEPS = [
    "Add({x}, {other})",
    "Concat <axis = 1> ({x}, {x})",
    "Transpose <perm = [1,0,2]> ({x})",
    "Transpose <perm = [0,2,1]> ({x})",
    "Slice({x}, zero, end, one)",
    "Slice({x}, one, three, zero)",
    "Slice({x}, zero, {size}, one)",
    "Slice({x}, rest, zero, two, rest)",
    "Reshape({x}, {sizes})",
    "Reshape <allowzero = 1> ({x}, {shape})",
    "Expand({x}, {sizes})",
    "Tile({x}, {sizes})",
]


def random_nodes(rng):
    nodes, values = [], ["a", "b"]

    def add(text):
        nodes.append(f"v{len(nodes)} = {text}")
        return f"v{len(nodes) - 1}"

    def size():
        if rng.random() < 0.35:
            return rng.choice(["zero", "one", "one", "two", "rest"])
        shape = add(f"Shape({rng.choice(values[-2:])})")
        own = add(f"Gather({shape}, {rng.choice(['zero', 'one', 'two'])})")
        arithmetic = rng.choice(["Mul", "Div", "Max", "Sub", *[""] * 8])
        return add(f"{arithmetic}({own}, {rng.choice(['one', 'two'])})") if arithmetic else own

    for step in rng.choices(STEPS, k=3):
        sizes = add(f"Concat <axis = 0> ({size()}, {size()}, {size()})")
        parts = {"x": values[-1], "other": rng.choice(values), "size": size(), "sizes": sizes}
        values.append(add(step.format(**parts, shape=add(f"Shape({rng.choice(values)})"))))
    return f"{'  '.join(nodes)}  y = Identity({values[-1]})  s = Shape(y)"


def runs(model, samples):
    """The results on those of the samples that it runs on, with no node optimised away."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    content, found = models.to_proto(model).SerializeToString(), {}
    with contextlib.suppress(Exception):
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        for sizes, feeds in samples.items():
            with contextlib.suppress(Exception):
                found[sizes] = [(a.shape, a.tolist()) for a in session.run(None, feeds)]
    return found


def test_random_shape_arithmetic_gives_the_same_at_every_size_that_runs():
    ports, compared = "(float[A,B,2] a, float[C,D,2] b) => (float[X,Y,Z] y, int64[3] s)", 0
    every = itertools.product([0, 1, 2], repeat=4)
    samples = {n: {"a": noise(*n[:2], 2), "b": noise(*n[2:], 2)} for n in every}
    for seed in range(100):
        model = parse(ports, nodes := random_nodes(random.Random(seed)))
        before = runs(model, samples)
        assert runs(fold.apply(model), {n: samples[n] for n in before}) == before, nodes
        compared += len(before)
    assert compared > 1000
