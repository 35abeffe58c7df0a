"""Save models that are hard on small, padded or empty samples, in float16, or near 0.

python sampled_models.py OUT_DIR [NAME ...]
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from saving import main, noise, static, weight

IMAGE = {"x": [0, 2, 3]}


@static(IMAGE, x=noise(1, 3, 128, 128))
def convolution(x):
    return F.relu(F.conv2d(x, weight(2, 3, 3, 3), stride=2, padding=1))


@static(IMAGE, x=noise(1, 3, 128, 128))
def wide_kernel(x):
    return F.conv2d(x, weight(2, 3, 12, 12))


@static(IMAGE, x=noise(2, 3, 32, 32))
def two_scales(x):
    """On an empty batch, Paddle's resize leaves a result without axes."""
    fine, coarse = (F.conv2d(x, weight(128, 3, 1, 1), stride=stride) for stride in (8, 32))
    return F.interpolate(coarse, paddle.shape(fine)[2:], mode="bilinear")


@static({"x": [0, 1]}, x=noise(2, 40, 4))
def long_shift(x):
    return paddle.roll(x @ weight(4, 4), 8, 1)


@static({"x": [0, 1]}, x=noise(2, 40, 6))
def undefined_on_zeros(x):
    return x / x.abs().sum(-1, keepdim=True)


@static({"x": [0, 1]}, x=noise(2, 40, 6))
def rounding_on_zeros(x):
    """On a row of zeros the difference is rounding alone, and is then scaled to a length of 1."""
    return F.normalize(F.sigmoid(x + weight(6)) - 1 / (1 + paddle.exp(-weight(6))), axis=-1)


@static(
    {"x": [1], "cache": [1], "mask": [1]},
    x=noise(1, 4, 6),
    cache=noise(1, 10, 6),
    mask=np.ones((1, 14), "float32"),
)
def stream(x, cache, mask):
    return paddle.concat([cache, x @ weight(6, 6)], 1) * mask.unsqueeze(2)


@static({"x": [0]}, x=noise(40, 16))
def confident(x):
    return F.sigmoid(x * 12 - 16)


@static({"x": [0]}, x=noise(40, 16))
def confident_and_magnified(x):
    return [F.sigmoid(x * 12 - 16), paddle.log(F.sigmoid(x - 12))]


@static(x=noise(1, 12, 16))
def large_logits(x):
    return F.softmax(paddle.erf(x / 5000 + 0.9) * 5000)


@static({"x": [0]}, x=noise(40, 16))
def all_near_zero(x):
    return F.sigmoid(x - 14)


# A bias keeps the padded sample's zeros from these ops. Later inputs can still bring zeros.
DEAD = {"x": np.full((4, 6), -100, "float32")}


def hidden(x):
    return F.relu(x + 5) @ weight(6, 6)


@static(later=DEAD, x=noise(4, 6))
def normalised(x):
    return F.normalize(hidden(x)) @ weight(6, 6, seed=2)


@static(later=DEAD, x=noise(4, 6))
def root_mean_square(x):
    h = hidden(x)
    return h * paddle.rsqrt((h * h).mean(-1, keepdim=True) + 1e-12)


@static(later={"keep": np.zeros(4, "float32")}, x=noise(4, 4), keep=np.ones(4, "float32"))
def masked_by_a_billion(x, keep):
    return F.softmax(x @ weight(4, 4) + ((1 - keep) * -1e9).unsqueeze(1))


@static(later={"mask": np.float32([[0, -1e4] * 3] * 4)}, x=noise(4, 6), mask=np.zeros((4, 6), "f"))
def mask_with_temperature(x, mask):
    return (hidden(x) + mask) / 0.05


@static({"x": [0, 1]}, x=noise(4, 6))
def other_dtype_when_empty(x):
    return paddle.histogram(x[:, 1:], 7, -2, 2)


@static({"x": [2, 3]}, x=noise(2, 1, 4, 4), y=noise(3))
def other_rank_when_empty(x, y):
    return [paddle.cummax(paddle.linalg.svdvals(x), 1)[0], y * 2]


@static(x=noise(2, 96))
def unsorted_top_put_back(x):
    values, at = paddle.topk(x, 25, sorted=False)
    return paddle.put_along_axis(x, at, values * 2, 1)


@static(x=noise(2, 96))
def unsorted_top(x):
    return paddle.topk(x, 25, sorted=False)[0] * 2


if __name__ == "__main__":
    main(*sys.argv[1:])
