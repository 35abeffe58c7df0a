"""The lowerings follow the locked Paddle. Paddle 3.0 computes these cases otherwise, or crashes.

`fix` finds such a difference by its probes. The list covers the cases that the tests try.
"""

DIFFERENT_IN_OLD_PADDLE = (
    "hardshrink: NaN",
    "maximum: edges",
    "minimum: edges",
    "put_along_axis: mean on int32",
    "bilinear_interp: bilinear, wide, {'scale_factor': 0.7",
    "linear_interp: linear, , {'data_format': 'NWC', 'size': [1]}",
    "not_equal: nearly equal",
    "nanmedian: no columns",
    "grid_sample: ties, nearest",
    "cummax: no columns",
    "grid_sample: volume, nearest",
    "bincount: plain",
    "matrix_rank",
    "lstsq",
    "leaky_relu_grad: at 0",
    "clip_grad",
    "clip_double_grad",
    "maximum_grad",
    "minimum_grad",
    "max_grad",
    "min_grad",
)
