from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
from cases import Case, Tensor
from paddle import _C_ops


def tied(rng, shape):
    return rng.integers(-2, 2, shape)


def holed(rng, shape):
    return rng.choice([np.nan, -np.inf, np.inf, 1, 2], shape, p=[0.4, 0.4, 0.05, 0.1, 0.05])


def one_infinity(rng, shape):
    values = rng.standard_normal(shape)
    values[..., 0, 0] = np.inf
    return values


SIZES = (2, 1), 3, (7, 12), (10, 5)
IMAGE, DOUBLES = Tensor(*SIZES), Tensor(*SIZES, dtype="float64")
FIXED, LAST = Tensor((2, 0), 3, 7, 12), Tensor((2, 1), (7, 12), (10, 5), 3)
VOLUME, VOLUME_LAST = Tensor((2, 1), 2, (4, 5), (7, 6), 5), Tensor(2, (4, 5), (7, 6), 5, 2)
TINY, NO_IMAGE = Tensor(1, 2, (2, 5), (4, 2)), Tensor((0, 2), 3, (7, 12), (10, 5))
TIES = Tensor(*SIZES, values=tied)
POSITIVE = Tensor(*SIZES, values=lambda rng, shape: rng.uniform(0.1, 2, shape))
UNEVEN = [[0, 0], [0, 0], [0, 2], [2, 1]]


def raw(kind, kernel=(2, 2), whole=False, adaptive=False):
    options = False, True, "NCHW", kind, whole, adaptive, "EXPLICIT"
    return lambda x: _C_ops.pool2d(x, list(kernel), [1, 1], [1, 1], *options)


def sliding(op, kind, function, inputs, **options):
    return [
        Case(op, f"{kind} of {what}, {options}", partial(function, **options), tensor)
        for what, tensor in inputs.items()
    ]


def unpool(pool, function, **options):
    return lambda x: function(*pool(x, 2, return_mask=True), 2, **options)


def unpool_to_shape(x):
    pooled, indices = F.max_pool2d(x, 2, return_mask=True)
    return _C_ops.unpool(pooled, indices, [2, 2], [2, 2], [0, 0], paddle.shape(x)[2:], "NCHW")


BOTH = {"dynamic sizes": IMAGE, "static sizes": FIXED}
ALL = {**BOTH, "float64": DOUBLES}
WINDOWS = [
    (BOTH, {"kernel_size": 3, "stride": 2, "padding": 1}),
    (ALL, {"kernel_size": 2, "stride": 2, "padding": 1, "ceil_mode": True}),
    (BOTH, {"kernel_size": [1, 3], "stride": [4, 2], "ceil_mode": True}),
    (ALL, {"kernel_size": [3, 4], "stride": [2, 3], "padding": "SAME"}),
    (BOTH, {"kernel_size": [2, 4], "stride": 1, "padding": "SAME"}),
    (BOTH, {"kernel_size": 3, "stride": 2, "padding": "VALID"}),
    (ALL, {"kernel_size": 3, "stride": 2, "padding": UNEVEN}),
    ({"less than a window": TINY, "no image": NO_IMAGE}, {"kernel_size": 3, "stride": 2}),
    ({"NHWC": LAST}, {"kernel_size": [2, 3], "padding": 1, "data_format": "NHWC"}),
]
VOLUMES = [
    ({"a volume": VOLUME}, {"kernel_size": [2, 3, 2], "padding": 1, "ceil_mode": True}),
    ({"NDHWC": VOLUME_LAST}, {"kernel_size": 3, "padding": "SAME", "data_format": "NDHWC"}),
]
INDEXED = {"ties": TIES, "static sizes": FIXED, "NaN": Tensor(*SIZES, values=holed)}
max_2d, max_3d = partial(F.max_pool2d, return_mask=True), partial(F.max_pool3d, return_mask=True)
adaptive_2d = partial(F.adaptive_max_pool2d, return_mask=True)
adaptive_3d = partial(F.adaptive_max_pool3d, return_mask=True)
mean_2d, mean_3d = F.adaptive_avg_pool2d, F.adaptive_avg_pool3d

CASES = [
    case
    for op, table, maximum, mean in [
        ("pool2d", WINDOWS, F.max_pool2d, F.avg_pool2d),
        ("pool3d", VOLUMES, F.max_pool3d, F.avg_pool3d),
    ]
    for kind, function in [
        ("maximum", maximum),
        ("mean", mean),
        ("mean with padding", partial(mean, exclusive=False)),
    ]
    for inputs, options in table
    for case in sliding(op, kind, function, inputs, **options)
]
for size in (1, 3, [7, 4], [9, 14]):
    CASES += sliding("pool2d", "adaptive mean", mean_2d, ALL, output_size=size)
