from functools import partial

import paddle.nn.functional as F
from cases import Case, Tensor
from paddle import _C_ops

IMAGES = {
    "NCHW": Tensor((4, 0), 12, (4, 6), (6, 2)),
    "NHWC": Tensor((2, 4), (4, 6), (6, 2), 12, dtype="float64"),
}
LAYERS = [
    ("pixel_shuffle", partial(F.pixel_shuffle, upscale_factor=2)),
    ("channel_shuffle", partial(F.channel_shuffle, groups=3)),
    ("temporal_shift", partial(F.temporal_shift, seg_num=2, shift_ratio=0.3)),
]
# Options, and how many patches they give of a 7x8 image.
PATCHES = [
    ({"kernel_sizes": 2, "strides": 2}, 12),
    ({"kernel_sizes": [4, 1], "strides": [1, 3], "paddings": 1}, 24),
    ({"kernel_sizes": 2, "strides": [2, 1], "paddings": [1, 1, 2, 1], "dilations": [2, 3]}, 28),
]

CASES = [
    Case(op, layout, partial(function, data_format=layout), tensor)
    for op, function in LAYERS
    for layout, tensor in IMAGES.items()
]
CASES += [
    Case("unfold", "uneven padding", lambda x: F.unfold(x, 3, 2, [0, 1, 2, 3]), IMAGES["NCHW"]),
    Case("shuffle_channel", "3", lambda x: _C_ops.shuffle_channel(x, 3), IMAGES["NCHW"]),
    Case("pixel_unshuffle", "NCHW", lambda x: F.pixel_unshuffle(x, 2), Tensor((2, 0), 3, 4, 6)),
    Case("pixel_unshuffle", "NHWC", lambda x: F.pixel_unshuffle(x, 3, "NHWC"), Tensor(2, 3, 6, 2)),
]
for options, count in PATCHES:
    unfold, fold = partial(F.unfold, **options), partial(F.fold, output_sizes=[7, 8], **options)
    CASES += [
        Case("unfold", f"{options}", unfold, Tensor((2, 0), (3, 2), (7, 5), (8, 11))),
        Case("unfold", f"float64, {options}", unfold, Tensor((2, 1), 3, 7, 8, dtype="float64")),
        Case("fold", f"{options}", fold, Tensor(2, 12, count)),
    ]
