"""Ops that Paddle's executor gets wrong, run in eager mode instead."""

from collections.abc import Sequence

import numpy as np
import paddle

from opdiff.program.model import Op
from opdiff.program.weights import Array


def run_eagerly(op: Op, operands: Sequence[Array]) -> Array:
    """The first result of a ``dequantize_linear``, from its levels, scale and zero point."""
    attributes = [item for pair in op.attributes.items() for item in pair]
    with paddle.base.dygraph.guard(paddle.CPUPlace()):
        tensors = map(paddle.to_tensor, operands[:3])
        return np.array(paddle._legacy_C_ops.dequantize_linear(*tensors, *attributes).numpy())
