"""Save the tests' Paddle models: python models.py OUT_DIR."""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.static.nn import cond, while_loop

MODELS = {}


def model(build):
    MODELS[build.__name__] = build
    return build


class Parts:
    def __init__(self):
        self.random = np.random.default_rng(1)
        self.inputs, self.arrays, self.weights = [], {}, 0

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype("float32")

    def input(self, name, array, dynamic=(0,)):
        shape = [-1 if axis in dynamic else size for axis, size in enumerate(array.shape)]
        self.inputs.append(paddle.static.data(name, shape, array.dtype.name))
        self.arrays[name] = array
        return self.inputs[-1]

    def rows(self):
        return paddle.tanh(self.linear(self.input("x", self.noise(3, 6))))

    def picture(self, size=8):
        return F.relu(self.conv(self.input("x", self.noise(1, 3, size, size))))

    def weight(self, array):
        self.weights += 1
        initializer = paddle.nn.initializer.Assign(array)
        attribute = paddle.ParamAttr(name=f"layer_{self.weights}.w_0", initializer=initializer)
        return paddle.create_parameter(list(array.shape), "float32", attr=attribute)

    def linear(self, x, width=6):
        return paddle.matmul(x, self.weight(self.noise(x.shape[-1], width) * 0.6))

    def conv(self, x, **options):
        weight = self.weight(self.noise(4, x.shape[1], 3, 3) * 0.25)
        return F.conv2d(x, weight, **{"padding": 1, **options})

    def norm(self, x):
        mean, scale, bias = (self.weight(self.noise(4)) for _ in range(3))
        return F.batch_norm(x, mean, self.weight(self.noise(4) ** 2 + 0.1), scale, bias)


def loop(times, body, state):
    first, last = paddle.full([1], 0, "int64"), paddle.full([1], times, "int64")
    return while_loop(lambda i, _: i < last, lambda i, s: [i + 1, body(s)], [first, state])[1]


@model
def convnet(parts):
    x = F.hardswish(parts.norm(parts.conv(parts.picture())))
    gate = F.hardsigmoid(parts.conv(F.adaptive_avg_pool2d(x, 1)))
    x = F.relu(parts.norm(parts.conv(x * gate, stride=2)) + F.max_pool2d(x, 2))
    x = F.dropout(parts.conv(x), 0.5, training=False)
    return F.softmax(parts.linear(x.flatten(1)))


@model
def pooled(parts):
    return F.adaptive_avg_pool2d(F.hardswish(parts.picture()), 2)


@model
def leaky(parts):
    return parts.conv(F.leaky_relu(parts.conv(parts.picture()), 0.2))


@model
def gelu_pair(parts):
    x = parts.linear(parts.rows(), 24) * 2
    return [parts.linear(F.gelu(x)), parts.linear(F.gelu(x, approximate=True))]


@model
def two_faults(parts):
    x = paddle.roll(parts.rows(), 8, axis=1)
    return parts.linear(F.gelu(parts.linear(x, 24) * 2, approximate=True))


@model
def masked(parts):
    x = parts.rows()
    return x + F.relu(paddle.roll(x, 8, axis=1) - 5)


@model
def old_equal(parts):
    x = parts.linear(parts.rows())
    return paddle.equal(x, F.relu(x)).astype("float32") * x


@model
def rank_at_output(parts):
    return paddle.logsumexp(parts.rows())


@model
def rank_absorbed(parts):
    x = parts.rows()
    return x - paddle.logsumexp(x)


@model
def tie_at_output(parts):
    return paddle.argsort(F.relu(parts.linear(parts.rows(), 48)), axis=1)


@model
def tie_absorbed(parts):
    x = F.relu(parts.linear(parts.rows(), 48))
    return paddle.take_along_axis(x, paddle.argsort(x, axis=1), 1, broadcast=False)


@model
def near_ties(parts):
    x = parts.linear(parts.rows(), 32)
    return paddle.argmax(paddle.exp(x) * paddle.exp(-x) * 3, axis=1)


