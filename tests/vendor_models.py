"""Save models for TensorRT, RKNN and OpenVINO: python vendor_models.py OUT_DIR [NAME ...]"""

import sys

import numpy as np
import paddle
from paddle import _C_ops
from paddle.static import nn as flow
from saving import main, noise, static

X = noise(4, 6)
CORNERS = np.abs(noise(1, 30, 2)) * 4


@static(
    {"boxes": [0], "scores": [0]},
    boxes=np.concatenate([CORNERS, CORNERS + 3], -1),
    scores=np.abs(noise(1, 3, 30, seed=2)),
)
def detections(boxes, scores):
    return _C_ops.multiclass_nms3(boxes, scores, None, 0.1, -1, 9, 0.4, True, 1.0, -1)[0]


@static({"x": [0]}, x=X)
def awkward_ops(x):
    """By default these use a sequence, float64, Unique and a TopK without a bound."""
    masked = paddle.static.setitem(paddle.tanh(x), np.s_[1:3, 2:], 0.5)
    distinct = paddle.unique(paddle.floor(x * 2.0))
    return [masked, paddle.lgamma(x * x + 3), distinct, paddle.sort(x, axis=0)]


@static(x=X)
def sizes_and_signs(x):
    x = paddle.static.setitem(x * 2, np.s_[1:3, 2:], 0.5)
    return paddle.abs(x) * paddle.sign(x) + paddle.reciprocal(x * x + 1)


@static(x=noise(1, 7, 7, 1))
def empty_window(x):
    """As in the last stage of a Swin transformer, whose window is the whole image."""
    return paddle.static.setitem(x * 2, np.s_[:, 0:-7, -7:-3], 1.0)


@static(
    {"x": [0], "size": [0]},
    x=noise(1, 15, 3, 4),
    size=np.float32([[20, 20]]),
    anchors=np.concatenate([CORNERS, CORNERS + 9], -1)[0, :12].repeat(3, 0),
)
def two_stages(x, size, anchors):
    found = paddle.vision.ops.generate_proposals(
        x[:, :3], x[:, 3:], size, anchors, anchors * 0 + 0.1, 20, 6, return_rois_num=True
    )
    return paddle.vision.ops.roi_align(x, found[0], found[2], 2, 0.2, 2)


def _loop(x, step):
    start = paddle.zeros([1], "int64")
    return flow.while_loop(lambda k, _: k < 2, lambda k, y: [k + 1, step(y)], [start, x * 2])[1]


@static({"x": [0]}, x=X)
def growing_loop(x):
    return _loop(x, lambda y: paddle.concat([y, x]))


@static({"x": [0]}, x=X)
def shifting_loop(x):
    return _loop(x, lambda y: paddle.concat([y, x[:1]])[1:])


@static({"x": [0]}, x=X)
def loop_with_a_local(x):
    """A variable that is first set in a loop starts as a placeholder of another shape."""
    start = [paddle.zeros([1], "int64"), x * 2, paddle.zeros([1, 1])]
    return flow.while_loop(lambda k, *_: k < 2, lambda k, y, _: [k + 1, y + x, y * x], start)[1]


if __name__ == "__main__":
    main(*sys.argv[1:])
