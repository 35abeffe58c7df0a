"""Save models that tempt a wrong answer: python subtle_models.py OUT_DIR [NAME ...]"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.static import nn as flow
from saving import main, noise, old_op, static, weight

X = noise(4, 8)
IMAGE = noise(1, 3, 6, 6)
MASK = np.where(np.arange(8) < 2, 0, -200).astype("float32")


@static(x=X, mask=MASK)
def masked_softmax(x, mask):
    return F.softmax(x @ weight(8, 8) + mask)


@static(x=X, mask=MASK)
def log_of_masked_softmax(x, mask):
    return paddle.log(F.softmax(x + mask))


def _suppress(boxes, scores):
    found = paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.3, 20, 10, 0.5, True, 1.0, -1)
    return [found[0], found[2]]


CORNERS = np.abs(noise(1, 9, 2)) * 20
BOXES = np.concatenate([CORNERS, CORNERS + 15], 2)
SCORES = np.random.default_rng(0).uniform(0, 1, (1, 2, 9)).astype("float32")


@static({"boxes": [0], "scores": [0]}, boxes=BOXES, scores=SCORES)
def detector(boxes, scores):
    return _suppress(boxes, scores)


@static(image=IMAGE, boxes=BOXES, scores=SCORES)
def detector_that_upsamples(image, boxes, scores):
    return [F.interpolate(image, scale_factor=2.0), *_suppress(boxes, scores)]


@static(x=X, ceiling=np.float32([9]))
def bounded(x, ceiling):
    return paddle.clip(x, -0.5, ceiling)


@static(x=noise(1, 2, 3, 3, 3))
def zero_padded(x):
    return F.pad(x, [1, 0, 1, 0, 1, 0], data_format="NCDHW")


@static(x=noise(2, 3, 8))
def last_axis_spectrum(x):
    return paddle.fft.rfft(x).abs()


@static(x=noise(4, 8))
def turned_spectrum(x):
    return paddle.fft.rfft(x).transpose([1, 0]).abs()


@static(n=np.array(4, "int64"))
def scalar_branches(n):
    zero, one, two = (paddle.full([], k, "int64") for k in (0, 1, 2))

    def step(i, n):
        return paddle.add(i, one), flow.cond(i < one, lambda: n + 5, lambda: n + 7)

    return flow.while_loop(lambda i, _: i < two, step, [zero, n])[1]


@static(x=X, n=np.array(2, "int64"))
def bound_before_loop(x, n):
    limit, one = n + 1, paddle.full([], 1, "int64")
    start = paddle.full([], 0, "int64")

    def step(i, x):
        return paddle.add(i, one), paddle.tanh(x)

    return flow.while_loop(lambda i, _: i < limit, step, [start, x])[1]


@static(x=X)
def squares_overflow(x):
    large = paddle.tanh(x @ weight(8, 8)) @ (weight(8, 8, seed=2) * 900.0)
    return F.sigmoid(large * paddle.rsqrt((large * large).mean(-1, keepdim=True)))


@static({"x": [0, 1, 2]}, x=noise(1, 4, 1))
def stacked_axes(x):
    return paddle.squeeze(x, [paddle.to_tensor(0), paddle.to_tensor(2)])


@static(x=X)
def needs_two_remedies(x):
    return [F.leaky_relu(x, 0.3), paddle.equal(x, x.flip(0).flip(0) * 1.5)]


@static(legacy=True, boxes=BOXES, scores=SCORES)
def declared_rows(boxes, scores):
    block = paddle.static.default_main_program().global_block()
    out, index, rows = (block.create_var(dtype=t) for t in ("float32", "int32", "int32"))
    attributes = {"score_threshold": 0.3, "nms_top_k": 20, "keep_top_k": 4, "nms_threshold": 0.5}
    block.append_op(
        type="multiclass_nms3",
        inputs={"BBoxes": F.relu(boxes), "Scores": F.relu(scores)},
        outputs={"Out": out, "Index": index, "NmsRoisNum": rows},
        attrs={**attributes, "background_label": -1, "normalized": True, "nms_eta": 1.0},
    )
    out.desc.set_shape([9, 6])
    return [out, rows]


@static(
    legacy=True, rename={"inference.pdmodel": "__model__", "inference.pdiparams": "__params__"}, x=X
)
def old_names(x):
    return flow.fc(x, 3)


@static(legacy=True, x=X)
def needs_offsets(x):
    block = paddle.static.default_main_program().global_block()
    out, index = (block.create_var(dtype=t) for t in ("float32", "int32"))
    outputs = {"Out": out, "MaxIndex": index}
    block.append_op(
        type="sequence_pool", inputs={"X": x}, outputs=outputs, attrs={"pooltype": "SUM"}
    )
    return out


@static(legacy=True, x=X)
def old_plain(x):
    return old_op("softsign", x)


@static(legacy=True, x=X.astype("float16"), y=X.astype("float16"))
def half_product(x, y):
    block = paddle.static.default_main_program().global_block()
    out = block.create_var(dtype="float16")
    block.append_op(
        type="matmul_v2", inputs={"X": x, "Y": y}, outputs={"Out": out}, attrs={"trans_y": True}
    )
    return out


@static({"image": [0, 2, 3], "im_shape": [0]}, image=IMAGE, im_shape=np.float32([[6, 6]]))
def described_image(image, im_shape):
    return image.sum([2, 3])[:, :2] / paddle.sqrt(im_shape - 31.5)


@static(x=X[0])
def misdeclared_inverse(x):
    values, inverse = paddle.unique(x, return_inverse=True)
    return values + inverse


if __name__ == "__main__":
    main(*sys.argv[1:])
