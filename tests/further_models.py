"""Save models of many structures: python further_models.py OUT_DIR [NAME ...]

Each becomes OUT_DIR/NAME, with its program, its weights and inputs.npz.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.static import nn as flow
from paddle.vision import ops as vision
from saving import count, main, noise, old_op, static, traced, weight

X = noise(3, 6)
TOKENS = np.array([[5, 3, 9, 1, 0, 0], [2, 7, 7, 4, 8, 6]])


# Detectors


def _detect(features, size):
    head = F.conv2d(features, weight(14, 4, 1, 1) * 3.0)
    boxes, scores = vision.yolo_box(head, size, [10, 13, 16, 30], 2, 0.01, 8)
    return boxes, scores.transpose([0, 2, 1])


@static(features=noise(1, 4, 4, 4), size=np.array([[32, 32]], "int32"))
def yolo_with_nms(features, size):
    boxes, scores = _detect(features, size)
    found = paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.3, 20, 10, 0.45, False, 1.0, -1)
    return [found[0], found[2]]


@static(features=noise(1, 4, 4, 4), size=np.array([[32, 32]], "int32"))
def nothing_detected(features, size):
    boxes, scores = _detect(features, size)
    found = paddle._C_ops.multiclass_nms3(boxes, scores, None, 2.0, 20, 10, 0.45, False, 1.0, -1)
    return [found[0], found[2]]


# Control flow


@traced({"tokens": [1]}, tokens=TOKENS[:, :2])
class GreedyDecoder(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.out = paddle.nn.Embedding(10, 8), paddle.nn.Linear(8, 10)

    def forward(self, tokens):
        while paddle.shape(tokens)[1] < 7:
            logits = self.out(paddle.tanh(self.embed(tokens).mean(1)))
            tokens = paddle.concat([tokens, logits.argmax(-1, keepdim=True)], 1)
        return tokens


@traced({"x": [0]}, x=X)
class ListLoop(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = paddle.nn.Linear(6, 6)

    def forward(self, x):
        states, state = [], paddle.zeros([6])
        for k in range(paddle.shape(x)[0]):
            state = paddle.tanh(self.cell(state) + x[k])
            states.append(state)
        return paddle.stack(states)


@traced({"x": [0]}, x=X)
class ListLoopWithFault(paddle.nn.Layer):
    def forward(self, x):
        rows = []
        for k in range(paddle.shape(x)[0]):
            rows.append(F.gelu(x[k] * 2.0, approximate=True))
        return paddle.concat(rows)


@traced(x=X)
class BranchInLoop(paddle.nn.Layer):
    def forward(self, x):
        k = count(0)
        while k < 4:
            x = paddle.sin(x) * 2.0 if k % 2 == 0 else F.gelu(x, approximate=True)
            k += 1
        return x


@traced(x=X)
class EarlyBreak(paddle.nn.Layer):
    def forward(self, x):
        k = count(0)
        while k < 50:
            x, k = x * 0.5, k + 1
            if x.abs().max() < 0.1:
                break
        return x


def _loop(times, body, state):
    return flow.while_loop(
        lambda k, _: k < times, lambda k, s: [k + 1, body(s)], [count(0), state]
    )[1]


@static(x=X)
def nested_loops(x):
    mix = weight(6, 6)
    return _loop(
        count(3), lambda a: _loop(count(2), lambda b: paddle.tanh(b @ mix), a * 1.5), x + 1
    )


@static(x=X)
def nested_loops_with_fault(x):
    def inner(b):
        return F.gelu(b + 0.5, approximate=True)

    return _loop(count(3), lambda a: _loop(count(2), inner, paddle.cos(a)), x + 1)


@static(x=X, n=np.array([0]))
def zero_trips(x, n):
    return _loop(n, lambda s: F.gelu(s, approximate=True), x * 2.0) + 1.0


@static(x=X, n=np.array([1]))
def unsupported_untaken(x, n):
    return flow.cond(n > 0, lambda: paddle.tanh(x), lambda: paddle.lgamma(x)) * 2.0


@static(x=X, n=np.array([1]))
def fault_untaken(x, n):
    return flow.cond(n > 0, lambda: paddle.tanh(x), lambda: F.gelu(x, approximate=True)) * 2.0


@static(x=X)
def long_loop(x):
    return _loop(count(300), lambda s: paddle.sin(s) + 0.1, x * 2.0)


@static(x=X)
def chaotic_loop(x):
    return _loop(count(60), lambda s: paddle.sin(s * 3.0) * 2.0, x * 2.0)


@static(x=X)
def random_in_loop(x):
    return _loop(count(3), lambda s: paddle.tanh(s + paddle.randn([3, 6])), x * 2.0)


@static(x=X, n=np.array([1]))
def rank_in_branch(x, n):
    return flow.cond(n > 0, lambda: paddle.max(x * (x[0, 0] * 2.0)), lambda: x[0, 0])


@static(x=X, n=np.array([1]))
def tie_in_branch(x, n):
    def best():
        return paddle.topk(paddle.round(x * (x[0, 0] * 0.5)), 4)[1]

    return flow.cond(n > 0, best, lambda: paddle.zeros([3, 4], "int64"))


@static(x=X)
def rank_breaks_loop(x):
    def body(y):
        return [y + F.gelu(y, approximate=True)]

    return flow.while_loop(lambda y: y.sum(1).sum(0) < 200.0, body, [x.abs()])


@static(x=X, n=np.array([1]))
def rounding_in_branch(x, n):
    def steps():
        return paddle.floor((F.sigmoid(x) + F.sigmoid(-x)) * 4.0)

    return flow.cond(n > 0, steps, lambda: x * 2.0)


@static(x=X)
def reads_its_input_again(x):
    return _loop(count(3), lambda s: paddle.tanh(s) + x, x)


@static(x=X, n=np.array([1]))
def empty_from_branch(x, n):
    return flow.cond(n > 0, lambda: paddle.nonzero(x > 99.0), lambda: paddle.nonzero(x > 0.0))


# Writes in place


@traced(x=X)
class SliceAssignment(paddle.nn.Layer):
    def forward(self, x):
        y = x * 2.0
        y[:, 1:3] = paddle.tanh(x[:, 3:5])
        y[0] = 1.0
        return y + x


@traced(x=X)
class AddInPlace(paddle.nn.Layer):
    def forward(self, x):
        y = paddle.exp(x)
        before = y * 3.0
        y.add_(x)
        return before, paddle.tanh(y)


@traced({"x": [0]}, x=X)
class FillBuffer(paddle.nn.Layer):
    def forward(self, x):
        out = paddle.zeros_like(x)
        for k in range(paddle.shape(x)[0]):
            out[k] = paddle.tanh(x[k])
        return out


@static(x=X)
def assign_to_output(x):
    y = paddle.exp(x)
    paddle.assign(paddle.sin(x), output=y)
    return y * 2.0


@static(x=X)
def counter_in_place(x):
    def body(k, s):
        return [paddle.increment(k), s + k.astype("float32")]

    return flow.while_loop(lambda k, _: k < 3, body, [count(0), x * 2.0])[1]


# Random ops, lists and unusual tensors


@static(x=X)
def random_ops(x):
    noisy = x + paddle.randn([3, 6]) * paddle.uniform([3, 6])
    return [paddle.tanh(noisy), paddle.cos(x)]


@static(x=X)
def fault_after_random(x):
    return F.gelu(x + paddle.randn([3, 6]), approximate=True)


@static(x=X)
def random_shape(x):
    return paddle.masked_select(x, paddle.rand([3, 6]) > 0.5) * 2.0


@static(x=X)
def tensor_lists(x):
    left, _, right = paddle.split(x, [1, 2, 3], axis=1)
    rows = paddle.unbind(right)
    across, down = paddle.meshgrid(rows[0], rows[2])
    return [paddle.stack([across, down]) + left, paddle.concat(paddle.chunk(x, 2, 1)[::-1], 1)]


@static(x=X)
def unsupported_after_split(x):
    left, right = paddle.split(x, [2, 4], axis=1)
    return paddle.concat([paddle.lgamma(left), F.gelu(right, approximate=True)], 1)


@static(x=X, y=noise(2))
def passed_through(x, y):
    twice = paddle.tanh(x)
    return [x, twice, twice, y]


@static(x=X)
def constant_output(x):
    return [paddle.full([2], 3.0), weight(2, 2), paddle.shape(x)]


@static(s=np.array(1.5, "float32"), n=np.array(3))
def scalars(s, n):
    return [paddle.exp(s) * n.astype("float32"), s > 1.0, (n + n).unsqueeze(0)]


@static({"x": [0]}, x=noise(0, 6), y=X)
def empty_batch(x, y):
    hidden = F.relu(x @ weight(6, 6))
    return [hidden, paddle.concat([hidden, y]).sum(0)]


@static(a=TOKENS.astype("int32"), flags=TOKENS > 4)
def integers_and_flags(a, flags):
    chosen = paddle.where(flags & (a != 7), a * a, a - 3)
    return [chosen.cumsum(1), ~flags, flags.any(1), paddle.maximum(chosen, a)]


@static(x=X.astype("float16"))
def half_precision(x):
    return paddle.concat([x, paddle.tanh(x.astype("float32") @ weight(6, 6)).astype("float16")])


@static(x=X)
def brain_float(x):
    low = x.astype("bfloat16")
    return paddle.concat([low, low]).transpose([1, 0]).astype("float32")


@static(x=X.astype("float64"))
def double_precision(x):
    return paddle.tanh(x @ x.t()).sum(1).sqrt()


@static(x=X)
def ranks_in_series(x):
    return paddle.exp(paddle.max(x)) * 2.0


@static(x=X)
def rank_before_fault(x):
    return F.gelu(paddle.max(x), approximate=True)


@static(x=X)
def array_grows_in_loop(x):
    array = paddle.tensor.create_array("float32")
    paddle.tensor.array_write(x * 2.0, count(0), array)

    def body(k):
        last = paddle.tensor.array_read(array, k)
        paddle.tensor.array_write(paddle.tanh(last), k + 1, array)
        return [k + 1]

    flow.while_loop(lambda k: k < 3, body, [count(0)])
    return paddle.concat(array)


@static(x=X)
def array_overwritten(x):
    array = paddle.tensor.create_array("float32")
    for value in (x * 2.0, paddle.sin(x)):
        paddle.tensor.array_write(value, count(0), array)
    return paddle.concat(array)


@static(x=X)
def spectrum(x):
    return paddle.fft.rfft(paddle.tanh(x)).abs() + 1.0


@traced(x=X)
class ReturnsItsInput(paddle.nn.Layer):
    def forward(self, x):
        return x, F.gelu(x, approximate=True)


# Sequence models


@traced({"tokens": [0, 1]}, tokens=TOKENS)
class MaskedEncoder(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = paddle.nn.Embedding(10, 16, 0), paddle.nn.Embedding(64, 16)
        self.block = paddle.nn.TransformerEncoderLayer(16, 2, 32, activation="gelu")

    def forward(self, tokens):
        mask = (tokens == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        places = paddle.cumsum(paddle.ones_like(tokens), 1) - 1
        hidden = self.block(self.words(tokens) + self.places(places), mask)
        return hidden, paddle.tanh(hidden[:, 0])


@traced({"x": [0, 1]}, x=noise(2, 5, 4))
class TwoWayLstm(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = paddle.nn.LSTM(4, 3, 2, direction="bidirect")

    def forward(self, x):
        out, (hidden, _) = self.lstm(x)
        return out, hidden


# Legacy files


@static({"x": [0]}, legacy=True, x=X)
def legacy_with_fault(x):
    return flow.fc(old_op("gelu", flow.fc(x, 6) * 3.0, approximate=True), 2)


OLD_NAMES = {"inference.pdmodel": "__model__", "inference.pdiparams": "__params__"}


@static({"x": [0]}, legacy=True, rename=OLD_NAMES, x=noise(2, 3, 6, 6))
def legacy_old_names(x):
    hidden = flow.batch_norm(flow.conv2d(x, 4, 3), is_test=True)
    return F.softmax(F.max_pool2d(F.relu(hidden), 2).flatten(1))


@static(legacy=True, x=X)
def legacy_without_weights(x):
    return old_op("tanh", x) * 2.0


@static(legacy=True, x=X)
def legacy_output_named_as_input(x):
    return _loop(count(3), lambda s: s * 0.5 + 1.0, x)


@static(legacy=True, x=X)
def legacy_nested_loops(x):
    def inner(b):
        return old_op("gelu", b + 0.5, approximate=True)

    return _loop(count(3), lambda a: _loop(count(2), inner, a * 0.5), x + 1.0)


@static(legacy=True, x=X)
def legacy_unset_state(x):
    """paddle.jit starts a variable that is first set inside a loop from such a constant."""
    unset = paddle.jit.dy2static.utils.create_undefined_variable()
    unset.desc.set_dtype(x.desc.dtype())
    unset.desc.set_shape(x.shape)

    def body(k, s, _):
        return [k + 1, s * 0.5, s + 1.0]

    return flow.while_loop(lambda k, *_: k < 3, body, [count(0), x * 2.0, unset])[1:]


@static(legacy=True, x=X)
def legacy_loop(x):
    mix = weight(6, 6)
    return _loop(count(3), lambda s: F.relu(s @ mix), x * 2.0)


@static({"x": [0]}, legacy=True, x=X)
def legacy_shape_list(x):
    rows = paddle.slice(paddle.shape(x), [0], [0], [1])
    return paddle.reshape(F.relu(x), [rows, 2, 3])


if __name__ == "__main__":
    main(*sys.argv[1:])
