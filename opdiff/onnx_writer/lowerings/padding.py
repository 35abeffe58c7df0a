"""Padding."""

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.spatial import (
    Margins,
    elements,
    is_channels_last,
    numbers,
    padded,
)

_MODES = {"reflect": "reflect", "replicate": "edge"}


@lowers("pad")
def pad(b: Builder, x: Value, value: Value, *, paddings: list[int]) -> Value:
    pairs = list(zip(paddings[::2], paddings[1::2], strict=True))
    return padded(b, x, pairs, b.Reshape(value.to(x.dtype), []))


def _extend(b: Builder, x: Value, axis: int, pair: Margins, mode: str) -> Value:
    """Paddle pads from the whole axis before a negative padding crops it; ONNX crops first."""
    size = b.size(x, axis)
    index = b.Range(-pair[0], size + pair[1], 1)
    if mode == "reflect":
        index = b.Min(b.Abs(index), 2 * (size - 1) - b.Abs(index))
    elif mode == "replicate":
        index = b.Clip(index, 0, size - 1)
    else:
        index = b.Mod(index, size)
    return b.Gather(x, index, axis=axis)


@lowers("pad3d")
def pad3d(
    b: Builder, x: Value, paddings: Value, *, mode: str, pad_value: float, data_format: str
) -> Value:
    sizes = elements(b, paddings, 6)
    first = 1 if is_channels_last(data_format) else 2
    pairs: list[Margins] = [(0, 0)] * x.rank
    pairs[first : first + 3] = [(sizes[k], sizes[k + 1]) for k in (4, 2, 0)]
    if mode == "constant":
        return padded(b, x, pairs, pad_value)
    if mode in _MODES and (known := numbers(sizes)) and min(known) >= 0:
        return padded(b, x, pairs, mode=_MODES[mode])
    for axis in reversed(range(first, first + 3)):
        if pairs[axis] != (0, 0):
            x = _extend(b, x, axis, pairs[axis], mode)
    return x
