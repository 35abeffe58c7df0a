"""Framing and Fourier transforms."""

import numpy as np

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import matrix_product, part, reshaped
from opdiff.onnx_writer.lowerings.registry import Complex, lowers, lowers_complex
from opdiff.onnx_writer.lowerings.spatial import Size, along, padded, quotient
from opdiff.program.weights import Array

# Up to this length a transform is a matrix product, which is quick and needs no late opset.
_LONGEST_PRODUCT = 1024
_LONGEST_PRODUCT_WITHOUT_DFT = 4096
# From this opset on, DFT takes its axis as an input.
_AXIS_AS_INPUT = 20


@lowers("frame")
@lowers_complex("frame")
def frame(b: Builder, x: Value, *, frame_length: int, hop_length: int, axis: int) -> Value:
    """Axis 0 becomes (frames, frame_length), and axis -1 becomes (frame_length, frames)."""
    at = 0 if axis == 0 else x.rank - 1 - isinstance(x, Complex)
    starts = b.Range(0, b.size(x, at) - (frame_length - 1), hop_length)
    offsets = b.arange(frame_length)
    rows, columns = (starts, offsets) if axis == 0 else (offsets, starts)
    return b.Gather(x, b.Unsqueeze(rows, [1]) + columns, axis=at)


@lowers("overlap_add")
@lowers_complex("overlap_add")
def overlap_add(b: Builder, x: Value, *, hop_length: int, axis: int) -> Value:
    """Each position gathers from the frames over it. A zero stands in for those that miss."""
    at = 0 if axis == 0 else x.rank - 2 - isinstance(x, Complex)
    sizes = [b.size(x, k) for k in range(x.rank)]
    count, length = sizes[at : at + 2] if axis == 0 else (sizes[at + 1], sizes[at])
    positions = b.arange((count - 1) * hop_length + length)
    back = b.Unsqueeze(b.arange((length + (hop_length - 1)) / hop_length), [1])
    frames = positions / hop_length - back
    offsets = positions - frames * hop_length
    index = frames * length + offsets if axis == 0 else offsets * count + frames
    hit = (frames >= 0) & (frames < count) & (offsets < length)
    joined = reshaped(b, x, b.sizes(*sizes[:at], count * length, *sizes[at + 2 :]))
    joined = padded(b, joined, [(0, int(k == at)) for k in range(x.rank - 1)])
    return b.reduce("Sum", b.Gather(joined, b.Where(hit, index, -1), axis=at), [at])


def _length(b: Builder, x: Value, axis: int) -> Size:
    """Paddle declares the half spectrum of a dynamic axis to have one element."""
    least_trusted = 2 if isinstance(x, Complex) else 0
    return x.shape[axis] if x.shape[axis] >= least_trusted else b.size(x, axis)


def _circle(length: int, forward: bool) -> tuple[Array, Array]:
    """Rounding makes the zeros exact, on which the angle of a real coefficient depends."""
    angles = np.arange(length) * ((-2 if forward else 2) * np.pi / length)
    return np.cos(angles).round(14), np.sin(angles).round(14)


def _product(b: Builder, x: Value, length: int, forward: bool) -> Value:
    """Transform the last axis but one. The matrix is gathered from one turn of the circle."""
    cos, sin = _circle(length, forward)
    turns = b.Mod(b.Unsqueeze(b.arange(length), [1]) * b.arange(length), length)
    table = b.constant(np.array([[cos, sin], [-sin, cos]]), x.dtype)
    matrix = b.Transpose(b.Gather(table, turns, axis=2), perm=[2, 0, 3, 1])
    rows = b.Reshape(x, [-1, length * 2])
    made = matrix_product(b, rows, b.Reshape(matrix, [length * 2, length * 2]))
    return reshaped(b, made, b.Shape(x))


