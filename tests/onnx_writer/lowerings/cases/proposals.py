from functools import partial

import numpy as np
from cases import Case, Tensor
from cases.boxes import proper, uniform
from cases.suppression import ANY, coarse, counts, some_nan, tied
from paddle import _C_ops
from paddle.vision import ops


def generate(what, dtype="float32", sizes=None, declined=None, **changes):
    options = {"pre_nms_top_n": 30, "post_nms_top_n": 12, "nms_thresh": 0.5, "min_size": 0.0}
    images, grid = (1, 3), ((4, 2), (5, 3))
    return Case(
        "generate_proposals",
        what,
        partial(ops.generate_proposals, return_rois_num=True, **options | changes),
        Tensor(images, 3, *grid, dtype=dtype),
        Tensor(images, 12, *grid, dtype=dtype),
        Tensor(images, 2, dtype=dtype, values=sizes or uniform(40, 80)),
        Tensor(*grid, 3, 4, dtype=dtype, values=proper),
        Tensor(*grid, 3, 4, dtype=dtype, values=uniform(0.1, 3)),
        declined=declined,
    )


def some_tiny(rng, shape):
    return np.array([[0.5, 0.5], [60, 50], [0.5, 70]])[: shape[0]]


def on_borders(rng, shape):
    """Squares whose side is within a few ulps of the border between two levels."""
    side = 224 * 2.0 ** rng.integers(-2, 3, shape[0]) * (1 - rng.integers(0, 40, shape[0]) * 2**-23)
    return side[:, None] * [0, 0, 1, 1]


def distribute(what, boxes, dtype="float32", lists=([90], [20, 1, 40]), refer=224, **options):
    def call(boxes, rois_num):
        return ops.distribute_fpn_proposals(boxes, 2, 5, 4, refer, rois_num=rois_num, **options)

    return Case(
        "distribute_fpn_proposals",
        what,
        call,
        Tensor(tuple(map(sum, lists)), 4, dtype=dtype, values=boxes),
        Tensor(tuple(map(len, lists)), dtype="int32", values=counts(*lists)),
    )


def with_lod(boxes, rois_num):
    """The middling boxes, with the LoD that older models use in place of rois_num."""
    return ops.distribute_fpn_proposals(boxes, 3, 5, 4, 10, rois_num=rois_num)[0][1]


def distribute_by_lod(boxes, rois_num):
    levels, _, restore = _C_ops.distribute_fpn_proposals(
        with_lod(boxes, rois_num), None, 2, 4, 3, 14, False
    )
    return levels, restore


def collect(what, scores, limit):
    def call(*levels):
        return _C_ops.collect_fpn_proposals(levels[0::3], levels[1::3], levels[2::3], limit)

    inputs = []
    for lists in ([20], [9, 12, 7]), ([6], [5, 4, 8]):
        size = tuple(map(sum, lists))
        inputs += [Tensor(size, 4), Tensor(size, 1, values=scores)]
        inputs.append(Tensor((1, 3), dtype="int32", values=counts(*lists)))
    return Case("collect_fpn_proposals", what, call, *inputs)


LARGE = partial(proper, extent=600)
ONE_IMAGE = Tensor(40, 4, values=proper), Tensor(1, dtype="int32", values=counts([40]))

CASES = [
    generate("plain"),
    generate("no limits", pre_nms_top_n=0, post_nms_top_n=0),
    generate("pixels", pixel_offset=True, min_size=4.0),
    generate("thin pixels", pixel_offset=True, nms_thresh=0.1),
    generate("adaptive", nms_thresh=0.9, eta=0.8),
    generate("images without proposals", sizes=some_tiny),
    generate("float64", dtype="float64"),
    generate("no suppression", nms_thresh=0.0, pre_nms_top_n=-1),
    generate("no suppression of the best", nms_thresh=0.0, declined="no defined order"),
    distribute("plain", LARGE),
    distribute("empty levels", proper),
    distribute("borders", on_borders),
    distribute("odd pixels", some_nan(coarse), refer=2, pixel_offset=True),
    distribute("float64", LARGE, dtype="float64"),
    distribute("images without boxes", LARGE, lists=([0], [4, 0, 9])),
    Case("distribute_fpn_proposals", "by LoD", distribute_by_lod, *ONE_IMAGE),
    collect("plain", ANY, 18),
    collect("ties", tied, 18),
    collect("all", ANY, 1000),
]
