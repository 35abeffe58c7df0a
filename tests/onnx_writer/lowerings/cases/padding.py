from functools import partial

import paddle.nn.functional as F
from cases import Case, Tensor

IMAGE, VOLUME = Tensor((2, 0), 3, (5, 7), (6, 4)), Tensor(2, (3, 4), 4, (5, 3), 3)
PADDINGS = Tensor(6, dtype="int32", values=lambda rng, shape: rng.integers(-1, 3, shape))


def pad(op, what, tensor, sizes, **options):
    return Case(op, f"{what} by {sizes}, {options}", partial(F.pad, pad=sizes, **options), tensor)


CASES = [
    pad("pad", "every axis", IMAGE, [0, 1, 2, 0, 1, 1, 0, 3], value=0.3),
    pad("pad", "nothing", Tensor((2, 3)), [0, 0]),
    pad("pad", "an empty axis", Tensor((0, 2), 2), [1, 2, 0, 1], value=2.0),
    pad("pad", "int64", Tensor((2, 3), 2, dtype="int64"), [1, 0, 0, 2], value=-7),
    pad("pad", "float64", Tensor((2, 3), dtype="float64"), [1, 2], value=float("-inf")),
    Case("pad", "computed value", lambda x, v: F.pad(x, [1, 2], value=v), Tensor(3), Tensor(1)),
    pad("pad3d", "image", IMAGE, [1, 2, 0, 1], value=0.5),
    pad("pad3d", "image", IMAGE, [1, 2, 0, 1], value=float("-inf")),
    pad("pad3d", "int64", Tensor(1, 2, (3, 4), dtype="int64"), [1, 2], value=3),
    pad("pad3d", "more than the axis", IMAGE, [9, 13, 0, 8], mode="circular"),
    pad("pad3d", "more than the axis", IMAGE, [9, 13, 0, 8], mode="replicate"),
    pad("pad3d", "crop past the axis", IMAGE, [-5, 6, 0, 0], value=2.0),
]
for mode in ("constant", "reflect", "replicate", "circular"):
    CASES += [
        pad("pad3d", "image", IMAGE, [1, 3, 2, 0], mode=mode),
        pad("pad3d", "image", IMAGE, [-2, 3, 4, -1], mode=mode),
        pad("pad3d", "float64", Tensor(2, (4, 6), 3, dtype="float64"), [2, 1], mode=mode),
        pad("pad3d", "volume", VOLUME, [1, 2, 0, 1, 2, 0], mode=mode, data_format="NDHWC"),
        Case("pad3d", f"computed, {mode}", partial(F.pad, mode=mode), VOLUME, PADDINGS),
    ]
