"""Reading and writing by index tensors and masks.

Of several writes to one place, the last wins in Paddle. ONNX does not say which does, so the
earlier ones are dropped first, unless they all write one value. Writes use ScatterElements, since
ONNX Runtime's ScatterND shares repeated indices out among threads even where it adds.
"""

from opdiff.onnx_writer.lowerings.arithmetic import floor_divide
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import (
    flat,
    is_float,
    known_axis,
    part,
    reshaped,
    true_at,
    unsqueezed,
)
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.top_k import last_of_each

# Paddle's name of a reduction: ONNX's, and the opset that brought it.
_REDUCTIONS = {
    "assign": (None, 11),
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
    if reduce == "assign" and b.lacks("ScatterElements"):
        return reshaped(
            b, b.ScatterND(flat(b, x), b.Reshape(offsets, [-1, 1]), updates), b.Shape(x)
        )
    return reshaped(b, _scattered(b, flat(b, x), flat(b, offsets), updates, 0, reduce), b.Shape(x))


def overwritten(b: Builder, x: Value, offsets: Value, value: Value, block_rank: int = 0) -> Value:
    """As ``written``, where offsets may repeat. Their last axes span whole blocks of x."""
    blocks, updates = (
        b.Flatten(b.Unsqueeze(y, [-1]), axis=-1 - block_rank)
        for y in (offsets, b.Expand(value, b.Shape(offsets)))
    )
    last = last_of_each(b, part(b, blocks, 0, 1, axis=1))
    return written(b, x, b.Gather(blocks, last), b.Gather(updates, last))


def _spread(b: Builder, index: Value, updates: Value, axis: int, rank: int) -> Value:
    """One index for each slice along the axis, repeated for each element of that slice."""
    return b.Expand(unsqueezed(b, flat(b, index), range(1, rank - axis)), b.Shape(updates))


@lowers("gather")
def gather(b: Builder, x: Value, index: Value, axis: Value) -> Value:
    """A column of indices counts as a vector."""
    return b.Gather(
        x, flat(b, index) if index.rank > 1 else index, axis=known_axis(b, axis, x.rank)
    )


@lowers("index_select")
def index_select(b: Builder, x: Value, index: Value, *, axis: int) -> Value:
    return b.Gather(x, flat(b, index), axis=axis)


@lowers("take_along_axis")
def take_along_axis(b: Builder, x: Value, at: Value, *, axis: int) -> Value:
    return b.GatherElements(x, at, axis=axis)


@lowers("index_sample")
def index_sample(b: Builder, x: Value, at: Value) -> Value:
    return b.GatherElements(x, at, axis=1)


def _coordinates(b: Builder, index: Value) -> list[Value]:
    if index.shape[-1] < 0:
        raise DeclinedError("The number of coordinates in an index is only known at run time.")
    return [b.Gather(index, k, axis=-1).to("int64") for k in range(index.shape[-1])]


def _offsets(b: Builder, x: Value, coordinates: list[Value], start: Value) -> Value:
    """Into the flattened x, of the whole blocks at these coordinates of its first axes."""
    offsets = start
    for axis in range(x.rank):
        size = b.size(x, axis)
        if axis < len(coordinates):
            at = coordinates[axis]
            offsets = offsets * size + b.Where(at < 0, at + size, at)
        else:
            offsets = b.Unsqueeze(offsets * size, [-1]) + b.arange(size)
    return offsets


def _indexed(b: Builder, x: Value, index: Value) -> Value:
    zeros = b.full(part(b, b.Shape(index), 0, -1), 0, "int64")
    return _offsets(b, x, _coordinates(b, index), zeros)


@lowers("gather_nd")
def gather_nd(b: Builder, x: Value, index: Value) -> Value:
    if index.shape[-1]:
        return b.GatherND(x, index.to("int64"))
    return b.Gather(flat(b, x), _indexed(b, x, index))


@lowers("scatter_nd_add")
def scatter_nd_add(b: Builder, x: Value, index: Value, updates: Value) -> Value:
    return written(b, x, _indexed(b, x, index), updates, "add")


@lowers("multiplex")
def multiplex(b: Builder, candidates: list[Value], index: Value) -> Value:
    stacked = b.Concat(*(b.Unsqueeze(x, [0]) for x in candidates), axis=0)
    choices = b.Reshape(index.to("int64"), [-1, 1])
    rows = b.Unsqueeze(b.arange(b.size(choices, 0)), [1])
    return b.GatherND(stacked, b.Concat(choices, rows, axis=1))


@lowers("masked_select")
def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    chosen = b.NonZero(flat(b, b.Expand(mask, b.Shape(x))))
    return b.Gather(flat(b, b.Expand(x, b.Shape(mask))), flat(b, chosen))


@lowers("scatter")
def scatter(b: Builder, x: Value, index: Value, updates: Value, *, overwrite: bool) -> Value:
    rows = (
        b.Unsqueeze(updates, [0]) if updates.rank < x.rank else part(b, updates, 0, b.Size(index))
    )
    if overwrite:
        places = flat(b, index.to("int64"))
        last = last_of_each(b, b.Where(places < 0, places + b.size(x, 0), places))
        rows = b.Gather(rows, last)
        return _scattered(b, x, _spread(b, b.Gather(places, last), rows, 0, x.rank), rows, 0)
    at = _spread(b, index, rows, 0, x.rank)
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
    offsets = _offsets(b, x, coordinates, b.constant(0, "int64"))
    if accumulate:
        return written(b, x, offsets, value, "add")
    if all(index.dtype == "bool" for index in indices) or all(size == 1 for size in value.shape):
        return written(b, x, offsets, value)
    return overwritten(b, x, offsets, value, x.rank - len(coordinates))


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
    if reduce == "assign" and at.shape[axis] != 1:
        offsets = b.constant(0, "int64")
        for k in range(x.rank):
            size, own = b.size(x, k), unsqueezed(b, b.arange(b.size(at, k)), range(1, x.rank - k))
            if k == axis % x.rank:
                own = at.to("int64") + size * (at < 0).to("int64")
            offsets = offsets * size + own
        return overwritten(b, x, offsets, updates)
    if not include_self and reduce != "assign":
        # For an extreme, any of a place's updates will do as its start.
        neutral = b.full(shape, int(reduce in ("mul", "multiply")), x.dtype)
        x = _scattered(b, x, at, updates if reduce in ("amax", "amin") else neutral, axis)
    y = _scattered(b, x, at, updates, axis, reduce)
    if reduce != "mean":
        return y
    own = b.full(b.Shape(x), int(include_self), "int64")
    counts = b.Max(_scattered(b, own, at, b.full(shape, 1, "int64"), axis, "add"), 1).to(x.dtype)
    return y / counts if is_float(x) else floor_divide(b, y, counts)
