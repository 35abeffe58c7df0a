"""The runtimes that can run an ONNX graph, each behind the interface in runner.py."""
