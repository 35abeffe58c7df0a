"""Forms of ONNX ops that some target refuses, though it has the op.

Each is an entry of a graph's ``uses`` and of a target's ``lacks``, and users read it as it is.
"""

LARGEST_K = 3839

LARGE_K = f"TopK whose K may be over {LARGEST_K}"
UNSORTED_TOP_K = "TopK that does not sort"
CHANGING_STATE = "Loop whose state changes its shape"
DYNAMIC_SCAN = "Loop that stacks a varying number of results"
FILTER_IN_LOOP = "Loop in which a shape depends on the data"
UNEQUAL_BRANCHES = "If whose branches give different ranks"
COMPUTED_AXES = "axes or a depth that are computed at run time"
ZERO_POINT = "a quantiser that is not int8 with zero point 0"
BYTES = "8-bit integers outside casts and quantisers"
DILATED_POOL = "pooling with dilations"
FURTHER_RESULTS = "MaxPool or a normalisation with more than one result"
CUBIC_RESIZE = "cubic Resize"
RARE_RESIZE = "Resize that crops, smooths or keeps the aspect ratio"
VOLUME_RESIZE = "Resize of a volume"
VOLUME_SAMPLE = "GridSample of a volume"
REDUCING_SCATTER = "ScatterND with a reduction"
