"""Lower as for TensorRT and RKNN, and hold the result against TensorRT's table.

Float64 is left in, since the cases ask for more digits than a lowering without it has.
"""

from dataclasses import replace

from opdiff.onnx_writer.lowerings.builder import DeclinedError
from opdiff.onnx_writer.lowerings.lower import lower
from opdiff.runtimes.onnx.graphs import describe
from opdiff.targets import RKNN, TENSORRT, forms

TABLE = replace(TENSORRT, lacks=TENSORRT.lacks - {"float64", "int16", forms.BYTES})
# Some cases of these ops have no form for TensorRT.
WITHOUT_A_FORM = {
    "cumsum", "fft_c2c", "fft_c2r", "fft_r2c",
    "gather_tree", "squeeze", "unique", "unsqueeze", "viterbi_decode",
}  # fmt: skip
# For TensorRT, a dynamic axis that is squeezed must be 1, and factors meet in another order.
DIFFERENT_FOR_VENDORS = ("squeeze: dynamic", "squeeze: every axis", "cumprod: huge after tiny")


def lower_for_vendors(graph, opset, targets, index):
    model = lower(graph, opset, targets=(*targets, TABLE, RKNN), index=index)
    names = {op.name.removeprefix("pd_op.").rstrip("_") for op in graph.ops}
    if names.isdisjoint(WITHOUT_A_FORM) and (
        found := TABLE.lacking(describe(model, [], True).uses)
    ):
        raise DeclinedError(f"TensorRT lacks {found}.")
    return model
