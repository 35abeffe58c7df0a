"""The rounding that Paddle's kernels take from C, and ONNX lacks."""

from opdiff.onnx_writer.lowerings.builder import Builder, Value


def round_away(b: Builder, x: Value) -> Value:
    """Round halves away from zero. Adding a half first would also round up the float below it."""
    even = b.Round(x)
    return b.Where(b.Equal(b.Abs(x - even), 0.5), x + b.Sign(x) / 2, even)
