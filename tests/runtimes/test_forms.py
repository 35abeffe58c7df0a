"""What the vendors' tables hold against a graph. Each refused graph has an accepted twin."""

import pytest
from small_programs import onnx_text

from opdiff.runtimes.onnx.graphs import describe
from opdiff.targets import RKNN, TENSORRT, forms

TOP = "v, y = TopK(x, k)"
QUANTISE = (
    "s = Constant<value = float {{1}}>() z = Constant<value = {}>() y = QuantizeLinear(x, s, z)"
)
LOOP = """c = Constant<value = int64 {{3}}>() y = Loop({}, ) <body = b (int64 i, bool go) =>
    (bool on, float[] each) {{ on = Identity(go) each = {}(x) }}>"""
RESIZE = 's = Constant<value = float[{}] {{{}}}>() y = Resize<mode = "{}">(x, , s)'
POOL = "{} = MaxPool<kernel_shape = [2, 2], dilations = [{}, 1]>(x)"


def fixed(name, number):
    return f"{name} = Constant<value = int64[1] {{{number}}}>() "


CASES = [
    (TENSORRT, forms.LARGE_K, fixed("k", 3840) + TOP, fixed("k", 3839) + TOP),
    (TENSORRT, forms.LARGE_K, "k = Abs(n) " + TOP, fixed("m", 9) + "k = Min(n, m) " + TOP),
    (
        TENSORRT, forms.UNSORTED_TOP_K,
        fixed("k", 1) + "v, y = TopK<sorted = 0>(x, k)", fixed("k", 1) + TOP,
    ),
    (TENSORRT, forms.ZERO_POINT, QUANTISE.format("int8 {3}"), QUANTISE.format("int8 {0}")),
    (TENSORRT, forms.ZERO_POINT, QUANTISE.format("uint8 {0}"), QUANTISE.format("int8 {0}")),
    (TENSORRT, forms.BYTES, "u = Cast<to = 2>(x) y = Add(u, u)", "y = Cast<to = 2>(x)"),
    (TENSORRT, forms.DYNAMIC_SCAN, LOOP.format("n", "Relu"), LOOP.format("c", "Relu")),
    (TENSORRT, forms.FILTER_IN_LOOP, LOOP.format("c", "NonZero"), LOOP.format("c", "Relu")),
    (
        TENSORRT, forms.COMPUTED_AXES,
        "y = ReduceSum(x, n)", fixed("m", 1) + "a = Neg(m) y = ReduceSum(x, a)",
    ),
    (TENSORRT, forms.DILATED_POOL, POOL.format("y", 2), POOL.format("y", 1)),
    (TENSORRT, forms.FURTHER_RESULTS, POOL.format("v, y", 1), POOL.format("y", 1)),
    (
        TENSORRT, forms.REDUCING_SCATTER,
        'y = ScatterND<reduction = "add">(x, n, x)', "y = ScatterND(x, n, x)",
    ),
    (TENSORRT, "float64", "y = Cast<to = 11>(x)", "y = Cast<to = 10>(x)"),
    (
        RKNN, forms.CUBIC_RESIZE,
        RESIZE.format(4, "1, 1, 2, 2", "cubic"), RESIZE.format(4, "1, 1, 2, 2", "linear"),
    ),
    (
        RKNN, forms.VOLUME_RESIZE,
        RESIZE.format(5, "1, 1, 2, 2, 2", "nearest"), RESIZE.format(4, "1, 1, 2, 2", "nearest"),
    ),
    (RKNN, "Neg", "y = Neg(x)", "y = Relu(x)"),
]  # fmt: skip


@pytest.mark.parametrize(("target", "entry", "refused", "accepted"), CASES)
def test_a_table_names_what_it_refuses(target, entry, refused, accepted):
    def lacking(nodes):
        model = onnx_text(f"g (float[1, 1, 4, 4] x, int64[1] n) => (float[] y) {{ {nodes} }}")
        return target.lacking(describe(model, [], holds_weights=True).uses)

    assert (lacking(refused), lacking(accepted)) == ([entry], [])
