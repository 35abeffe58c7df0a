"""An aligned RoiAlign before opset 16, where that op widens every box to at least one cell."""

import numpy as np

from opdiff.onnx_writer.lowerings import rows
from opdiff.onnx_writer.lowerings.builder import Builder, Value

ALIGNED_OPSET = 16


def aligned_roi_align(
    b: Builder, x: Value, corners: Value, image: Value, shape: tuple[int, int], samples: int
) -> Value:
    """``corners`` count cells from the centre of the first. With 0 ``samples`` they adapt."""
    pooled = b.RoiAlign(
        x, corners, image, output_height=shape[0], output_width=shape[1], sampling_ratio=samples
    )
    low, high = rows.halves(b, corners)
    thin = rows.true_at(b, b.Or(*rows.columns(b, high - low < 1, 2)))
    again = _in_pieces(b, x, b.Gather(corners, thin), b.Gather(image, thin), shape, samples)
    return b.ScatterND(pooled, b.Unsqueeze(thin, [1]), again)


def _in_pieces(
    b: Builder, x: Value, corners: Value, image: Value, shape: tuple[int, int], samples: int
) -> Value:
    """Each sample becomes a box of its own or, where their number adapts, each bin does.

    A piece that has one sample along an axis is given no size there. RoiAlign then widens it to one
    cell, and samples the middle of that.
    """
    split = samples or 1
    down, across = shape[0] * split, shape[1] * split
    places = np.stack(np.meshgrid(range(across), range(down)), -1).reshape(-1, 2)
    low, high = rows.halves(b, b.Unsqueeze(corners, [1]))
    size = (high - low) / [across, down]
    start = low + size * places
    first = last = start + size / 2 - 0.5
    if not samples:
        # The rounding of a piece's end must not change its number of samples.
        count, slack = b.Ceil(size), (b.Abs(start) + size) * np.finfo(x.dtype).eps
        end = start + b.Min(b.Max(size, count - 1 + slack), count - slack)
        first, last = b.Where(size > 1, start, first), b.Where(size > 1, end, last)
    pieces = b.Reshape(b.Concat(first, last, axis=-1), [-1, 4])
    images = rows.flat(b, b.Expand(b.Unsqueeze(image, [1]), [1, down * across]))
    values = b.RoiAlign(x, pieces, images, sampling_ratio=min(samples, 1))
    values = b.Reshape(values, b.sizes(-1, shape[0], split, shape[1], split, b.size(x, 1)))
    return b.Transpose(b.reduce("Mean", values, [2, 4]), perm=[0, 3, 1, 2])
