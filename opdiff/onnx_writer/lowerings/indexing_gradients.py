"""Gradient ops of reading and writing by indices."""

from dataclasses import replace

from opdiff.onnx_writer.lowerings import indexing
from opdiff.onnx_writer.lowerings.arithmetic_gradients import Pair
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.gradient_terms import total
from opdiff.onnx_writer.lowerings.idioms import flat, known_axis, unsqueezed
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.sequences import segment_pool


def _zeros(b: Builder, like: Value) -> Value:
    return replace(total(b, like), declared=like.shape)


@lowers("index_select_grad")
def index_select_grad(b: Builder, x: Value, index: Value, grad: Value, *, axis: int) -> Value:
    return indexing.index_add(b, _zeros(b, x), index, grad, axis=axis)


@lowers("gather_grad")
def gather_grad(b: Builder, x: Value, index: Value, grad: Value, axis: Value) -> Value:
    along = known_axis(b, axis, x.rank)
    grad = grad if index.rank else unsqueezed(b, grad, [along])
    return index_select_grad(b, x, index, grad, axis=along)


@lowers("gather_nd_grad")
def gather_nd_grad(b: Builder, x: Value, index: Value, grad: Value) -> Value:
    return indexing.scatter_nd_add(b, _zeros(b, x), index, grad)


@lowers("take_along_axis_grad")
def take_along_axis_grad(b: Builder, x: Value, at: Value, grad: Value, *, axis: int) -> Value:
    return indexing.put_along_axis(b, _zeros(b, x), at, grad, axis=axis, reduce="add")


@lowers("scatter_grad")
def scatter_grad(b: Builder, index: Value, updates: Value, grad: Value) -> Pair:
    """In Paddle each update gets its row's gradient, also one that a later update overwrites."""
    rows = flat(b, index) if index.rank else index
    cleared = indexing.scatter(b, grad, index, _zeros(b, updates), overwrite=True)
    return cleared, b.Gather(grad, rows)


@lowers("scatter_nd_add_grad")
def scatter_nd_add_grad(b: Builder, index: Value, _updates: Value, grad: Value) -> Pair:
    return grad, indexing.gather_nd(b, grad, index)


@lowers("index_add_grad")
def index_add_grad(b: Builder, index: Value, _value: Value, grad: Value, *, axis: int) -> Pair:
    return grad, b.Gather(grad, index, axis=axis)


@lowers("put_along_axis_grad")
def put_along_axis_grad(
    b: Builder,
    _x: Value,
    at: Value,
    _values: Value,
    _out: Value,
    grad: Value,
    *,
    axis: int,
    reduce: str,
    include_self: bool,
) -> Pair:
    if reduce != "add" or not include_self:
        raise DeclinedError("It does not add its values to the tensor.")
    return grad, b.GatherElements(grad, at, axis=axis)


@lowers("segment_pool_grad")
def segment_pool_grad(
    b: Builder, x: Value, ids: Value, _out: Value, _counts: None, grad: Value, *, pooltype: str
) -> Value:
    if pooltype not in ("SUM", "MEAN"):
        raise DeclinedError("It takes neither sums nor means.")
    found = b.Gather(grad, flat(b, ids))
    if pooltype == "SUM":
        return found
    ones = replace(b.full(b.sizes(b.Size(ids)), 1, x.dtype), declared=(-1,))
    counts = b.Gather(segment_pool(b, ones, ids, pooltype="SUM"), flat(b, ids))
    return found / unsqueezed(b, counts, range(1, x.rank))


@lowers("send_u_recv_grad")
def send_u_recv_grad(
    b: Builder,
    x: Value,
    sources: Value,
    targets: Value,
    _out: Value | None,
    _counts: Value | None,
    grad: Value,
    *,
    reduce_op: str,
) -> Value:
    if reduce_op != "SUM":
        raise DeclinedError("It does not sum its messages.")
    return index_select_grad(b, x, sources, b.Gather(grad, flat(b, targets)), axis=0)
