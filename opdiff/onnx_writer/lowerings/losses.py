"""Losses, and the accuracy metric."""

import math

from opdiff.onnx_writer.lowerings.activations import log_softmax, softmax
from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import any_along
from opdiff.onnx_writer.lowerings.reductions import mean_all
from opdiff.onnx_writer.lowerings.registry import lowers

# What Paddle's cross entropies take for the logarithm of 0.
_LOG_OF_ZERO = -1e20
_BINARY_LOG_OF_ZERO = -100


@lowers("cross_entropy_with_softmax")
def cross_entropy(
    b: Builder,
    x: Value,
    label: Value,
    *,
    soft_label: bool,
    use_softmax: bool,
    ignore_index: int,
    axis: int,
) -> tuple[Value, Value]:
    axis %= x.rank
    if use_softmax:
        chances, logs = softmax(b, x, axis=axis), log_softmax(b, x, axis=axis)
    else:
        chances, logs = x, b.Where(b.Equal(x, 0), _LOG_OF_ZERO, b.Log(x))
    if soft_label:
        return chances, -b.reduce("Sum", label * logs, [axis], True)
    classes = label.to("int64")
    ignored = b.Equal(classes, ignore_index)
    picked = b.GatherElements(logs, b.Where(ignored, 0, classes), axis=axis)
    return chances, b.Where(ignored, 0, -picked)


@lowers("nll_loss")
def nll_loss(
    b: Builder, x: Value, label: Value, weight: Value | None, *, ignore_index: int, reduction: str
) -> tuple[Value, Value]:
    ignored = b.Equal(label, ignore_index)
    classes = b.Where(ignored, 0, label)
    picked = b.Squeeze(b.GatherElements(x, b.Unsqueeze(classes, [1]), axis=1), [1])
    weights = b.Where(ignored, 0, b.Gather(weight, classes) if weight else b.constant(1, x.dtype))
    losses = b.Where(ignored, 0, -picked * weights)
    if reduction == "none":
        return losses, b.constant(0, x.dtype)
    total, total_weight = b.reduce("Sum", losses), b.reduce("Sum", weights)
    if reduction == "mean":
        total = b.Where(b.Equal(total_weight, 0), total, total / total_weight)
    return total, total_weight


@lowers("bce_loss")
def bce_loss(b: Builder, x: Value, label: Value) -> Value:
    hit, miss = (b.Max(b.Log(chance), _BINARY_LOG_OF_ZERO) for chance in (x, 1 - x))
    return (label - 1) * miss - label * hit


@lowers("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy(
    b: Builder,
    x: Value,
    label: Value,
    pos_weight: Value | None,
    *,
    normalize: bool,
    ignore_index: int,
) -> Value:
    tail = b.Log(1 + b.Exp(-b.Abs(x)))
    if pos_weight:
        losses = (1 - label) * x + pos_weight * (tail + b.Relu(-x))
    else:
        losses = b.Relu(x) - x * label + tail
    losses = b.Where(b.Equal(label.to("int32"), ignore_index), 0, losses)
    if not normalize:
        return losses
    return losses / b.reduce("Sum", (b.Abs(label - ignore_index) > 1e-6).to(x.dtype))


@lowers("kldiv_loss")
def kldiv_loss(
    b: Builder, x: Value, label: Value, *, reduction: str, log_target: bool = False
) -> Value:
    if log_target:
        losses = b.Exp(label) * (label - x)
    else:
        losses = b.Where(label <= 0, 0, label * (b.Log(label) - x))
    if reduction == "none":
        return losses
    total = b.Where(b.Equal(b.Size(x), 0), math.nan, b.reduce("Sum", losses))
    if reduction == "sum":
        return total
    return total / (b.size(x, 0) if reduction == "batchmean" and x.rank else b.Size(x)).to(x.dtype)


@lowers("huber_loss")
def huber_loss(b: Builder, x: Value, label: Value, *, delta: float) -> tuple[Value, Value]:
    residual = label - x
    size = b.Abs(residual)
    return b.Where(size <= delta, 0.5 * size * size, delta * (size - 0.5 * delta)), residual


@lowers("log_loss")
def log_loss(b: Builder, x: Value, label: Value, *, epsilon: float) -> Value:
    return -label * b.Log(x + epsilon) - (1 - label) * b.Log(1 - x + epsilon)


@lowers("hinge_loss")
def hinge_loss(b: Builder, x: Value, label: Value) -> Value:
    return b.Relu(1 - x * (2 * label - 1))


@lowers("identity_loss")
def identity_loss(b: Builder, x: Value, *, reduction: int) -> Value:
    """0 sums, 1 averages and 2 does neither."""
    return x if reduction == 2 else mean_all(b, x) if reduction else b.reduce("Sum", x)


@lowers("accuracy")
def accuracy(b: Builder, _: Value, guesses: Value, label: Value) -> tuple[Value, ...]:
    hits = any_along(b, b.Equal(guesses, b.Reshape(label, [-1, 1])), [1])
    correct, total = b.reduce("Sum", hits.to("int32")), b.size(guesses, 0).to("int32")
    return correct.to("float32") / b.Max(total, 1).to("float32"), correct, total


@lowers("warpctc")
def ctc_loss(
    b: Builder,
    logits: Value,
    label: Value,
    steps: Value | None,
    lengths: Value | None,
    *,
    blank: int,
) -> Value:
    """The forward algorithm on logarithms. A label that does not fit its steps costs 0."""
    if steps is None or lengths is None:
        raise DeclinedError("It finds its sequences in a LoD, which ONNX tensors do not have.")
    steps, lengths = (b.Reshape(count.to("int64"), [-1, 1]) for count in (steps, lengths))
    # Even states are the blanks before, between and after the symbols.
    states = b.arange(2 * b.size(label, 1) + 1)
    is_symbol = b.Equal(b.Mod(states, 2), 1) & (states < 2 * lengths)
    spelt = b.Gather(b.Pad(label.to("int64"), [0, 0, 0, 1]), states / 2, axis=1)
    symbols = b.Where(is_symbol, spelt, blank)
    logs = b.LogSoftmax(logits, axis=2)

    def shifted(row: Value, by: int, fill: float) -> Value:
        return b.Slice(b.Pad(row.to(logits.dtype), [0, by, 0, 0], fill), [0], [-by], [1])

    def log_sum(terms: Value, axis: int) -> Value:
        top = b.Max(b.reduce("Max", terms, [axis], True), _LOG_OF_ZERO)
        return b.Squeeze(top, [axis]) + b.Log(b.reduce("Sum", b.Exp(terms - top), [axis]))

    may_skip = is_symbol & ~b.Equal(symbols.to(logits.dtype), shifted(symbols, 2, blank))

    def advance(step: Value, scores: Value) -> list[Value]:
        skipped = b.Where(may_skip, shifted(scores, 2, -math.inf), -math.inf)
        ways = [b.Unsqueeze(way, [0]) for way in (scores, shifted(scores, 1, -math.inf), skipped)]
        emitted = b.GatherElements(b.Gather(logs, step), symbols, axis=1)
        return [b.Where(step < steps, log_sum(b.Concat(*ways, axis=0), 0) + emitted, scores)]

    start = b.Expand(b.Log(b.Equal(states, 0).to(logits.dtype)), b.Shape(symbols))
    (scores,) = b.loop(b.size(logits, 0), [start], advance)
    final = (states >= 2 * lengths - 1) & (states <= 2 * lengths)
    losses = -b.Unsqueeze(log_sum(b.Where(final, scores, -math.inf), 1), [1])
    return b.Where(b.Equal(losses, math.inf), 0, losses)