@model
def cancelling_sum(parts):
    x = parts.input("x", parts.noise(2, 20000))
    return paddle.sum(x - paddle.mean(x, axis=1, keepdim=True), axis=1)


@model
def faint_sigmoid(parts):
    return F.sigmoid(parts.rows() - 12)


@model
def magnified_sigmoid(parts):
    return paddle.log(F.sigmoid(parts.rows() - 12))


@model
def three_refusals(parts):
    x = parts.picture()
    x = F.celu(parts.conv(x, padding="SAME", dilation=2))
    return paddle.roll(F.interpolate(x, scale_factor=2), 19, axis=3)


@model
def missing_indices(parts):
    return list(F.max_pool2d(parts.picture(), 2, return_mask=True))


@model
def bad_squeeze(parts):
    return paddle.tanh(paddle.squeeze(parts.rows(), axis=0))


@model
def baked_size(parts):
    """Right at a batch of one only."""
    return paddle.tanh(paddle.squeeze(parts.input("x", parts.noise(1, 6)), axis=0))


@model
def healthy_loop(parts):
    x, weight = parts.rows(), parts.weight(parts.noise(6, 6) * 0.3)
    return loop(30, lambda s: paddle.tanh(paddle.matmul(s, weight) + x), x * 2)


@model
def late_fault(parts):
    """Halving from 1000, the state first falls to the threshold at iteration 9."""
    start = paddle.abs(parts.rows()) + 1000
    return loop(12, lambda s: F.thresholded_relu(s * 0.5, 1.0, value=3.0), start)


@model
def nested_fault(parts):
    def inner(s):
        return cond(s.sum() < 1e9, lambda: paddle.roll(s, 7, axis=1) * 0.5, lambda: s * 2)

    return loop(2, lambda s: loop(3, inner, s + 1), parts.rows())


@model
def stale_state(parts):
    x = parts.rows()
    return loop(3, lambda s: paddle.tanh(s) + x, x)


@model
def short_loop(parts):
    """The fill value is lost, and with it the moment at which the loop ends."""
    x = paddle.full([1], 1.0) + parts.input("x", np.zeros(1, "float32"), ())

    def body(s):
        return [s + F.thresholded_relu(s, 100.0, value=1.0) + 1]

    return while_loop(lambda s: s < 10, body, [x])[0]


@model
def untaken_refusal(parts):
    x = parts.rows()
    return cond(x.sum() < 1e9, lambda: paddle.sin(x), lambda: F.celu(paddle.cos(x)))


@model
def endless(parts):
    x = parts.rows()
    return while_loop(lambda s: s.sum() < 1e9, lambda s: [paddle.tanh(s)], [x])[0]


@model
def noisy(parts):
    x = parts.rows()
    return paddle.tanh(x + paddle.randn([1, 6]))


@model
def huge(parts):
    return paddle.tanh(parts.rows() * 1e6 * 1e-6)


@model
def lookup(parts):
    ids = parts.input("ids", np.array([[1, 4], [0, 9]]), (0, 1))
    scale = parts.input("scale", np.array(2.0, "float32"), ())
    return F.embedding(ids, parts.weight(parts.noise(10, 4))) * scale


@model
def narrow_fault(parts):
    """Wrong only for operands below a threshold so low that no synthetic data reaches it."""
    x = parts.input("x", np.full((2, 3), -3e12, "float32"))
    return F.thresholded_relu(x, -1e12, value=5.0)


def save(name, folder):
    parts, main, startup = Parts(), paddle.static.Program(), paddle.static.Program()
    with (
        paddle.static.scope_guard(paddle.static.Scope()),
        paddle.static.program_guard(main, startup),
    ):
        outputs = MODELS[name](parts)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        prefix = str(folder / "inference")
        paddle.static.save_inference_model(prefix, parts.inputs, outputs, executor, program=main)
    np.savez(folder / "inputs.npz", **parts.arrays)


if __name__ == "__main__":
    paddle.enable_static()
    for name in MODELS:
        save(name, Path(sys.argv[1], name))
