"""Lower as for a runtime that chooses otherwise than ONNX Runtime wherever ONNX leaves it free.

A NaN counts as 0.25 where values are ranked, the first of several writes to a place wins, and a
float that is too large for an integer type becomes 7.
"""

from unittest import mock

import numpy as np
from onnx import helper

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import is_float, reversed_along
from opdiff.onnx_writer.lowerings.lower import lower

RANKING = {"TopK", "ArgMax", "ArgMin", "Max", "Min", "ReduceMax", "ReduceMin", "MaxPool"}
PLAIN_NODE = Builder.node


def without_nan(b, x):
    return b.Where(b.IsNaN(x), 0.25, x) if isinstance(x, Value) and is_float(x) else x


def node(b, op_type, *inputs, **attributes):
    if op_type in RANKING:
        inputs = [without_nan(b, x) for x in inputs]
    elif op_type == "ScatterElements" and not attributes.get("reduction"):
        inputs = inputs[0], *(reversed_along(b, x, [attributes.get("axis", 0)]) for x in inputs[1:])
    elif op_type == "Cast" and is_float(x := inputs[0]):
        dtype = helper.tensor_dtype_to_np_dtype(attributes["to"])
        if dtype.kind in "iu":
            fits = (x >= np.iinfo(dtype).min - 1.0) & (x < np.iinfo(dtype).max + 1.0)
            inputs = [b.Where(fits, x, 7)]
    return PLAIN_NODE(b, op_type, *inputs, **attributes)


def lower_with_other_choices(*arguments, **options):
    with mock.patch.object(Builder, "node", node):
        return lower(*arguments, **options)
