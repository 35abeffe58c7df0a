"""Models whose inputs must fit together, and models whose outputs may be empty."""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from saving import main, noise, static, traced

WIDTH, HEADS, KERNEL = 8, 2, 5


def heads(x):
    return x.reshape([0, 0, HEADS, WIDTH // HEADS]).transpose([0, 2, 1, 3])


def attended(scores, values):
    return paddle.matmul(F.softmax(scores), values).transpose([0, 2, 1, 3]).reshape([0, 0, WIDTH])


@traced(
    {"ids": (0, 1), "mask": (0, 1), "positions": (0, 1), "keys": (0, 2), "values": (0, 2)},
    ids=np.array([[3, 1]]), mask=np.ones((1, 5), "int64"), positions=np.array([[3, 4]]),
    keys=noise(1, HEADS, 3, 4), values=noise(1, HEADS, 3, 4, seed=1),
)  # fmt: skip
class Decoder(nn.Layer):
    """Its mask is as long as the past and the new tokens together."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, WIDTH), nn.Embedding(128, WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, ids, mask, positions, keys, values):
        q, k, v = map(heads, self.project(self.words(ids) + self.places(positions)).split(3, -1))
        keys, values = paddle.concat([keys, k], 2), paddle.concat([values, v], 2)
        hidden = (1 - mask.astype("float32").unsqueeze([1, 2])) * -1e4
        scores = paddle.einsum("bhnd,bhkd->bhnk", q, keys)
        return attended(scores + hidden, values), keys, values


@traced(
    {"speech": (1,), "attention": (0, 1, 2, 3), "convolution": (0, 1, 2, 3)},
    speech=noise(1, 19, 7), offset=np.array([3], "int32"), attention=noise(2, HEADS, 3, 8),
    convolution=noise(2, 1, WIDTH, KERNEL - 1),
)  # fmt: skip
class Conformer(nn.Layer):
    """As in PaddleSpeech, each cache holds all layers, has no static axis, and may be empty."""

    def __init__(self):
        super().__init__()
        self.subsample, self.embed = nn.Conv2D(1, 2, 3, 2), nn.Linear(6, WIDTH)
        self.register_buffer("places", paddle.to_tensor(noise(1, 500, WIDTH)))
        self.project = nn.LayerList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(2))
        self.mix = nn.LayerList(nn.Conv1D(WIDTH, WIDTH, KERNEL, groups=WIDTH) for _ in range(2))

    def forward(self, speech, offset, attention, convolution):
        x = self.embed(self.subsample(speech.unsqueeze(1)).transpose([0, 2, 1, 3]).flatten(2))
        past = paddle.shape(attention)[2].astype("int32")
        length = past + paddle.shape(x)[1].astype("int32")
        places = heads(self.places[:, offset - past : offset - past + length])
        attentions, convolutions = [], []
        for layer in range(2):
            q, k, v = map(heads, self.project[layer](x).split(3, -1))
            if paddle.shape(attention)[0] > 0:
                keys, values = attention[layer : layer + 1].split(2, -1)
                k, v = paddle.concat([keys, k], 2), paddle.concat([values, v], 2)
            attentions.append(paddle.concat([k, v], -1))
            scores = paddle.matmul(q, k, transpose_y=True)
            x += attended(scores + paddle.matmul(q, places, transpose_y=True), v)
            h = x.transpose([0, 2, 1])
            if paddle.shape(convolution)[2] == 0:
                h = F.pad(h, [KERNEL - 1, 0], data_format="NCL")
            else:
                h = paddle.concat([convolution[layer], h], 2)
            convolutions.append(h[:, :, 1 - KERNEL :])
            x += self.mix[layer](h).transpose([0, 2, 1])
        return x, paddle.concat(attentions), paddle.stack(convolutions)


@static({"new": (0,), "past": (0,), "mask": (0,)}, new=noise(2, 4), past=noise(3, 4), mask=noise(5))
def not_inferred(new, past, mask):
    """Paddle infers no shape for the scores."""
    keys = paddle.concat([past, new])
    return paddle.matmul(paddle.einsum("...nd,...kd->...nk", new, keys) + mask, keys)


@static({"x": (0,), "cache": (0, 1)}, x=noise(3, 9), cache=noise(3, 9))
def hidden_width(x, cache):
    """No symbolic shape tells how wide the cache is."""
    past = cache.flatten().reshape([-1, 9])
    both = paddle.concat([past, x])
    return [both.sum(0), both]


@static({"x": (0,)}, x=noise(3, 4))
def nothing_found(x):
    return [F.relu(x), paddle.nonzero(x > 1e6)]


@static({"x": (0,)}, x=noise(3, 4))
def always_empty(x):
    return [F.relu(x), paddle.zeros([0, 4])]


@static({"x": (0, 1)}, x=noise(1, 4))
def long_only(x):
    return [F.relu(x), x[:, 40:]]


if __name__ == "__main__":
    main(*sys.argv[1:])
