"""Layers over labels and pairs of feature vectors."""

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.idioms import cosine, matrix_product
from opdiff.onnx_writer.lowerings.registry import lowers


@lowers("one_hot")
def one_hot(b: Builder, ids: Value, classes: Value) -> Value:
    every = b.arange(b.Reshape(classes.to("int64"), []))
    return b.Equal(b.Unsqueeze(ids.to("int64"), [-1]), every).to("float32")


@lowers("label_smooth")
def label_smooth(b: Builder, labels: Value, prior: Value | None, *, epsilon: float) -> Value:
    spread = b.Reshape(prior, [-1]) if prior else 1 / b.size(labels, -1).to(labels.dtype)
    return (1 - epsilon) * labels + epsilon * spread


@lowers("bilinear")
def bilinear(b: Builder, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    forms = b.Transpose(b.reduce("Sum", matrix_product(b, x, weight) * y, [2]))
    return forms + bias if bias else forms


@lowers("embedding")
def embedding(b: Builder, ids: Value, table: Value, *, padding_idx: int) -> Value:
    if padding_idx == -1:
        return b.Gather(table, ids)
    return b.Where(b.Unsqueeze(b.Equal(ids, padding_idx), [-1]), 0, b.Gather(table, ids))


@lowers("shard_index")
def shard_index(
    b: Builder, ids: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int
) -> Value:
    size = -(-index_num // nshards)
    return b.Where(b.Equal(ids / size, shard_id), ids - shard_id * size, ignore_value)


@lowers("add_position_encoding")
def add_position_encoding(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    """Sines in the first half of the features, and cosines in the second."""
    if x.rank != 3:
        raise DeclinedError("It finds its sequences in a LoD, which ONNX tensors do not have.")
    half = b.size(x, 2) / 2
    shares = b.Where(half > 1, b.arange(half, "float64") / (half - 1).to("float64"), 1)
    positions = b.Unsqueeze(b.arange(b.size(x, 1), "float64"), [1])
    angles = positions / b.Pow(b.constant(10000, "float64"), shares)
    return x * alpha + b.Concat(b.Sin(angles), cosine(b, angles), axis=1).to(x.dtype) * beta