def _real_product(b: Builder, x: Value, length: int, kept: int, forward: bool) -> Value:
    """Each element is first added to its mirror image for the cosines, and taken from it for the
    sines. That halves the work. And a symmetric frame, as the first of a centred STFT is, gets
    imaginary parts of exactly zero.
    """
    half = np.arange(length // 2 + 1)
    mirrored = -half % length
    turns = b.Mod(b.Unsqueeze(b.arange(kept), [1]) * b.arange(len(half)), length)
    cos, sin = (b.Gather(b.constant(each, x.dtype), turns) for each in _circle(length, forward))
    cos = cos * np.where(half == mirrored, 0.5, 1)
    # With the frames as columns, whole rows are gathered and joined, which is much faster.
    columns = b.Transpose(b.Reshape(x, [-1, length]), perm=[1, 0])
    near, far = part(b, columns, 0, len(half)), b.Gather(columns, mirrored)
    made = b.Concat(matrix_product(b, cos, near + far), matrix_product(b, sin, near - far), axis=1)
    made = b.Transpose(reshaped(b, made, b.sizes(kept * 2, b.size(columns, 1))), perm=[1, 0])
    return reshaped(b, made, b.sizes(b.Slice(b.Shape(x), [0], [-2]), kept, 2))


def _dft(b: Builder, x: Value, length: Size, kept: Size, parts: int, forward: bool) -> Value:
    """In float32, ONNX Runtime's DFT is 2% off at a length of 16000, so this one is in float64."""
    rows = b.Reshape(x.to("float64"), b.sizes(-1, length, parts))
    made = b.DFT(rows, None, 1) if b.opset >= _AXIS_AS_INPUT else b.DFT(rows, axis=1)
    bins = b.arange(kept)
    made = b.Gather(made, bins if forward else b.Mod(-bins, length), axis=1).to(x.dtype)
    if parts == 1:
        always_real = b.Unsqueeze(b.Equal(b.Mod(bins * 2, length), 0), [1])
        made = b.Where(always_real & [False, True], 0, made)
    return reshaped(b, made, b.sizes(b.Slice(b.Shape(x), [0], [-2]), kept, 2))


def _transform(
    b: Builder,
    x: Value,
    rank: int,
    axis: int,
    length: Size,
    normalization: str,
    forward: bool,
    parts: int = 2,
    onesided: bool = False,
) -> Value:
    """Transform one of so many axes, after which x has an axis of one part or of two."""
    order = list(range(rank + 1))
    order[axis], order[rank - 1] = order[rank - 1], order[axis]
    x = b.Transpose(x, perm=order)
    kept = quotient(length, 2) + 1 if onesided else length
    longest = _LONGEST_PRODUCT_WITHOUT_DFT if b.lacks("DFT") else _LONGEST_PRODUCT
    if isinstance(length, int) and isinstance(kept, int) and length <= longest:
        if parts == 1:
            x = _real_product(b, x, length, kept, forward)
        else:
            x = _product(b, x, length, forward)
    else:
        x = _dft(b, x, length, kept, parts, forward)
    if normalization == "ortho":
        x = x / b.Sqrt(b.sizes(length).to(x.dtype))
    elif (normalization == "forward") == forward:
        x = x / b.sizes(length).to(x.dtype)
    return b.Transpose(x, perm=order)


@lowers_complex("fft_c2c")
def fft_c2c(b: Builder, x: Value, *, axes: list[int], normalization: str, forward: bool) -> Value:
    y = x
    for axis in axes:
        y = _transform(b, y, x.rank - 1, axis, _length(b, x, axis), normalization, forward)
    return y


@lowers_complex("fft_r2c")
def fft_r2c(
    b: Builder, x: Value, *, axes: list[int], normalization: str, forward: bool, onesided: bool
) -> Value:
    *others, last = axes
    y, length = b.Unsqueeze(x, [-1]), _length(b, x, last)
    y = _transform(b, y, x.rank, last, length, normalization, forward, 1, onesided)
    for axis in others:
        y = _transform(b, y, x.rank, axis, _length(b, x, axis), normalization, forward)
    return y


@lowers_complex("fft_c2r")
def fft_c2r(
    b: Builder, x: Value, *, axes: list[int], normalization: str, forward: bool, last_dim_size: int
) -> Value:
    """The last axis holds half of a spectrum, whose other half mirrors it as its conjugate."""
    *others, last = axes
    length = last_dim_size or 2 * (_length(b, x, last) - 1)
    half = fft_c2c(b, x, axes=others, normalization=normalization, forward=forward)
    bins = b.arange(length)
    mirrored = along(b, bins * 2 > length, last, x.rank) & [False, True]
    signs = b.Where(mirrored, b.constant(-1, x.dtype), 1)
    whole = b.Gather(half, b.Min(bins, length - bins), axis=last) * signs
    return b.Gather(
        _transform(b, whole, x.rank - 1, last, length, normalization, forward), 0, axis=-1
    )


@lowers_complex("stft")
def stft(
    b: Builder,
    x: Value,
    window: Value,
    *,
    n_fft: int,
    hop_length: int,
    normalized: bool,
    onesided: bool,
) -> Value:
    frames = frame(b, x, frame_length=n_fft, hop_length=hop_length, axis=-1)
    frames = b.Unsqueeze(frames * along(b, window, 1, 3), [-1])
    normalization = "ortho" if normalized else "backward"
    return _transform(b, frames, 3, 1, n_fft, normalization, True, 1, onesided)
