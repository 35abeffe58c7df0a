"""Save models for --fp16 and --int8: python precision_models.py OUT_DIR [NAME ...]"""

import sys

import paddle
import paddle.nn.functional as F
from paddle.static import nn as flow
from saving import count, main, noise, static, weight


@static(x=noise(8, 12, 4, 4))
def classifier(x):
    """The convolution is faster on integers, and the small product is not."""
    features = F.relu(F.conv2d(x, weight(32, 12, 3, 3)))
    return F.softmax(paddle.matmul(features.flatten(1), weight(128, 2, seed=3)) * 4.0)


@static(x=noise(8, 32))
def cancelling(x):
    """One result is the small difference of two products, which rounded weights drown."""
    h = paddle.tanh(paddle.matmul(x, weight(32, 32)))
    near = noise(32, 8), noise(32, 8) + noise(32, 8, seed=1) / 1000
    start = (paddle.nn.initializer.Assign(values) for values in near)
    a, b = (paddle.create_parameter([32, 8], "float32", default_initializer=s) for s in start)
    return [paddle.matmul(h, a) - paddle.matmul(h, b), paddle.matmul(x, weight(32, 24))]


@static(x=noise(2, 12, 16))
def all_blank(x):
    blank = F.one_hot(count(0), 16) * 100.0
    return paddle.argmax(paddle.matmul(x, weight(16, 16)) + blank, -1)


@static(ids=(noise(4, 5) * 9).astype("int64") % 20)
def looping(ids):
    table, mix = weight(20, 16), weight(16, 16)
    start = [count(0), F.embedding(ids, table)]
    h = flow.while_loop(
        lambda k, _: k < 2, lambda k, h: [k + 1, paddle.tanh(paddle.matmul(h, mix))], start
    )[1]
    unused = weight(16, 16, seed=2)
    return flow.cond(paddle.all(ids >= 0), lambda: h * 2.0, lambda: paddle.matmul(h, unused))


if __name__ == "__main__":
    main(*sys.argv[1:])
