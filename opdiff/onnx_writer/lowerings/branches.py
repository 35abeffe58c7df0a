"""The op that joins the two branches of a legacy program."""

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.registry import lowers


@lowers("select_input")
def select_input(b: Builder, mask: Value, first: Value, second: Value) -> Value:
    """The two may differ in shape, so Where will not do."""
    return b.branch(mask.to("bool"), lambda: [b.Identity(second)], lambda: [b.Identity(first)])[0]
