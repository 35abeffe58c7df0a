"""Ops that move or add up complex elements, and so treat the real and imaginary parts alike.

Each is the lowering for real tensors, applied to one part after the other.
"""

import functools
from typing import Any

from opdiff.onnx_writer.lowerings import (
    arithmetic,
    creation,
    indexing,
    logic,
    padding,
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
    if isinstance(operand, list):
        return [_part(b, item, which) for item in operand]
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
    "add_n": arithmetic.add_n,
    "broadcast_tensors": shapes.broadcast_tensors,
    "cumsum": scans.cumsum,
    "diagonal": creation.diagonal,
    "expand": shapes.expand,
    "flip": shapes.flip,
    "gather": indexing.gather,
    "gather_nd": indexing.gather_nd,
    "index_put": indexing.index_put,
    "index_sample": indexing.index_sample,
    "index_select": indexing.index_select,
    "masked_fill": logic.masked_fill,
    "mean": reductions.mean,
    "roll": shapes.roll,
    "set_value_with_tensor": slicing.set_value_with_tensor,
    "split": shapes.split,
    "strided_slice": slicing.strided_slice,
    "sum": _total,
    "tile": shapes.tile,
    "trace": creation.trace,
    "tril": creation.tril,
    "triu": creation.triu,
    "unbind": shapes.unbind,
    "unstack": shapes.unbind,
    "where": logic.choose,
}
for _name, _function in _REAL_LOWERINGS.items():
    lowers_complex(_name)(_by_parts(_function))


@lowers_complex("pad3d")
def pad3d(
    b: Builder, x: Value, paddings: Value, *, mode: str, pad_value: float, data_format: str
) -> Value:
    real, imag = (
        padding.pad3d(b, _part(b, x, k), paddings, mode=mode, pad_value=v, data_format=data_format)
        for k, v in enumerate([pad_value, 0])
    )
    return join(b, real, imag)


@lowers_complex("set_value")
def set_value(
    b: Builder,
    x: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    *,
    attributes: dict[str, Any],
) -> Value:
    kept = {k: attributes[k] for k in ("axes", "decrease_axes", "none_axes", "shape")}
    real, imag = (
        slicing.set_value(b, _part(b, x, k), starts, ends, steps, values=list(part), **kept)
        for k, part in enumerate(zip(*attributes["values"], strict=True))
    )
    return join(b, real, imag)
