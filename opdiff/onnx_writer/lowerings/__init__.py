"""opdiff's own ONNX forms of Paddle ops, one file a family. registry.py says how to write one.

That a lowering exists accuses nothing, and none is used before it has passed the op's probe.
"""
