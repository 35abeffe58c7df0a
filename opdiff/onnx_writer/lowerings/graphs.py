"""Message passing along the edges of a graph."""

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import END, Integers, flat, integers, part, unsqueezed
from opdiff.onnx_writer.lowerings.indexing import put_along_axis
from opdiff.onnx_writer.lowerings.registry import lowers

_REDUCTIONS = {"SUM": "add", "MEAN": "mean", "MAX": "amax", "MIN": "amin"}


def _message(b: Builder, x: Value, y: Value, ranks: tuple[int, int], message_op: str) -> Value:
    """The axes after the first broadcast."""
    x, y = (
        unsqueezed(b, z, range(1, 1 + max(ranks) - rank))
        for z, rank in zip((x, y), ranks, strict=True)
    )
    return x + y if message_op == "ADD" else x * y


def _received(
    b: Builder,
    x: Value,
    messages: Value,
    rank: int,
    targets: Value,
    out_size: Integers,
    reduce_op: str,
) -> Value:
    """A node without messages gets 0. A size that is not positive stands for that of x."""
    count, shape = integers(b, out_size), b.Shape(messages)
    count = b.Where(count > 0, count, b.size(x, 0))
    zeros = b.full(b.sizes(count, part(b, shape, 1, END)), 0, x.dtype)
    at = b.Expand(unsqueezed(b, flat(b, targets), range(1, rank)), shape)
    nodes = Value(b, zeros.name, x.dtype, (-1,) * rank)
    return put_along_axis(
        b, nodes, at, messages, axis=0, reduce=_REDUCTIONS[reduce_op], include_self=False
    )


@lowers("send_u_recv")
def send_u_recv(
    b: Builder, x: Value, sources: Value, targets: Value, out_size: Integers, *, reduce_op: str
) -> Value:
    return _received(b, x, b.Gather(x, flat(b, sources)), x.rank, targets, out_size, reduce_op)


@lowers("send_ue_recv")
def send_ue_recv(
    b: Builder,
    x: Value,
    edges: Value,
    sources: Value,
    targets: Value,
    out_size: Integers,
    *,
    message_op: str,
    reduce_op: str,
) -> Value:
    messages = _message(b, b.Gather(x, flat(b, sources)), edges, (x.rank, edges.rank), message_op)
    return _received(b, x, messages, max(x.rank, edges.rank), targets, out_size, reduce_op)


@lowers("send_uv")
def send_uv(
    b: Builder, x: Value, y: Value, sources: Value, targets: Value, *, message_op: str
) -> Value:
    ends = b.Gather(x, flat(b, sources)), b.Gather(y, flat(b, targets))
    return _message(b, *ends, (x.rank, y.rank), message_op)
