"""Save models that draw random numbers: python random_models.py OUT_DIR [NAME ...]

Many draw only if the input `draw` is 77, which it is in no sample. So `fix` can prove them.
"""

import json
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.static.nn import cond, while_loop
from saving import SAVERS, count, main, noise, static

WEIGHTS = np.tile(np.array([0.5, 0, 0.3, 0.15, 0, 0.05], "float32"), (3, 1))
OFF = np.array(1)


def when(draw, function, like):
    return cond(draw == 77, lambda: function().astype("float32"), lambda: paddle.zeros_like(like))


def in_training(function):
    """Paddle sets is_test when it saves a model, but older releases and toolkits did not."""

    def save(folder, plain=SAVERS[function.__name__]):
        arrays, file = plain(folder), folder / "inference.json"

        def train(entry):
            return (
                entry | {"AT": entry["AT"] | {"D": False}} if entry.get("N") == "is_test" else entry
            )

        file.write_text(json.dumps(json.loads(file.read_text(), object_hook=train)))
        return arrays

    SAVERS[function.__name__] = save


@static({"x": [0]}, x=WEIGHTS, draw=OFF, k=np.array([2], "int32"))
def tokens(x, draw, k):
    return [
        when(draw, lambda: paddle.multinomial(x), x[:, :1]),
        when(draw, lambda: paddle.multinomial(x, 3), x[:, :3]),
        when(draw, lambda: paddle.multinomial(x, 4, True), x[:, :4]),
        when(draw, lambda: paddle.multinomial(x[0], 4, True), x[0, :4]),
        when(draw, lambda: paddle.multinomial(x, k, True)[:, :1], x[:, :1]),
    ]


@static(x=np.full((2, 6), 1 / 6, "float32"))
def equal_chances(x):
    """With equal weights, it does not show whether their logarithm was taken."""
    return paddle.multinomial(x)


@static(x=WEIGHTS, draw=OFF)
def token_if_asked(x, draw):
    return when(draw, lambda: paddle.multinomial(x), x[:, :1])


@static(x=WEIGHTS)
def tokens_in_loop(x):
    def body(step, total):
        return step + 1, total + paddle.multinomial(x)

    start = [count(0), paddle.zeros([3, 1], "int64")]
    return while_loop(lambda step, _: step < 40, body, start)[1]


@static(x=noise(4, 50))
def healthy_draws(x):
    seeded = paddle.uniform([4, 50], min=2.0, max=5.0, seed=7)
    return [x + paddle.normal(1.0, 2.0, [4, 50]), x * seeded, paddle.empty([4, 50])]


@static(x=noise(8), draw=OFF)
def two_noises(x, draw):
    return [when(draw, lambda: x * 0 + paddle.randn([8]), x) for _ in range(2)] + [
        when(draw, lambda: x * 0 + paddle.randn([8]) - paddle.randn([8]), x)
    ]


@static(x=noise(8), draw=OFF)
def repair_after_draw(x, draw):
    """The draw reads only constants, and the converter has no export of what follows it."""
    return when(draw, lambda: x + paddle.lgamma(paddle.uniform([8], min=1.0, max=3.0)), x)


@in_training
@static({"x": [0]}, x=WEIGHTS, draw=OFF)
def other_draws(x, draw):
    functions = [
        lambda: paddle.bernoulli(x),
        lambda: x * 0 + paddle.randint(-2, 5, [6]).astype("float32"),
        lambda: x * 0 + paddle.randperm(6).astype("float32"),
        lambda: paddle.uniform(paddle.shape(x), min=-2.0, max=3.0).reshape([-1, 6]),
        lambda: paddle.normal(1.0, 0.3, paddle.shape(x)).reshape([-1, 6]),
        lambda: F.dropout(x, 0.3),
        lambda: F.dropout(x, 0.3, mode="downscale_in_infer"),
        lambda: F.rrelu(x - 0.4),
        lambda: F.gumbel_softmax(x, 0.5),
        lambda: F.gumbel_softmax(x, hard=True),
        lambda: paddle._C_ops.exponential_(x + 1, 2.0),
        lambda: paddle._C_ops.uniform_inplace(x, -1.0, 2.0, 0, 0, 0, 0.0),
        lambda: paddle._C_ops.gaussian_inplace(x, 1.0, 2.0, 0),
    ]
    return [when(draw, function, x) for function in functions]


if __name__ == "__main__":
    main(*sys.argv[1:])
