"""Quantisers. Paddle's scale is the largest magnitude, and its kernels ignore the zero point.

These round exactly as Paddle does. passes/int8.py writes the form that runs on integers.
"""

import math

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.rounding import round_away

_FLOAT8_TOPS = (448, 57344)
_NO_SCALE = 1e-30
_WHOLE_TENSOR = -1


def _top(bits: int) -> int:
    return (1 << bits - 1) - 1


def _listed(b: Builder, scale: Value, axis: int) -> Value:
    """One scale as a 0-d tensor, or those of the channels as a 1-d tensor."""
    flat = b.Reshape(scale, [-1])
    return b.Gather(flat, 0) if axis < 0 else flat


def _along(b: Builder, scale: Value, x: Value, axis: int) -> Value:
    """The scale in a shape that broadcasts against x."""
    return (
        _listed(b, scale, axis) if axis < 0 else b.Reshape(scale, [-1] + [1] * (x.rank - axis - 1))
    )


def _levels(b: Builder, x: Value, scale: Value, top: int, round_type: int, axis: int) -> Value:
    scale = _along(b, scale, x, axis)
    factor = b.Reciprocal(b.Where(scale > _NO_SCALE, scale, scale + 1e-6)) * top
    if round_type:
        return round_away(b, b.Min(b.Max(x, -scale), scale) * factor)
    if top in _FLOAT8_TOPS:
        raise DeclinedError("It rounds to float8.")
    return b.Clip(b.Round(x * factor), -top - 1, top)


def _restore(b: Builder, levels: Value, x: Value, scale: Value, top: int, axis: int) -> Value:
    return levels.to(scale.dtype) * _along(b, scale, x, axis) / top


def _abs_max(b: Builder, x: Value, axis: int) -> Value:
    others = [k for k in range(x.rank) if k != axis]
    return b.Reshape(b.reduce("Max", b.Abs(x), others) if others else b.Abs(x), [-1])


def _require_test(is_test: bool) -> None:
    if not is_test:
        raise DeclinedError("It is in training mode, and updates its scale on every run.")


@lowers("quantize_linear")
def quantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value,
    accumulated: Value | None,
    state: Value | None,
    *,
    quant_axis: int,
    qmax: int,
    round_type: int,
    is_test: bool,
    only_observer: bool,
) -> Value:
    if only_observer:
        return x
    _require_test(is_test)
    return _levels(b, x, scale, qmax, round_type, quant_axis)


@lowers("dequantize_linear")
def dequantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value,
    accumulated: Value | None,
    state: Value | None,
    *,
    quant_axis: int,
    qmax: int,
    only_observer: bool,
) -> Value:
    return x if only_observer else _restore(b, x, x, scale, qmax, quant_axis)


@lowers("fake_quantize_abs_max", "fake_channel_wise_quantize_abs_max")
def fake_quantize_abs_max(
    b: Builder,
    x: Value,
    *,
    bit_length: int,
    round_type: int,
    quant_axis: int = _WHOLE_TENSOR,
    is_test: bool = False,
) -> tuple[Value, Value]:
    if is_test:
        raise DeclinedError("It reads its scale from a result that an earlier run left behind.")
    scale = _abs_max(b, x, quant_axis)
    return _levels(b, x, scale, _top(bit_length), round_type, quant_axis), scale


@lowers("fake_quantize_dequantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max")
def fake_quantize_dequantize_abs_max(
    b: Builder, x: Value, *, bit_length: int, round_type: int, quant_axis: int = _WHOLE_TENSOR
) -> tuple[Value, Value]:
    scale, top = _abs_max(b, x, quant_axis), _top(bit_length)
    levels = _levels(b, x, scale, top, round_type, quant_axis)
    return _restore(b, levels, x, scale, top, quant_axis), scale


@lowers("fake_quantize_moving_average_abs_max", "fake_quantize_range_abs_max")
def fake_quantize_moving_average_abs_max(
    b: Builder,
    x: Value,
    scale: Value,
    accumulated: Value | None,
    state: Value | None,
    *,
    bit_length: int,
    round_type: int,
    is_test: bool,
) -> tuple[Value, Value]:
    _require_test(is_test)
    return _levels(b, x, scale, _top(bit_length), round_type, _WHOLE_TENSOR), scale


@lowers("fake_quantize_dequantize_moving_average_abs_max")
def fake_quantize_dequantize_moving_average_abs_max(
    b: Builder,
    x: Value,
    scale: Value,
    accumulated: Value | None,
    state: Value | None,
    *,
    bit_length: int,
    round_type: int,
    is_test: bool,
) -> tuple[Value, Value]:
    _require_test(is_test)
    levels = _levels(b, x, scale, _top(bit_length), round_type, _WHOLE_TENSOR)
    return _restore(b, levels, x, scale, _top(bit_length), _WHOLE_TENSOR), scale


@lowers("moving_average_abs_max_scale")
def moving_average_abs_max_scale(
    b: Builder, x: Value, accumulated: Value | None, state: Value | None
) -> Value:
    """It only observes x."""
    return x


@lowers("fake_dequantize_max_abs")
def fake_dequantize_max_abs(b: Builder, x: Value, scale: Value, *, max_range: float) -> Value:
    return x * _listed(b, scale, _WHOLE_TENSOR) / max_range


@lowers("fake_channel_wise_dequantize_max_abs")
def fake_channel_wise_dequantize_max_abs(
    b: Builder,
    x: Value,
    scales: list[Value],
    *,
    quant_bits: list[int],
    quant_axis: int,
    x_num_col_dims: int,
) -> Value:
    """A second scale is that of the activations which the weights were multiplied with."""
    first, *second = scales
    scaled = x * _along(b, first, x, x_num_col_dims if second else quant_axis)
    if second:
        scaled *= _listed(b, second[0], _WHOLE_TENSOR)
    return scaled / math.prod(map(_top, quant_bits[: len(scales)]))
