import numpy as np
from cases import Case, Tensor
from cases.boxes import extreme, proper
from cases.proposals import ONE_IMAGE, with_lod
from cases.suppression import counts
from paddle import _C_ops
from paddle.vision import ops


def astray(rng, shape):
    """Boxes that also reach past each edge of the image, or lie outside it."""
    return proper(rng, shape, 24) - 10


def small(rng, shape):
    """Boxes of less than a cell, some of them without area."""
    corner = rng.integers(0, 20, (shape[0], 2))
    return np.concatenate([corner, corner + rng.integers(0, 3, corner.shape) / 2], -1)


def thin(rng, shape):
    """Boxes of less than a cell on one axis, and of a whole number of cells a bin on the other."""
    corner = rng.uniform(0, 8, (shape[0], 2))
    sizes = np.where(rng.integers(0, 2, (shape[0], 1)), [0.7, 8], [12, 1.3])
    return np.concatenate([corner, corner + sizes], -1)


def pooled(
    op,
    what,
    boxes=astray,
    *,
    lists=([9], [4, 0, 7]),
    dtype="float32",
    x=None,
    declined=None,
    **options,
):
    def call(*inputs):
        return getattr(ops, op)(*inputs, **{"output_size": (2, 3), "spatial_scale": 0.5} | options)

    images = tuple(map(len, lists))
    return Case(
        op,
        what,
        call,
        Tensor(images, 12, (11, 8), (9, 14), dtype=dtype, values=x),
        Tensor(tuple(map(sum, lists)), 4, dtype=dtype, values=boxes),
        Tensor(images, dtype="int32", values=counts(*lists)),
        declined=declined,
    )


def align_by_lod(x, boxes, rois_num):
    return _C_ops.roi_align(x, with_lod(boxes, rois_num), None, 2, 2, 0.25, 2, False)


def clip_by_lod(info, boxes, rois_num):
    return _C_ops.box_clip(with_lod(boxes, rois_num), info)


def whole(rng, shape):
    """Corners that are rounded from a tie, of boxes that may be inside out."""
    return rng.integers(-8, 50, shape) / 2


def info(images):
    return Tensor(images, 3, values=lambda rng, shape: [[61, 45, 2]])


NO_BOXES = [0], [0, 1]

CASES = [
    pooled("roi_align", "adaptive"),
    pooled("roi_align", "adaptive, not aligned", aligned=False),
    pooled("roi_align", "two samples", sampling_ratio=2),
    pooled("roi_align", "small", small),
    pooled("roi_align", "thin", thin, lists=([40], [4, 0, 7])),
    pooled("roi_align", "small, three samples", small, sampling_ratio=3),
    pooled("roi_align", "small, not aligned", small, aligned=False),
    pooled("roi_align", "inside out", whole, sampling_ratio=2),
    pooled("roi_align", "inside out, not aligned", whole, aligned=False),
    pooled("roi_align", "float64", dtype="float64", spatial_scale=0.3),
    pooled("roi_align", "no boxes", lists=NO_BOXES),
    Case("roi_align", "one image by LoD", align_by_lod, Tensor(1, 2, 9, 9), *ONE_IMAGE),
    Case("roi_align", "by LoD", align_by_lod, Tensor((1, 1), 2, 9, 9), *ONE_IMAGE, declined="LoD"),
    pooled("roi_pool", "plain"),
    pooled("roi_pool", "small", small, output_size=7),
    pooled("roi_pool", "ties", whole),
    pooled("roi_pool", "extreme values", x=extreme, spatial_scale=0.3),
    pooled("roi_pool", "no boxes", lists=NO_BOXES),
    pooled("roi_pool", "float64", dtype="float64", declined="float64"),
    pooled("psroi_pool", "plain"),
    pooled("psroi_pool", "small", small, output_size=2),
    pooled("psroi_pool", "ties", whole),
    pooled("psroi_pool", "outside", lambda rng, shape: proper(rng, shape) + 50),
    pooled("psroi_pool", "extreme values", x=extreme, spatial_scale=0.3),
    pooled("psroi_pool", "no boxes", lists=NO_BOXES),
    pooled("psroi_pool", "float64", dtype="float64"),
    Case("box_clip", "one image", clip_by_lod, info(1), *ONE_IMAGE),
    Case("box_clip", "by LoD", clip_by_lod, info((1, 1)), *ONE_IMAGE, declined="LoD"),
]
