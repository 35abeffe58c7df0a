"""Targets that opdiff cannot run. Each is a table of what its vendor's documents say it accepts."""

from opdiff.targets.target import Target

TENSORRT = Target(
    provider="tensorrt",
    runtime="TensorRT",
    lacks=frozenset({"BitShift", "Compress", "DFT", "Unique", "float64"}),
    quirks=("symmetric_int8",),
)
RKNN = Target(provider="rknn", runtime="RKNN", opsets=(7, 19), needs_static_inputs=True)
