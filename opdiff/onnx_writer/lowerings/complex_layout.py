"""Ops that move or add up complex elements, and so treat the real and imaginary parts alike.

Each is the lowering for real tensors, applied to one part after the other.
"""

import functools
from typing import Any

from opdiff.onnx_writer.lowerings import (
    creation,
    indexing,
    logic,
    reductions,
    scans,
    shapes,
    slicing,
)
from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.complex_numbers import join
from opdiff.onnx_writer.lowerings.idioms import Integers
from opdiff.onnx_writer.lowerings.registry import Complex, Lowering, lowers_complex


def _part(b: Builder, operand: Any, which: int) -> Any:
    if not isinstance(operand, Complex):
        return operand
    return Value(b, b.Gather(operand, which, axis=-1).name, operand.dtype, operand.shape[:-1])


def _by_parts(function: Lowering) -> Lowering:
    """It keeps the function's signature, which says what operands and attributes to pass."""

    @functools.wraps(function)
    def lowering(b: Builder, *operands: Any, **attributes: Any) -> Value | list[Value]:
        real, imag = (
            function(b, *(_part(b, x, which) for x in operands), **attributes) for which in (0, 1)
        )
        if isinstance(real, list):
            return [join(b, *pair) for pair in zip(real, imag, strict=True)]
        return join(b, real, imag)

    return lowering


def _total(b: Builder, x: Value, axis: Integers, *, keepdim: bool) -> Value:
    return b.reduce("Sum", x, reductions.reduced_axes(b, x, axis), keepdim)


_REAL_LOWERINGS: dict[str, Lowering] = {
    "cumsum": scans.cumsum,
    "diagonal": creation.diagonal,
    "expand": shapes.expand,
    "flip": shapes.flip,
    "gather": indexing.gather,
    "gather_nd": indexing.gather_nd,
    "index_select": indexing.index_select,
    "mean": reductions.mean,
    "roll": shapes.roll,
    "set_value_with_tensor": slicing.set_value_with_tensor,
    "split": shapes.split,
    "strided_slice": slicing.strided_slice,
    "sum": _total,
    "tile": shapes.tile,
    "trace": creation.trace,
    "unbind": shapes.unbind,
    "where": logic.choose,
}
for _name, _function in _REAL_LOWERINGS.items():
    lowers_complex(_name)(_by_parts(_function))
