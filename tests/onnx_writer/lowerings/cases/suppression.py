from functools import partial

import numpy as np
from cases import Case, Tensor
from cases.boxes import proper, uniform
from paddle import _C_ops


def coarse(rng, shape):
    """Boxes that repeat, touch, lack area or are inside out."""
    corner = rng.integers(0, 4, (*shape[:-1], 2))
    return np.concatenate([corner, corner + rng.integers(-1, 4, corner.shape)], -1)


def some_odd(rng, shape):
    return np.where(rng.random((*shape[:-1], 1)) < 0.04, coarse(rng, shape), proper(rng, shape, 4))


def crowded(rng, shape):
    return np.add([0, 0, 8, 8], rng.random(shape))


def around(rng, angles, radii):
    points = 100 + rng.uniform(0, 30, (*angles.shape[:-1], 1, 2)) @ [[1], [1j]]
    points = points[..., 0] + radii * np.exp(1j * angles * rng.choice([-1, 1], points.shape[:-1]))
    return np.stack([points.real, points.imag], -1).reshape(
        *angles.shape[:-1], 2 * angles.shape[-1]
    )


def rotated(rng, shape):
    turn, opening = rng.uniform(0.1, 1.5, (2, *shape[:-1], 1))
    return around(rng, 4 * turn + opening * [0, 1, 0, 1] + [0, 0, np.pi, np.pi], 12)


