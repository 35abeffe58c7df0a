"""Reading and writing by index tensors and masks.

Writes use ScatterElements, which ONNX Runtime applies in order, so that the last of repeated
indices wins as in Paddle. Its ScatterND shares them out among threads.
"""

from opdiff.runtimes.lowerings.arithmetic import floor_divide
from opdiff.runtimes.lowerings.builder import Builder, DeclinedError, Value
from opdiff.runtimes.lowerings.idioms import flat, is_float, part, reshaped, true_at, unsqueezed
from opdiff.runtimes.lowerings.registry import lowers

# Paddle's name of a reduction: ONNX's, and the opset that brought it.
_REDUCTIONS = {
    "assign": (None, 13),
    "add": ("add", 16),
    "mean": ("add", 16),
    "mul": ("mul", 16),
    "multiply": ("mul", 16),
    "amax": ("max", 18),
    "amin": ("min", 18),
}


def _scattered(
    b: Builder, x: Value, at: Value, updates: Value, axis: int, reduce: str = "assign"
) -> Value:
    reduction, opset = _REDUCTIONS[reduce]
    b.require(opset)
    return b.ScatterElements(x, at, updates, axis=axis, reduction=reduction)


def written(b: Builder, x: Value, offsets: Value, value: Value, reduce: str = "assign") -> Value:
    """With the value broadcast to these offsets into the flattened x."""
    updates = flat(b, b.Expand(value, b.Shape(offsets)))
    return reshaped(b, _scattered(b, flat(b, x), flat(b, offsets), updates, 0, reduce), b.Shape(x))


def _spread(b: Builder, index: Value, updates: Value, axis: int, rank: int) -> Value:
    """One index for each slice along the axis, repeated for each element of that slice."""
    return b.Expand(unsqueezed(b, flat(b, index), range(1, rank - axis)), b.Shape(updates))


@lowers("masked_select")
def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    chosen = b.NonZero(flat(b, b.Expand(mask, b.Shape(x))))
    return b.Gather(flat(b, b.Expand(x, b.Shape(mask))), flat(b, chosen))


@lowers("scatter")
def scatter(b: Builder, x: Value, index: Value, updates: Value, *, overwrite: bool) -> Value:
    rows = (
        b.Unsqueeze(updates, [0]) if updates.rank < x.rank else part(b, updates, 0, b.Size(index))
    )
    at = _spread(b, index, rows, 0, x.rank)
    if overwrite:
        return _scattered(b, x, at, rows, 0)
    cleared = _scattered(b, x, at, b.full(b.Shape(rows), 0, x.dtype), 0)
    return _scattered(b, cleared, at, rows, 0, "add")


@lowers("index_add")
def index_add(b: Builder, x: Value, index: Value, value: Value, *, axis: int) -> Value:
    return _scattered(b, x, _spread(b, index, value, axis % x.rank, x.rank), value, axis, "add")


@lowers("index_put")
def index_put(
    b: Builder, x: Value, indices: list[Value], value: Value, *, accumulate: bool
) -> Value:
    if any(index.dtype == "bool" and not index.rank for index in indices):
        raise DeclinedError("It has a 0-d mask.")
    coordinates: list[Value] = []
    for index in indices:
        coordinates += true_at(b, index) if index.dtype == "bool" else [index.to("int64")]
    offsets = b.constant(0, "int64")
    for axis in range(x.rank):
        size = b.size(x, axis)
        if axis < len(coordinates):
            at = coordinates[axis]
            offsets = offsets * size + b.Where(at < 0, at + size, at)
        else:
            offsets = b.Unsqueeze(offsets * size, [-1]) + b.arange(size)
    return written(b, x, offsets, value, "add" if accumulate else "assign")


@lowers("put_along_axis")
def put_along_axis(
    b: Builder,
    x: Value,
    at: Value,
    values: Value,
    *,
    axis: int,
    reduce: str,
    include_self: bool = True,
) -> Value:
    shape = b.Shape(at)
    updates = b.Slice(values, [0] * x.rank, shape)
    if not include_self and reduce != "assign":
        neutral = b.full(shape, int(reduce in ("mul", "multiply")), x.dtype)
        x = _scattered(b, x, at, updates if reduce in ("amax", "amin") else neutral, axis)
    y = _scattered(b, x, at, updates, axis, reduce)
    if reduce != "mean":
        return y
    own = b.full(b.Shape(x), int(include_self), "int64")
    counts = b.Max(_scattered(b, own, at, b.full(shape, 1, "int64"), axis, "add"), 1).to(x.dtype)
    return y / counts if is_float(x) else floor_divide(b, y, counts)
