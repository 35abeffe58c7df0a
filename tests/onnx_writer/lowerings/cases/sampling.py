from functools import partial
from itertools import product

import numpy as np
import paddle
import paddle.nn.functional as F
from cases import Case, Tensor
from cases.boxes import extreme, uniform
from paddle import _C_ops

FAR = uniform(-3.5, 3.5)


def eighths(rng, shape):
    """Places that often lie on a cell, or halfway between two."""
    return rng.integers(-20, 21, shape) / 8


def sample(what, sizes, places=FAR, *, dtype="float32", images=(2, 3), x=None, **options):
    return Case(
        "grid_sample",
        ", ".join([what, *map(str, options.values())]),
        partial(F.grid_sample, **options),
        Tensor(images, 3, *sizes, dtype=dtype, values=x),
        Tensor(images, *[(5, 3), 6, 2][: len(sizes)], len(sizes), dtype=dtype, values=places),
    )


def affine(what, shape, dtype="float32", align_corners=True):
    theta = Tensor((2, 3), len(shape) - 2, len(shape) - 1, dtype=dtype)
    return Case("affine_grid", what, lambda x: F.affine_grid(x, shape, align_corners), theta)


def deform(
    what,
    *,
    stride=(1, 1),
    padding=(1, 1),
    dilation=(1, 1),
    kernel=(3, 3),
    parts=1,
    groups=1,
    masked=True,
    dtype="float32",
    offsets=None,
    images=(1, 2),
):
    def call(x, offset, weight, mask=None):
        return _C_ops.deformable_conv(
            x, offset, weight, mask, stride, padding, dilation, parts, groups, 1
        )

    sizes, taps = [(7, 9), (8, 6)], parts * kernel[0] * kernel[1]
    outputs = [
        tuple((size + 2 * p - d * (k - 1) - 1) // s + 1 for size in pair)
        for pair, s, p, d, k in zip(sizes, stride, padding, dilation, kernel, strict=True)
    ]
    return Case(
        "deformable_conv",
        what,
        call,
        Tensor(images, 12, *sizes, dtype=dtype),
        Tensor(images, 2 * taps, *outputs, dtype=dtype, values=offsets),
        Tensor(6, 12 // groups, *kernel, dtype=dtype),
        *[Tensor(images, taps, *outputs, dtype=dtype)] * masked,
    )


def some_infinite(rng, shape):
    return np.where(rng.random(shape) < 0.1, np.inf, rng.standard_normal(shape))


IMAGE, VOLUME = [(4, 5), (8, 1)], [(3, 2), 4, (5, 4)]
MODES = [
    {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    for mode, padding, aligned in product(
        ["bilinear", "nearest"], ["zeros", "border", "reflection"], [True, False]
    )
]

CASES = [
    *(sample("image", IMAGE, **mode) for mode in MODES),
    *(sample("ties", IMAGE, eighths, **mode) for mode in MODES[6:]),
    *(sample("volume", VOLUME, eighths, **mode) for mode in MODES),
    sample("near", IMAGE, uniform(-1.2, 1.2)),
    sample("extreme places", IMAGE, extreme),
    sample("infinite cells", IMAGE, uniform(-1.5, 1.5), x=some_infinite),
    sample("float64", IMAGE, dtype="float64", padding_mode="reflection"),
    sample("no images", IMAGE, images=(0, 1)),
    affine("image", [2, 1, 4, 5]),
    affine("image, not aligned", [2, 1, 1, 5], align_corners=False),
    affine("one row", [2, 1, 1, 5]),
    affine("volume", [2, 1, 3, 4, 5]),
    affine("volume in float64", [2, 1, 3, 4, 5], "float64", align_corners=False),
    Case(
        "affine_grid",
        "computed shape",
        lambda theta, like: F.affine_grid(theta, paddle.shape(like).astype("int32")),
        Tensor((2, 3), 2, 3),
        Tensor((2, 3), 1, (4, 6), (5, 2)),
    ),
    deform("plain"),
    deform("no mask", masked=False, padding=(0, 0)),
    deform("uneven", stride=(2, 1), padding=(2, 0), dilation=(1, 2), kernel=(3, 2)),
    deform("groups", groups=3, parts=2),
    deform("deformable groups", parts=3, masked=False, kernel=(1, 1)),
    deform("whole offsets", offsets=lambda rng, shape: rng.integers(-3, 4, shape)),
    deform("extreme offsets", offsets=extreme),
    deform("float64", dtype="float64", groups=2),
]
