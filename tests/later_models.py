"""Save models whose export is right on their inputs, and wrong on later ones.

python later_models.py OUT_DIR [NAME ...]
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from saving import main, noise, static, weight

IDS = np.arange(1, 25).reshape(4, 6) * 37


@static({"x": [0, 2, 3]}, later={"x": noise(1, 2, 224, 90)}, x=noise(1, 2, 64, 64))
def resize_to_fixed_size(x):
    return F.interpolate(x, size=[64, 64], mode="nearest")


@static({"x": [0, 2, 3]}, later={"x": noise(1, 2, 3, 9)}, x=noise(1, 2, 16, 16))
def halved_to_one_row(x):
    return F.interpolate(x, scale_factor=0.5, mode="bilinear")


@static({"x": [0, 1]}, later={"x": np.where(noise(3, 9) > 0, noise(3, 9), -1e4)}, x=noise(2, 9))
def masked_log_softmax(x):
    return F.log_softmax(x)


@static(later={"x": noise(4, 6)}, x=np.abs(noise(4, 6)) + 1)
def misread_slope(x):
    return F.leaky_relu(x, 0.3)


@static({"ids": [0]}, later={"ids": IDS * 10**6 + 1}, ids=IDS)
def large_ids(ids):
    return ids // 7


@static({"ids": [0]}, later={"ids": IDS * 2**22 + 1}, ids=IDS)
def latest_time(ids):
    return ids.max(1)


@static({"x": [0, 1]}, later={"at": np.array(-1)}, x=noise(2, 9, 4), at=np.array(5))
def last_position(x, at):
    return (x @ weight(4, 4))[:, at]


@static(
    {"x": [0], "scores": [0]},
    later={"scores": -np.ones(40, "float32")},
    x=noise(40, 3, 4),
    scores=noise(40),
)
def nothing_found(x, scores):
    kept = paddle.gather(x @ weight(4, 4), paddle.nonzero(scores > 0)[:, 0])
    return kept.flatten(1) @ weight(12, 2)


@static(
    {"past": [0, 1, 2]},
    later={"past": np.zeros((0, 0, 0), "float32")},
    x=noise(3, 4),
    past=noise(2, 5, 4),
)
def first_chunk(x, past):
    return x @ weight(4, 4) + paddle.shape(past[:1].squeeze(0))[1].astype("float32")


@static(later={"x": noise(4, 6) * 0}, x=noise(4, 6))
def masked_angle(x):
    least = paddle.cummin(x, 1)[0]
    return [paddle.atan2(paddle.exp(x), x), paddle.atan2(least, least)]


@static(later={"x": noise(4, 6) * 0}, x=noise(4, 6))
def chosen_angle(x):
    return paddle.atan2(paddle.where(x < 1, x, x * 2), paddle.cos(x) - 2)


@static(later={"x": np.where(noise(4, 6) > 0, noise(4, 6), -1e4)}, x=noise(4, 6) / 9)
def logarithm_of_softmax(x):
    return paddle.log(F.softmax(x).transpose([1, 0]))


@static(later={"x": np.where(noise(4, 6) > 0, noise(4, 6), -1e4)}, x=noise(4, 6) / 9)
def attended(x):
    return F.softmax(x).astype("bool")


@static(later={"x": noise(4, 6) - 30}, x=noise(4, 6))
def sign_after_a_branch(x):
    y = F.swish(x)
    return paddle.sign(paddle.static.nn.cond(x.sum() > 0, lambda: paddle.fmax(y, x), y.clone))


@static({"x": [2]}, later={"x": np.round(noise(9, 4, 14) * 4)}, x=noise(9, 4, 9))
def whole_part_of_the_middle(x):
    return paddle.trunc(F.interpolate(x, size=[1], mode="linear", data_format="NCW"))


@static({"x": [0]}, later={"x": noise(0, 2, 4, 6)}, x=noise(3, 2, 4, 6))
def patches_of_no_crops(x):
    return F.unfold(x, 2, 2)


@static({"x": [0, 2, 3]}, later={"x": noise(0, 12, 0, 6)}, x=noise(4, 12, 4, 6))
def shifted_nothing(x):
    return F.temporal_shift(x, 2).sum([0, 3])


@static({"x": [0]}, x=noise(3, 4, 4))
def largest_rank(x):
    return paddle.amax(paddle.linalg.matrix_rank(x, atol=0.0, rtol=0.1))


@static({"x": [0]}, later={"x": noise(0, 6)}, x=noise(3, 6))
def empty_beside_weights(x):
    return paddle.dist(x, weight(6), -np.inf)


@static({"x": [0]}, x=noise(5, 3))
def indexed(x):
    """Paddle accepts indices into an empty tensor, and ids outside a table."""
    at = (x.sum(0, keepdim=True) > 1e6).astype("int64")
    words = F.embedding(at * 2, weight(5, 4), padding_idx=1)
    return [paddle.take_along_axis(x, at, 0, broadcast=False), words]


@static({"x": [0, 2, 3], "grid": [0]}, x=noise(2, 2, 5, 6), grid=noise(2, 3, 3, 2))
def sampled_on_a_grid(x, grid):
    return F.grid_sample(x, grid)


@static({"x": [0]}, x=noise(40))
def best_of_the_batch(x):
    """Only a batch that holds a sample twice has equal values."""
    return paddle.topk(x, 30)[1]


@static({"x": [2]}, later={"x": noise(1, 2, 1, 6)}, x=noise(1, 2, 8, 6))
def patches_of_one_row(x):
    return F.unfold(x, 2, 2)


@static({"x": [0]}, later={"x": noise(0)}, x=noise(6))
def mode_of_nothing(x):
    return list(paddle.mode(x))


@static(x=noise(4, 6))
def precise_cosine(x):
    return paddle.cos(x.astype("float64"))


@static({"x": [0]}, x=np.tanh(noise(4, 6)))
def within_one(x):
    return paddle.acos(x)


@static({"ids": [0]}, ids=np.arange(4))
def small_vocabulary(ids):
    return F.embedding(ids, weight(9, 4))


@static({"boxes": [0]}, boxes=np.float32([[-1, 5, 22, 23], [4, 9, 20, 31]]), x=noise(1, 2, 8, 8))
def pooled_boxes(boxes, x):
    count = paddle.shape(boxes)[:1].astype("int32")
    return paddle.vision.ops.roi_align(x, boxes, count, 2)


@static({"x": [0]}, x=noise(4, 40))
def best_few(x):
    return paddle.topk(x @ weight(40, 40), 9)[1]


@static({"x": [0, 2, 3]}, x=noise(1, 3, 16, 16))
def healthy(x):
    x = F.max_pool2d(F.relu(F.conv2d(x, weight(4, 3, 3, 3), padding=1)), 2)
    return F.softmax(F.adaptive_avg_pool2d(F.sigmoid(x), 1).flatten(1) @ weight(4, 5))


if __name__ == "__main__":
    main(*sys.argv[1:])
