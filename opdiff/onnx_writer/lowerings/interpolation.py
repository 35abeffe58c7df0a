"""Resizing images and volumes.

ONNX's Resize divides by the scale where Paddle multiplies by its float32 inverse, which moves
weights and picks other neighbours. So it is only the first try for a bilinear resize, and serves
the others where both are exact. Elsewhere each axis is gathered at the positions that Paddle
computes.
"""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import any_along
from opdiff.onnx_writer.lowerings.registry import Lowering, lowers
from opdiff.onnx_writer.lowerings.spatial import along, channels_first, is_channels_last


def _nearest(b: Builder, x: Value, axis: int, rank: int, index: Value) -> Value:
    """Along the last axis, ONNX Runtime gathers five times as slowly as with that axis first."""
    if axis < rank - 1:
        return b.Gather(x, index, axis=axis)
    moved = b.Gather(b.Transpose(x, perm=[axis, *range(axis)]), index)
    return b.Transpose(moved, perm=[*range(1, rank), 0])


def _cubic(b: Builder, distance: Value, a: float) -> Value:
    """Keys' kernel at distances from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return b.Where(distance < 1, near, (((distance - 5) * distance + 8) * distance - 4) * a)


def _blend(b: Builder, x: Value, axis: int, rank: int, positions: Value, cubic: bool) -> Value:
    """Weigh the two or four elements around each position, repeating those at the edges."""
    positions = positions if cubic else b.Max(positions, 0)
    floor = b.Floor(positions)
    fraction, last = (positions - floor).to(x.dtype), b.size(x, axis) - 1
    terms = []
    for offset in (-1, 0, 1, 2) if cubic else (0, 1):
        distance = b.Abs(fraction - offset)
        weights = _cubic(b, distance, -0.75) if cubic else 1 - distance
        index = b.Clip(floor.to("int64") + offset, 0, last)
        terms.append(b.Gather(x, index, axis=axis) * along(b, weights, axis, rank))
    return functools.reduce(operator.add, terms)


def _filter(
    b: Builder, x: Value, axis: int, rank: int, steps: Value, ratio: Value, cubic: bool
) -> Value:
    """Antialiasing: the kernel widens by the ratio, and is normalised over what is inside."""
    ratio, size = ratio.to(x.dtype), b.size(x, axis)
    stretch = b.Max(ratio, 1)
    support = stretch * (2 if cubic else 1)
    centres = b.Unsqueeze(ratio * (steps.to(x.dtype) + 0.5), [1])
    starts = b.Max(b.Floor(centres - support + 0.5).to("int64"), 0)
    stops = b.Min(b.Floor(centres + support + 0.5).to("int64"), size)
    index = starts + b.arange(b.Ceil(support).to("int64") * 2 + 1)
    distance = b.Abs((index.to(x.dtype) - centres + 0.5) / stretch)
    weights = _cubic(b, b.Min(distance, 2), -0.5) if cubic else b.Max(1 - distance, 0)
    weights = b.Where(index < stops, weights, 0)
    total = b.reduce("Sum", weights, [1], keepdims=True)
    weights = weights / b.Where(b.Abs(total) > 0, total, 1)
    taps = b.Gather(x, b.Min(index, stops - 1), axis=axis)
    return b.reduce("Sum", taps * along(b, weights, axis + 1, rank + 1), [axis + 1])


def _doublings(factors: Sequence[float]) -> bool:
    return bool(factors) and all(factor >= 1 and math.frexp(factor)[0] == 0.5 for factor in factors)


def _ratios(
    b: Builder, old: Value, new: Value, scales: Value | None, align_corners: bool, flatten: bool
) -> Value:
    """How far the source moves along each axis for one step in the result."""
    if align_corners:
        ratios = (old - 1).to("float32") / (new - 1).to("float32")
    else:
        ratios = (1 / scales).to("float32") if scales else old.to("float32") / new.to("float32")
    if align_corners or flatten:
        ratios = b.Where(new > 1, ratios, 0)
    elif not scales:
        return ratios
    # Whatever the scale, Paddle copies an operand of which no size changes.
    return b.Where(any_along(b, ~b.Equal(new, old), [0]), ratios, 1)


def _interpolation(antialias: bool) -> Lowering:
    def interpolate(
        b: Builder,
        x: Value,
        out_size: Value | None,
        size_list: list[Value] | None,
        scale_operand: Value | None,
        *,
        data_format: str,
        out_d: int,
        out_h: int,
        out_w: int,
        scale: list[float],
        interp_method: str,
        align_corners: bool,
        align_mode: int,
    ) -> Value:
        count, nearest, cubic = x.rank - 2, interp_method == "nearest", interp_method == "bicubic"
        if not nearest and not x.dtype.startswith("float"):
            raise DeclinedError(
                "It blends integers, which one rounding can change by a whole unit."
            )
        factors = scale[:count] if len(scale) >= count else []
        centred = not (align_corners or nearest) and (cubic or align_mode == 0)
        plain = not (out_size or size_list or scale_operand or antialias or cubic or align_corners)
        if plain and _doublings(factors) and x.dtype == "float32":
            x, restore = channels_first(b, x, data_format)
            return restore(_resize(b, x, factors, nearest, centred))

        first = 1 if is_channels_last(data_format) else 2
        old, scales = b.Slice(b.Shape(x), [first], [first + count]), None
        if scale_operand and not size_list:
            scales = b.Expand(scale_operand, [count]).to("float64")
        elif factors and not size_list:
            scales = b.constant(np.array(factors, np.float64))
        if size_list or out_size:
            new = b.sizes(*(size_list or [out_size]))  # type: ignore[list-item]
        elif scales:
            new = (old.to("float64") * scales).to("int64")
        else:
            new = b.sizes(*[out_d, out_h, out_w][-count:])
        # In an image, and there alone, an axis of one element reads the operand's first.
        flatten = count == 2 and not (antialias or nearest)
        ratios = _ratios(b, old, new, scales, align_corners, flatten)
        rank = x.rank
        for k in reversed(range(count)):
            steps, ratio = b.arange(b.Gather(new, k), "float32"), b.Gather(ratios, k)
            if antialias:
                x = _filter(b, x, first + k, rank, steps, ratio, cubic)
            elif nearest:
                positions = ratio * steps
                index = (positions.to("float64") + 0.5 if align_corners else positions).to("int64")
                x = _nearest(b, x, first + k, rank, b.Min(index, b.Gather(old - 1, k)))
            else:
                # Paddle rounds a cubic's position once, and a linear one's at each step.
                exact = "float64" if cubic else "float32"
                ratio, steps = ratio.to(exact), steps.to(exact)
                positions = ratio * (steps + 0.5) - 0.5 if centred else ratio * steps
                positions = positions.to("float32")
                x = _blend(b, x, first + k, rank, positions, cubic)
        return x

    return interpolate


def _resize(b: Builder, x: Value, factors: Sequence[float], nearest: bool, centred: bool) -> Value:
    return b.Resize(
        x,
        None,
        [1, 1, *factors],
        mode="nearest" if nearest else "linear",
        nearest_mode="floor",
        coordinate_transformation_mode="half_pixel" if centred else "asymmetric",
    )


@lowers("bilinear_interp")
def bilinear_by_resize(
    b: Builder,
    x: Value,
    out_size: Value | None,
    size_list: list[Value] | None,
    scale_operand: Value | None,
    *,
    data_format: str,
    out_h: int,
    out_w: int,
    scale: list[float],
    align_corners: bool,
    align_mode: int,
) -> Value:
    """Much faster than gathering. In this mode, as in Paddle, a result of one row reads row 0."""
    if align_corners or align_mode or scale_operand or x.dtype != "float32":
        raise DeclinedError("Resize serves only float32 with centred pixels.")
    x, restore = channels_first(b, x, data_format)
    mode = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
    if scale and not (size_list or out_size):
        return restore(b.Resize(x, None, [1.0, 1.0, *scale], **mode))
    new = b.sizes(*size_list) if size_list else out_size or b.sizes(out_h, out_w)
    return restore(b.Resize(x, None, None, b.sizes(b.Slice(b.Shape(x), [0], [2]), new), **mode))


_METHODS = "nearest", "linear", "bilinear", "bicubic", "trilinear"
lowers(*(f"{method}_interp" for method in _METHODS))(_interpolation(antialias=False))
lowers("interp_antialias")(_interpolation(antialias=True))