for size in (1, [3, 4], 9):
    CASES += sliding("max_pool2d_with_index", "adaptive", adaptive_2d, INDEXED, output_size=size)
for options in ({"stride": 1}, {"padding": 1, "ceil_mode": True}):
    CASES += sliding("max_pool2d_with_index", "2x3", max_2d, INDEXED, kernel_size=[2, 3], **options)
for power, inputs in [(2, ALL), (1, BOTH), (3, BOTH), (1.5, {"positives": POSITIVE})]:
    options = {"norm_type": power, "kernel_size": [2, 3], "padding": 1, "ceil_mode": True}
    CASES += sliding("lp_pool2d", "norm", F.lp_pool2d, inputs, **options)
CASES += [
    Case("pool2d", "1-d", lambda x: F.avg_pool1d(x, 3, 2, 1, ceil_mode=True), Tensor(2, 3, (8, 9))),
    Case("pool2d", "adaptive NHWC", lambda x: mean_2d(x, [3, 4], "NHWC"), LAST),
    Case("pool2d", "adaptive, no image", lambda x: mean_2d(x, 3), NO_IMAGE),
    Case("pool2d", "adaptive, inf", lambda x: mean_2d(x, 3), Tensor(*SIZES, values=one_infinity)),
    Case(
        "pool2d",
        "adaptive to a computed size",
        lambda x, size: mean_2d(x, [size[0], size[1]]),
        IMAGE,
        Tensor(2, dtype="int64", values=lambda rng, shape: rng.integers(2, 6, shape)),
    ),
    Case("pool2d", "global mean", raw("avg", whole=True), IMAGE),
    Case("pool2d", "global maximum", raw("max", whole=True), IMAGE),
    Case("pool2d", "global maximum, static", raw("max", whole=True), FIXED),
    Case("pool2d", "global and adaptive", raw("avg", (1, 1), True, True), IMAGE),
    Case("pool2d", "adaptive maximum", raw("max", adaptive=True), IMAGE, declined="adaptive"),
    Case("pool3d", "adaptive", lambda x: mean_3d(x, [3, 4, 2]), VOLUME),
    Case("pool3d", "adaptive to 1, NDHWC", lambda x: mean_3d(x, 1, "NDHWC"), VOLUME_LAST),
    Case("lp_pool2d", "infinity", lambda x: F.lp_pool2d(x, np.inf, 2), IMAGE),
    Case("lp_pool2d", "NHWC", lambda x: F.lp_pool2d(x, 2, 2, data_format="NHWC"), LAST),
    Case("max_pool2d_with_index", "float64", lambda x: max_2d(x, 2), DOUBLES),
    Case("max_pool2d_with_index", "no image", lambda x: max_2d(x, 2), NO_IMAGE),
    Case("max_pool2d_with_index", "less than a window", lambda x: max_2d(x, 3, 2), TINY),
    Case(
        "max_pool2d_with_index",
        "global",
        lambda x: _C_ops.max_pool2d_with_index(x, [2, 2], [1, 1], [1, 1], True, False, False),
        TIES,
    ),
    Case("max_pool3d_with_index", "padded", lambda x: max_3d(x, [2, 3, 2], 2, 1), VOLUME),
    Case("max_pool3d_with_index", "adaptive", lambda x: adaptive_3d(x, [3, 2, 4]), VOLUME),
    Case("unpool", "default size", unpool(F.max_pool2d, F.max_unpool2d), Tensor((2, 0), 3, 6, 8)),
    Case("unpool", "given size", unpool(F.max_pool2d, F.max_unpool2d, output_size=[7, 12]), FIXED),
    Case("unpool", "computed size", unpool_to_shape, IMAGE),
    Case(
        "unpool",
        "overlapping windows",
        lambda x, i: F.max_unpool2d(x, i, 3, 2),
        Tensor((2, 1), 3, 3, 4),
        Tensor((2, 1), 3, 3, 4, dtype="int32", values=lambda rng, shape: rng.integers(0, 9, shape)),
    ),
    Case("unpool3d", "default", unpool(F.max_pool3d, F.max_unpool3d), Tensor((2, 1), 2, 4, 6, 2)),
]

CASES += [
    Case(
        f"fractional_max_pool{rank}d",
        f"kernel {kernel}, random_u {phase}",
        partial(pool, output_size=3, kernel_size=kernel, random_u=phase, return_mask=True),
        Tensor((2, 1), 2, *[(7, 12), (10, 6), 5][:rank]),
    )
    for rank, pool in ((2, F.fractional_max_pool2d), (3, F.fractional_max_pool3d))
    for kernel in (None, 2)
    for phase in (0.3, 0.9)
]
