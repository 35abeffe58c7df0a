"""Writes opdiff's own ONNX. Like runtimes/, it runs only in child processes."""
