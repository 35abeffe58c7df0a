"""What the detection ops share: boxes, and lists whose rows belong to one image after another."""

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value


def halves(b: Builder, boxes: Value) -> list[Value]:
    """The first two and the last two numbers of each box: its corners, as (x, y)."""
    return b.node("Split", boxes, [2, 2], results=2, axis=-1)


def columns(b: Builder, x: Value, count: int) -> list[Value]:
    return [b.Gather(x, k, axis=-1) for k in range(count)]


def flat(b: Builder, x: Value) -> Value:
    return b.Reshape(x, [-1])


def count_true(b: Builder, mask: Value, axis: int) -> Value:
    return b.reduce("Sum", mask.to("int32"), [axis]).to("int64")


def largest(b: Builder, counts: Value) -> Value:
    """The largest count, or 0 if there is none."""
    return b.reduce("Max", b.sizes(counts, 0))


def true_at(b: Builder, mask: Value) -> Value:
    """The positions in the flattened mask at which it holds."""
    return b.Squeeze(b.NonZero(flat(b, mask)), [0])


def starts(b: Builder, counts: Value) -> Value:
    return b.CumSum(counts.to("int64"), 0, exclusive=1)


def image_of_rows(b: Builder, rows: Value, counts: Value) -> Value:
    """The image that each row belongs to, from the number of rows of each image."""
    ends = b.CumSum(flat(b, counts.to("int64")), 0)
    return count_true(b, b.Unsqueeze(b.arange(b.size(rows, 0)), [1]) >= ends, 1)


def rows_of_images(b: Builder, image: Value, images: Value) -> Value:
    """The number of rows of each image, from the image that each row belongs to."""
    # A row of no image is added, since OpenVINO's sum over no rows gives no counts.
    belongs = b.Equal(b.Unsqueeze(b.arange(images), [1]), b.sizes(-1, image))
    return count_true(b, belongs, 1).to("int32")


def lod_declined() -> DeclinedError:
    return DeclinedError("It finds each box's image in a LoD, which ONNX tensors do not have.")
