"""Paddle, the converter and ONNX Runtime, and the child processes that hold them."""
