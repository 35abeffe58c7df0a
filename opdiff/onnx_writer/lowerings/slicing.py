"""Reading and writing slices."""

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import END, Integers, any_along, integers, part, where
from opdiff.onnx_writer.lowerings.indexing import written
from opdiff.onnx_writer.lowerings.registry import lowers


def _ends(b: Builder, starts: Value, ends: Value, axes: list[int], dropped: list[int]) -> Value:
    """An index of -1 that is computed at run time comes as the slice from -1 to 0."""
    if not dropped or (ends.constant is not None and ends.constant.all()):
        return ends
    last = b.Equal(starts, -1) & b.Equal(ends, 0) & [axis in dropped for axis in axes]
    return b.Where(last, END, ends)


def _strided(
    b: Builder, x: Value, starts: Value, ends: Value, steps: Value, axes: list[int]
) -> Value:
    if steps.constant is None or (steps.constant < 0).any():
        # Going backwards from before the first element, or to beyond the last, gives nothing.
        # Slice would start at the first, and ONNX Runtime takes the largest end for the smallest.
        sizes = b.Gather(b.Shape(x), axes)
        nothing = (steps < 0) & ((starts < -sizes) | (ends >= sizes))
        starts, ends = b.Where(nothing, 0, starts), b.Where(nothing, 0, ends)
    return b.Slice(x, starts, ends, axes, steps)


@lowers("slice")
def plain_slice(
    b: Builder,
    x: Value,
    starts: Integers,
    ends: Integers,
    *,
    axes: list[int],
    decrease_axis: list[int],
) -> Value:
    if not axes:
        return x
    first = integers(b, starts)
    y = b.Slice(x, first, _ends(b, first, integers(b, ends), axes, decrease_axis), axes)
    return b.Squeeze(y, decrease_axis) if decrease_axis else y


@lowers("strided_slice")
def strided_slice(
    b: Builder, x: Value, starts: Integers, ends: Integers, steps: Integers, *, axes: list[int]
) -> Value:
    return _strided(b, x, integers(b, starts), integers(b, ends), integers(b, steps), axes)


@lowers("crop")
def crop(b: Builder, x: Value, shape: Integers, offsets: Integers) -> Value:
    sizes, starts = integers(b, shape), integers(b, offsets)
    return b.Slice(x, starts, b.Where(sizes < 0, END, starts + sizes))


def _is_empty(sizes: list[int], bounds: list[Value]) -> bool:
    """Whether a slice of axes of these declared sizes is known to hold nothing."""
    if any(bound.constant is None for bound in bounds):
        return False
    slices = map(slice, *(bound.known("slice") for bound in bounds))
    return any(
        size >= 0 and not range(size)[each] for size, each in zip(sizes, slices, strict=True)
    )


@lowers("set_value_with_tensor")
def set_value_with_tensor(
    b: Builder,
    x: Value,
    value: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> Value:
    first, last, step = (integers(b, bound) for bound in (starts, ends, steps))
    bounds = [first, _ends(b, first, last, axes, decrease_axes), step]
    sliced = [axis % x.rank for axis in axes]
    if _is_empty([x.shape[axis] for axis in sliced], bounds):
        return x  # OpenVINO crashes on a scatter that it knows to be empty.
    offsets = b.constant(0, "int64")
    for axis, declared in enumerate(x.shape):
        size = declared if declared >= 0 and b.lacks("Range") else b.size(x, axis)
        positions = b.arange(size)
        if axis in sliced:
            k = sliced.index(axis)
            start, end, stride = (part(b, bound, k, k + 1) for bound in bounds)
            positions = _strided(b, positions, start, end, stride, [0])
        for _ in range(none_axes.count(axis)):
            offsets = b.Unsqueeze(offsets, [-1])
        offsets = b.Unsqueeze(offsets * size, [-1]) + positions
        if axis in decrease_axes:
            offsets = b.Squeeze(offsets, [-1])
    for _ in (axis for axis in none_axes if axis >= x.rank):
        offsets = b.Unsqueeze(offsets, [-1])
    y = written(b, x, offsets, value.to(x.dtype))
    if bounds[1] is last:
        return y
    # Paddle reads at an index of -1 that is computed at run time, but writes nothing there.
    return where(b, any_along(b, ~b.Equal(bounds[1], last), []), x, y)


@lowers("set_value")
def set_value(
    b: Builder,
    x: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
    shape: list[int],
    values: list[float],
) -> Value:
    value = b.Reshape(b.constant(values, x.dtype), shape if len(values) > 1 else [])
    return set_value_with_tensor(
        b,
        x,
        value,
        starts,
        ends,
        steps,
        axes=axes,
        decrease_axes=decrease_axes,
        none_axes=none_axes,
    )
