from functools import partial

import numpy as np
from cases import Case, Tensor
from paddle import _C_ops
from paddle.vision import ops


def proper(rng, shape, extent=40):
    corner = rng.uniform(0, extent, (*shape[:-1], 2))
    return np.concatenate([corner, corner + rng.uniform(0.1, 1, corner.shape) * extent], -1)


def uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape)


def extreme(rng, shape):
    special = rng.choice([np.nan, np.inf, -np.inf, 100, -100], shape)
    return np.where(rng.random(shape) < 0.1, special, rng.standard_normal(shape))


def yolo(what, images=(1, 3), dtype="float32", values=None, **changes):
    options = {"anchors": [10, 13, 16, 30, 33, 23], "conf_thresh": 0.3, "downsample_ratio": 32}
    x = Tensor(
        images, 3 * (7 + ("iou_aware" in changes)), (3, 5), (4, 2), dtype=dtype, values=values
    )
    sizes = Tensor(images, 2, dtype="int32", values=uniform(50, 400))
    return Case("yolo_box", what, partial(ops.yolo_box, class_num=2, **options | changes), x, sizes)


def prior(what, dtype="float32", sizes=((3, 5), (4, 2)), **options):
    x, image = Tensor(1, 2, *sizes, dtype=dtype), Tensor(1, 3, (24, 50), (32, 21), dtype=dtype)
    return Case(
        "prior_box", what, partial(ops.prior_box, min_sizes=[4.0, 9.0], **options), x, image
    )


def coder(what, target, variance=None, dtype="float32", priors=(5, 3), **options):
    def call(prior, target, variances=variance):
        kind = "decode_center_size" if len(target.shape) == 3 else "encode_center_size"
        return ops.box_coder(prior, variances, target, kind, **options)

    return Case(
        "box_coder",
        what,
        call,
        Tensor(priors, 4, dtype=dtype, values=proper),
        Tensor(*target, 4, dtype=dtype, values=proper if len(target) == 1 else None),
        *([] if variance else [Tensor(priors, 4, dtype=dtype, values=uniform(0.1, 0.3))]),
    )


def anchors(what, ratios, stride, offset=0.5, dtype="float32"):
    def call(x):
        return _C_ops.anchor_generator(x, [32.0, 48.0], ratios, VARIANCE, stride, offset)

    return Case("anchor_generator", what, call, Tensor(1, 2, (3, 5), (4, 1), dtype=dtype))


RATIOS = {"aspect_ratios": [2.0, 1.0, 0.5, 3.0], "max_sizes": [8.0, 14.0]}
VARIANCE = [0.1, 0.1, 0.2, 0.3]

CASES = [
    yolo("plain"),
    yolo("scaled and not clipped", scale_x_y=1.05, clip_bbox=False),
    yolo("aware of overlap", iou_aware=True, iou_aware_factor=0.4),
    yolo("faint", conf_thresh=1e-7, values=uniform(-18, -4)),
    yolo("extreme values", values=extreme),
    yolo("float64", dtype="float64", iou_aware=True),
    yolo("no images", images=(0, 1)),
    prior("plain"),
    prior("static", sizes=(4, 4), clip=True),
    prior("ratios", **RATIOS),
    prior("flipped, large first", flip=True, min_max_aspect_ratios_order=True, **RATIOS),
    prior("steps", steps=[7.0, 5.0], offset=0.25, clip=True, variance=VARIANCE),
    prior("one step", steps=[7.0, 0.0]),
    prior("float64", dtype="float64", **RATIOS),
    anchors("plain", [0.5, 1.0, 3.0], [16.0, 16.0]),
    anchors("unequal strides", [2.0], [8.0, 5.0], offset=0.25),
    anchors("float64", [0.5, 1.0], [16.0, 16.0], dtype="float64"),
    coder("decode", [(2, 4), (5, 3)]),
    coder("decode along axis 1", [(5, 3), 2], axis=1, box_normalized=False),
    coder("decode with listed variances", [2, (5, 3)], VARIANCE),
    coder("decode float64", [2, (5, 3)], dtype="float64"),
    coder("decode nothing", [(0, 2), (5, 3)]),
    coder("encode", [(2, 6)]),
    coder("encode pixels", [(2, 6)], VARIANCE, box_normalized=False),
    coder("encode float64", [(2, 6)], VARIANCE, dtype="float64"),
]
