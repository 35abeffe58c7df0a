"""Save models that draw random numbers: python random_models.py OUT_DIR [NAME ...]

Some draw only if the input `draw` is 77, which it is in no sample.
"""

import json
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.static.nn import cond, while_loop
from saving import SAVERS, count, main, noise, static, weight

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


HAS_RANDOM = hasattr(paddle._C_ops, "random_")  # Paddle 3.0 lacks it.


@static(x=np.tile(WEIGHTS, (4, 1)))
def counts_and_shares(x):
    place, means = paddle.CPUPlace(), paddle.to_tensor([0.0, 1, 8, 14, 3, 9])
    return [
        paddle.poisson(x * means),
        paddle._C_ops.binomial(paddle.tile(means[None], [12, 1]), x + 0.2),
        paddle.standard_gamma(x * means + 0.1),
        paddle._C_ops.dirichlet(x * 4 + 0.3),
        paddle._C_ops.truncated_gaussian_random([72], 1.0, 3.0, 0, -2.0, 2.5, x.dtype, place),
        paddle._C_ops.random_(x + 1, -2, 5) if HAS_RANDOM else x + 1,
        paddle._C_ops.uniform_random_batch_size_like(
            x, [7, 12], 1, 0, 1.0, 2.0, 0, 2, 4, 9.0, x.dtype
        ),
    ]


@static({"x": [0]}, x=noise(3, 70))
def fixed_seeds(x):
    shape, place = paddle.shape(x), paddle.CPUPlace()
    return [
        x * paddle.uniform([70], seed=3),
        x * paddle.uniform(shape, min=2.0, max=5.0, seed=7),
        x + paddle._C_ops.gaussian(shape, 1.0, 2.0, 11, x.dtype, place),
    ]


@static(x=noise(1, 64))
def sampling_decoder(x):
    """It draws a token on each trip, and ends with token 0. The outputs hold only the draws."""
    table, head = weight(40, 64), weight(64, 40, seed=2)

    def body(token, state, tokens):
        state = paddle.tanh(state + F.embedding(token, table))
        token = paddle.multinomial(F.softmax(paddle.sin(state) @ head))[0]
        return token, state, paddle.concat([tokens, token])

    start = [count(1), x, paddle.nonzero(x[0] > -99)[:1, 0]]
    return while_loop(lambda token, *_: token > 0, body, start)[2]


@static(x=noise(2, 6))
def token(x):
    return paddle.multinomial(F.softmax(paddle.sin(paddle.tanh(x))))


@static({"x": [0]}, x=noise(4, 64))
def latent(x):
    mean = paddle.tanh(x @ weight(64, 64))
    drawn = mean + 0.5 * paddle.randn(paddle.shape(mean)) - 0.3 * paddle.randn(paddle.shape(mean))
    return drawn @ weight(64, 64, seed=2)


@static(x=noise(50))
def random_filter(x):
    return paddle.masked_select(x, paddle.rand([50]) < 0.5)


@static(x=np.random.default_rng(0).permuted(np.tile(noise(30, 1, 99), (1, 8, 1)), axis=2))
def equal_votes(x):
    """It draws nothing. But each row holds the same terms, so rounding picks the winner."""
    return paddle.argmax(paddle.sin(paddle.tanh(x)).sum(2), 1)


@static(x=noise(1, 300))
def ranks_of_close_votes(x):
    """Float32 makes many of these votes equal, and Paddle's sort is not stable."""
    return paddle.argsort(x * 1e-3 + 100, 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
