from functools import partial

import paddle.nn.functional as F
from cases import Case, Tensor
from paddle import _C_ops

SIZES = (2, 1), 2, (7, 4), (10, 3)
IMAGE, LAST = Tensor(*SIZES), Tensor((2, 1), (7, 4), (10, 3), 2)
LINE, VOLUME = Tensor((2, 1), 2, (9, 4)), Tensor(1, 2, (3, 4), (5, 2), (4, 7))
# At these widths, float32 and float64 disagree on a size or on the nearest element.
WIDE = Tensor(1, 1, 2, (90, 614))
SIZE = Tensor(2, dtype="int32", values=lambda rng, shape: rng.integers(1, 15, shape))
SIDE = Tensor(dtype="int64", values=lambda rng, shape: rng.integers(1, 15, shape))
SCALE, SCALES = (Tensor(n, values=lambda rng, shape: rng.uniform(0.6, 3, shape)) for n in (1, 2))


def resize(op, mode, what, tensor, declined=None, **options):
    call = partial(F.interpolate, mode=mode, **options)
    return Case(op, f"{mode}, {what}, {options}", call, tensor, declined=declined)


def images(op, mode, variants, **common):
    cases = [
        resize(op, mode, what, tensor, **target, **variant, **common)
        for variant in variants
        for what, tensor, target in [
            ("image", IMAGE, {"size": [5, 13]}),
            ("image", IMAGE, {"size": [1, 3]}),
            ("image", IMAGE, {"scale_factor": [2, 4]}),
            ("image", IMAGE, {"scale_factor": [1.5, 0.45]}),
            ("same size, then not", IMAGE, {"scale_factor": 1.2}),
            ("wide", WIDE, {"scale_factor": 0.7}),
            ("wide", WIDE, {"size": [2, 451]}),
        ]
    ]
    call = partial(F.interpolate, mode=mode, **common)
    return [
        *cases,
        resize(op, mode, "NHWC", LAST, size=[5, 9], data_format="NHWC", **common),
        resize(op, mode, "NHWC", LAST, scale_factor=2, data_format="NHWC", **common),
        resize(op, mode, "float64", Tensor(*SIZES, dtype="float64"), scale_factor=2, **common),
        resize(op, mode, "no image", Tensor((0, 1), 2, 4, 5), scale_factor=1.5, **common),
        resize(op, mode, "one pixel", Tensor(1, 2, (1, 2), (1, 1)), scale_factor=[1, 2], **common),
        Case(op, f"{mode}, size tensor", lambda x, size: call(x, size), IMAGE, SIZE),
        Case(op, f"{mode}, size list", lambda x, side: call(x, [side, 6]), IMAGE, SIDE),
        Case(op, f"{mode}, one scale", lambda x, s: call(x, scale_factor=s), IMAGE, SCALE),
        Case(op, f"{mode}, two scales", lambda x, s: call(x, scale_factor=s), IMAGE, SCALES),
    ]


def nearest_corners(x):
    return _C_ops.nearest_interp(x, None, None, None, "NCHW", -1, 3, 179, [], "nearest", True, 1)


CORNERS = [{}, {"align_corners": True}]
LINEAR = [*CORNERS, {"align_mode": 1}]
INTEGERS = Tensor(*SIZES, dtype="uint8")

CASES = [
    *images("nearest_interp", "nearest", [{}]),
    *images("bilinear_interp", "bilinear", LINEAR),
    *images("bicubic_interp", "bicubic", CORNERS),
    *images("interp_antialias", "bilinear", CORNERS, antialias=True),
    *images("interp_antialias", "bicubic", CORNERS, antialias=True),
    resize("bicubic_interp", "bicubic", "wide", Tensor(1, 2, 7, 678), size=[6, 489]),
    Case("nearest_interp", "corners", nearest_corners, WIDE),
    resize("nearest_interp", "nearest", "uint8", INTEGERS, scale_factor=2),
    resize("bilinear_interp", "bilinear", "uint8", INTEGERS, "integers", scale_factor=2),
]
for op, mode, tensor, layouts, variants in [
    ("linear_interp", "linear", LINE, ("NCW", "NWC"), LINEAR),
    ("trilinear_interp", "trilinear", VOLUME, ("NCDHW", "NDHWC"), LINEAR),
    ("nearest_interp", "nearest", VOLUME, ("NCDHW", "NDHWC"), [{}]),
]:
    size = [1, 6, 3][: len(layouts[0]) - 2]
    for target in ({"size": size}, {"scale_factor": 2}, {"scale_factor": 1.7}):
        CASES += [resize(op, mode, "", tensor, data_format=layouts[1], **target)]
        CASES += [
            resize(op, mode, "", tensor, data_format=layouts[0], **target, **variant)
            for variant in variants
        ]