def concave(rng, shape):
    angles = np.sort(rng.uniform(0, 2 * np.pi, (*shape[:-1], shape[-1] // 2)))
    return around(
        rng, angles * 0.1 + np.linspace(0, 5.2, shape[-1] // 2), rng.uniform(8, 25, angles.shape)
    )


def as_corners(rng, shape):
    return coarse(rng, shape)[..., [0, 1, 2, 1, 2, 3, 0, 3]]


def some_nan(draw):
    return lambda rng, shape: np.where(rng.random(shape) < 0.02, np.nan, draw(rng, shape))


def tied(rng, shape):
    return rng.integers(0, 6, shape) / 5


def counts(*lists):
    """The rows of each image, from whichever list has the length that is asked for."""
    return lambda rng, shape: next(found for found in lists if len(found) == shape[0])


ANY = uniform(0, 1)
TINY = partial(proper, extent=0.5)
LIMITS = {"score_threshold": 0.3, "nms_top_k": 20, "keep_top_k": 25}
MULTICLASS = {"nms_threshold": 0.3, "normalized": True, "nms_eta": 1.0, "background_label": -1}
MATRIX = {
    "post_threshold": 0.2,
    "use_gaussian": False,
    "gaussian_sigma": 2.0,
    "background_label": -1,
    "normalized": True,
}


def batch(boxes=proper, scores=ANY, dtype="float32", images=(1, 3), size=(40, 17), sides=4):
    return (
        Tensor(images, size, sides, dtype=dtype, values=boxes),
        Tensor(images, 4, size, dtype=dtype, values=scores),
    )


def rois(boxes=proper, scores=ANY, size=(30, 41), lists=([30], [9, 0, 25, 7])):
    return (
        Tensor(size, 3, 4, values=boxes),
        Tensor(size, 3, values=scores),
        Tensor(tuple(map(len, lists)), dtype="int32", values=counts(*lists)),
    )


def multiclass(what, inputs, **changes):
    def call(boxes, scores, rois_num=None):
        options = LIMITS | MULTICLASS | changes
        return _C_ops.multiclass_nms3(boxes, scores, rois_num, *options.values())

    return Case("multiclass_nms3", what, call, *inputs)


def matrix(what, inputs, **changes):
    options = (LIMITS | MATRIX | changes).values()
    return Case("matrix_nms", what, lambda *pair: _C_ops.matrix_nms(*pair, *options), *inputs)


def plain(what, boxes, threshold=0.3, size=(40, 90), dtype="float32", declined=None):
    boxes = Tensor(size, 4, dtype=dtype, values=boxes)
    return Case("nms", what, lambda x: _C_ops.nms(x, threshold), boxes, declined=declined)


CASES = [
    multiclass("plain", batch()),
    multiclass("no limits", batch(), nms_top_k=-1, keep_top_k=-1, background_label=1),
    multiclass("few kept", batch(scores=tied), nms_top_k=6, keep_top_k=3),
    multiclass("none kept", batch(), keep_top_k=0),
    multiclass("none of a class", batch(), nms_top_k=0),
    multiclass("most suppressed", batch(crowded), nms_top_k=-1, keep_top_k=5, nms_threshold=0.1),
    multiclass("negative scores", batch(scores=uniform(-1, 0.1)), score_threshold=-0.5),
    multiclass(
        "thousands", batch(size=(5100, 9), images=(1, 2)), score_threshold=0.0, nms_top_k=-1
    ),
    multiclass("nothing found", batch(), score_threshold=2.0),
    multiclass("little found", batch(), score_threshold=0.99),
    multiclass("no boxes", batch(size=(0, 1))),
    multiclass("no images", batch(images=(0, 2))),
    multiclass("odd boxes and ties", batch(coarse, tied), nms_threshold=0.5),
    multiclass("some odd boxes", batch(some_odd), nms_top_k=8),
    multiclass("NaN", batch(some_nan(proper), some_nan(ANY))),
    multiclass("pixels", batch(), normalized=False),
    multiclass("odd pixels", batch(coarse, tied), normalized=False, nms_threshold=0.5),
    multiclass("less than a pixel", batch(TINY), normalized=False, nms_threshold=0.6),
    multiclass("adaptive", batch(), nms_threshold=0.9, nms_eta=0.8, keep_top_k=-1),
    multiclass("threshold 0", batch(), nms_threshold=0.0),
    multiclass("float64", batch(dtype="float64")),
    multiclass("rotated", batch(rotated, sides=8), normalized=False, nms_threshold=0.1),
    multiclass("rotated, threshold 0", batch(rotated, sides=8), nms_threshold=0.0, keep_top_k=-1),
    multiclass("rotated, adaptive", batch(rotated, sides=8), nms_threshold=0.6, nms_eta=0.5),
    multiclass("rotated, float64", batch(rotated, dtype="float64", sides=8), keep_top_k=5),
    multiclass("rotated, no images", batch(rotated, sides=8, images=(0, 2))),
    multiclass("rotated, no boxes", batch(rotated, sides=8, size=(0, 1))),
    multiclass("corners that repeat", batch(as_corners, sides=8), nms_threshold=0.31),
    multiclass("edges that cross", batch(ANY, sides=8), nms_top_k=-1, keep_top_k=-1),
    *(multiclass(f"concave, {n} sides", batch(concave, sides=n)) for n in (16, 24, 32)),
    multiclass("rois", rois(), background_label=2, nms_top_k=-1),
    multiclass("rois with ties", rois(coarse, tied), keep_top_k=7),
    multiclass("no rois", rois(size=(0, 1), lists=([0], [0, 1]))),
    matrix("plain", batch()),
    matrix("no limits", batch(), nms_top_k=-1, keep_top_k=-1, normalized=False),
    matrix("gaussian", batch(), use_gaussian=True, gaussian_sigma=1.5, background_label=0),
    matrix("most decayed", batch(crowded), nms_top_k=-1, keep_top_k=9, post_threshold=0.0),
    matrix("several blocks", batch(size=(200, 140)), nms_top_k=-1, score_threshold=-1.0),
    matrix("odd boxes", batch(coarse), keep_top_k=-1),
    matrix("NaN boxes", batch(some_nan(proper))),
    matrix("nothing found", batch(), score_threshold=2.0),
    matrix("nothing left", batch(), post_threshold=2.0),
    matrix("float64", batch(dtype="float64"), use_gaussian=True),
    plain("plain", proper),
    plain("odd boxes", some_nan(coarse), 0.5),
    plain("threshold 0", coarse, 0.0),
    plain("no boxes", proper, size=(0, 1)),
    plain("float64", some_odd, dtype="float64"),
    plain("negative threshold", proper, -0.5, declined="negative"),
]
