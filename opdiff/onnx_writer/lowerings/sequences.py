"""Masks, decoders and pools over sequences."""

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import reshaped
from opdiff.onnx_writer.lowerings.registry import lowers
from opdiff.onnx_writer.lowerings.spatial import along


def _reversed(b: Builder, x: Value) -> Value:
    return b.Slice(x, [-1], [-(2**63) + 1], [0], [-1])


@lowers("sequence_mask")
def sequence_mask(b: Builder, lengths: Value, limit: Value, *, out_dtype: str) -> Value:
    """A negative limit stands for the greatest length."""
    width = b.Reshape(limit.to("int64"), [])
    if limit.constant is None or limit.constant.min() < 0:
        longest = b.reduce("Max", b.sizes(0, lengths))
        width = b.Where(width < 0, longest, width)
    return (b.arange(width, lengths.dtype) < b.Unsqueeze(lengths, [-1])).to(out_dtype)


@lowers("gather_tree")
def gather_tree(b: Builder, ids: Value, parents: Value) -> Value:
    """Follow each beam back from the last step."""
    last = b.size(ids, 0) - 1

    def step(trip: Value, beams: Value) -> list[Value]:
        return [b.GatherElements(b.Gather(x, last - trip), beams, axis=1) for x in (parents, ids)]

    beams = b.Expand(b.arange(b.size(ids, 2), parents.dtype), b.Slice(b.Shape(ids), [1], [3]))
    # A loop of no trips stacks no shape.
    return reshaped(b, _reversed(b, b.loop(last + 1, [beams], step)[1]), b.Shape(ids))


@lowers("viterbi_decode")
def viterbi_decode(
    b: Builder, potentials: Value, transitions: Value, lengths: Value, *, include_bos_eos_tag: bool
) -> tuple[Value, Value]:
    """The last two rows of transitions stop and start a sequence. Paths are filled up with 0."""
    longest, lengths = b.reduce("Max", lengths), b.Unsqueeze(lengths, [1])

    def stopped(scores: Value, position: Value | int) -> Value:
        if not include_bos_eos_tag:
            return scores
        return b.Where(b.Equal(lengths, position + 1), scores + b.Gather(transitions, -2), scores)

    # It takes one step too many, which changes nothing: a loop of no trips stacks no shape.
    def forward(trip: Value, scores: Value) -> list[Value]:
        moves = b.Unsqueeze(scores, [2]) + transitions
        here = b.Gather(potentials, b.Min(trip + 1, longest - 1), axis=1)
        scores = b.Where(trip + 1 < lengths, b.reduce("Max", moves, [1]) + here, scores)
        return [stopped(scores, trip + 1), b.ArgMax(moves, axis=1, keepdims=0)]

    first = b.Gather(potentials, 0, axis=1)
    first = first + b.Gather(transitions, -1) if include_bos_eos_tag else first
    scores, sources = b.loop(longest, [stopped(first, 0)], forward)

    def backward(trip: Value, tags: Value) -> list[Value]:
        position = longest - 1 - trip
        earlier = b.GatherElements(b.Gather(sources, position), tags, axis=1)
        tags = b.Where(position + 1 < lengths, earlier, tags)
        return [tags, b.Squeeze(b.Where(position < lengths, tags, 0), [1])]

    _, path = b.loop(longest, [b.ArgMax(scores, axis=1)], backward)
    return b.reduce("Max", scores, [1]), b.Transpose(_reversed(b, path), perm=[1, 0])


@lowers("segment_pool")
def segment_pool(b: Builder, x: Value, ids: Value, *, pooltype: str) -> Value:
    """The ids are sorted, so a scan of doubling reach leaves each result in a segment's last row.

    A scatter that reduces would need opset 18.
    """
    combine = {"MAX": b.Max, "MIN": b.Min}.get(pooltype, b.Add)
    ids, rank = b.sizes(ids), x.rank
    rows = b.arange(b.size(ids, 0))
    following = b.sizes(b.Slice(ids, [1], b.Shape(ids)), -1)
    ends = b.Squeeze(b.NonZero(~b.Equal(ids, following)), [0])
    counts = ends - b.Slice(b.sizes(-1, ends), [0], [-1])
    longest = b.reduce("Max", counts)

    def double(_: Value, totals: Value, reach: Value) -> list[Value]:
        earlier = b.Max(rows - reach, 0)
        same = along(b, (rows >= reach) & b.Equal(b.Gather(ids, earlier), ids), 0, rank)
        return [b.Where(same, combine(b.Gather(totals, earlier), totals), totals), reach * 2]

    totals, _ = b.loop(longest, [x, b.constant(1)], double, lambda _, reach: reach >= longest)
    totals = b.Gather(totals, ends)
    if pooltype == "MEAN":
        totals = totals / along(b, counts.to(x.dtype), 0, rank)
    shape = b.sizes(b.Gather(ids, -1) + 1, b.Slice(b.Shape(x), [1], [rank]))
    return b.ScatterND(b.full(shape, 0, x.dtype), b.Unsqueeze(b.Gather(ids, ends), [1]), totals)
