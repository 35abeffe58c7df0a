"""What a user's file of lowerings imports. docs/own-ops.md says how to write one."""

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.user_lowerings import lowers

__all__ = ["Builder", "DeclinedError", "Value", "lowers"]
