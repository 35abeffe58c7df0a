"""What the passes `fold` and `fuse` know about a graph's values, and how they rewrite it.

It is not left to onnxslim or onnxscript. Each adds over half a second to a small model and reads
all weights into memory, and onnxslim assumes that dynamic axes which meet are equal.
"""
