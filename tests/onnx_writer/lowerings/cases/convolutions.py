from functools import partial

import paddle.nn.functional as F
from cases import Case, Tensor
from paddle import _C_ops

IMAGE, FIXED = Tensor((2, 0), 4, (7, 10), (12, 9)), Tensor((2, 1), 4, 7, 12)
LAST, VOLUME = Tensor(2, (7, 10), (12, 9), 4), Tensor(1, 4, (4, 5), (7, 6), 5)
VOLUME_LAST, CUBES = Tensor(1, (4, 5), (7, 6), 5, 4), Tensor(4, 4, 2, 3, 2)
FILTERS, DEPTHWISE = Tensor(4, 4, 3, 2), Tensor(4, 1, 3, 2)
WIDE = [Tensor(1, 2, 4, 4, dtype="float64"), Tensor(2, 2, 3, 3, dtype="float64")]
SIZE = Tensor(2, dtype="int32", values=lambda rng, _: rng.integers([15, 24], [17, 26]))
OPTIONS = [
    {},
    {"stride": [2, 3], "padding": [1, 2], "dilation": [2, 1]},
    {"stride": 2, "padding": [0, 1, 2, 0]},
    {"padding": "SAME", "dilation": 2},
    {"padding": "SAME", "stride": [2, 4]},
    {"padding": "VALID", "stride": 2, "dilation": 2},
]
TRANSPOSED = [
    {"stride": 2, "padding": 1, "output_padding": [1, 0]},
    {"stride": 3, "output_padding": 2},
]


def case(op, function, x, weight, **options):
    return Case(op, f"{x.declared}, {options}", partial(function, **options), x, weight)


def depthwise(x, weight, stride=(1, 1), algorithm="SAME", layout="NCHW"):
    return _C_ops.depthwise_conv2d(x, weight, stride, [1, 0], algorithm, 4, [2, 2], layout)


def depthwise_transpose(x, weight, stride=(2, 2), algorithm="SAME", layout="NCHW"):
    options = stride, [1, 0], [], [], algorithm, 4, [2, 2], layout
    return _C_ops.depthwise_conv2d_transpose(x, weight, *options)


CASES = [
    case(op, function, x, FILTERS, **options)
    for op, function, table in [
        ("conv2d", F.conv2d, OPTIONS),
        ("conv2d_transpose", F.conv2d_transpose, OPTIONS + TRANSPOSED),
    ]
    for options in table
    for x in (IMAGE, FIXED)
]
for op, function in [("conv3d", F.conv3d), ("conv3d_transpose", F.conv3d_transpose)]:
    CASES += [
        case(op, function, VOLUME, CUBES, stride=2, padding=[0, 1, 1, 0, 1, 1]),
        case(op, function, VOLUME, CUBES, stride=2, padding="SAME", dilation=2),
        case(op, function, VOLUME_LAST, CUBES, padding=1, data_format="NDHWC"),
    ]
for op, function in [
    ("depthwise_conv2d", depthwise),
    ("depthwise_conv2d_transpose", depthwise_transpose),
]:
    CASES += [
        case(op, function, IMAGE, DEPTHWISE, stride=[2, 1]),
        case(op, function, LAST, DEPTHWISE, stride=[1, 2], algorithm="EXPLICIT", layout="NHWC"),
    ]
deconv = partial(F.conv2d_transpose, stride=2)
CASES += [
    case("conv2d", F.conv2d, IMAGE, Tensor(6, 2, 3, 3), groups=2),
    case("conv2d", F.conv2d, LAST, FILTERS, padding="SAME", stride=2, data_format="NHWC"),
    case("conv2d", F.conv1d, Tensor(2, 4, (9, 8)), Tensor(3, 4, 4), padding="SAME", stride=2),
    Case("conv2d", "float64", F.conv2d, *WIDE, declined="float64"),
    case("conv2d_transpose", deconv, IMAGE, Tensor(4, 3, 3, 3), groups=2),
    case("conv2d_transpose", deconv, LAST, FILTERS, output_padding=1, data_format="NHWC"),
    case("conv2d_transpose", deconv, FIXED, FILTERS, output_size=[16, 25]),
    case("conv2d_transpose", deconv, FIXED, FILTERS, padding=1, output_size=[14, 22]),
    case("conv2d_transpose", deconv, Tensor(1, 4, (7, 7), (12, 12)), FILTERS, output_size=[16, 24]),
    Case(
        "conv2d_transpose",
        "computed size",
        lambda x, weight, size: deconv(x, weight, output_size=size),
        FIXED,
        FILTERS,
        SIZE,
    ),
    Case("conv2d_transpose", "float64", deconv, *WIDE, declined="float64"),
    case(
        "conv3d_transpose",
        partial(F.conv3d_transpose, stride=2),
        Tensor(1, 4, 2, 3, 2),
        CUBES,
        output_size=[5, 7, 5],
    ),
]
