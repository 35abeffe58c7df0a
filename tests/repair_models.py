"""Save models that are hard to mend: python repair_models.py OUT_DIR [NAME ...]"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import _C_ops
from paddle.static import nn as flow
from saving import main, noise, static, weight

X = noise(4, 6)
IMAGE = noise(1, 3, 10, 12)


def stored(values):
    values = np.asarray(values, "float32")
    start = paddle.nn.initializer.Assign(values)
    return paddle.create_parameter(list(values.shape), "float32", default_initializer=start)


@static({"x": [0, 2, 3]}, x=noise(1, 3, 6, 6))
def pyramid(x):
    pooled = F.adaptive_avg_pool2d(F.conv2d(x, weight(4, 3, 1, 1)), 3)
    return F.interpolate(pooled, paddle.shape(x)[2:], mode="bilinear")


@static(x=noise(1, 7, 7, 1))
def window_mask(x):
    return paddle.static.setitem(x * 2.0, (slice(None), slice(0, 3), slice(2, 5)), 1.0)


@static(x=X, edges=np.int64([[0, 1, 3, 3], [1, 2, 0, 1]]))
def forces(x, edges):
    """These ops leave placeholders for their gradient ops."""
    x.stop_gradient = False
    h = F.dropout(paddle.einsum("ij,kj->ik", x, weight(3, 6)), training=False)
    h = paddle.geometric.send_u_recv(h, edges[0], edges[1])
    return paddle.static.gradients([h * h], [x])


@static(x=X / 8)
def threshold_out_of_reach(x):
    return F.softplus(x, 2.0, 1.5)


@static(x=np.abs(X))
def wrong_where_untaken(x):
    return flow.cond(paddle.all(x * x >= 0), lambda: x * 2.0, lambda: F.gelu(x, approximate=True))


@static(x=X)
def cannot_be_forced(x):
    return flow.cond(
        paddle.all(x * x >= 0),
        lambda: x * 2.0,
        lambda: F.gelu(paddle.index_select(x, paddle.to_tensor([0, 1, 2, 9])), approximate=True),
    )


@static(x=X, at=np.zeros((2, 6), "int64"))
def needs_opset_18(x, at):
    return paddle.put_along_axis(x, at, x[:2] * 2.0, 0, reduce="amax", broadcast=False)


@static(x=np.array([0, 2, 2, 5]))
def needs_opset_16(x):
    return paddle.bincount(x, minlength=8)


@static({"x": [0, 2]}, x=noise(2, 4, 5))
def attention_for_an_npu(x):
    hidden = F.layer_norm(F.hardswish(x).transpose([0, 2, 1]), 4, weight(4), weight(4))
    return F.softmax(_C_ops.einsum([hidden, hidden], "bqd,bkd->bqk")[0], axis=1) @ hidden


@static({"x": [0]}, x=noise(2, 3, 3))
def ends_in_eigenvectors(x):
    hidden = F.gelu(x @ weight(3, 3), approximate=True)
    return paddle.linalg.eigh(hidden + hidden.transpose([0, 2, 1]))[1]


@static(x=X)
def complex_output(x):
    return paddle.fft.rfft(x)


@static({"x": [0]}, x=X)
def static_in_truth(x):
    return paddle.tanh(x.reshape([24]))


@static(x=X)
def twin_weights(x):
    return F.gelu(x @ weight(6, 6), approximate=True) @ weight(6, 6)


@static(x=X)
def only_squared_l2_norm(x):
    return _C_ops.squared_l2_norm(x)


@static(x=X)
def only_tril_indices(x):
    return [x, paddle.tril_indices(3, 3)]


@static(x=X)
def only_gelu(x):
    return F.gelu(x)


@static(x=np.abs(X) / 10 + 70)
def overflows_within(x):
    """The product is beyond float16, and the sum is not."""
    return paddle.scale(x, 1000.0, -50_000.0)


def _fake(x, limit):
    return _C_ops.fake_quantize_dequantize_moving_average_abs_max(
        x, stored([limit]), None, None, 0.9, 8, True, 1
    )[0]


def _trained_layer(x, limit, seed, *shape, groups=1):
    kernel = stored(noise(*shape, seed=seed) / np.prod(shape[1:]) ** 0.5)
    kernel = _C_ops.fake_channel_wise_quantize_dequantize_abs_max(kernel, 8, 1, 0)[0]
    y = F.conv2d(_fake(x, limit), kernel, padding=shape[-1] // 2, groups=groups)
    mean, factor, shift, variance = (noise(shape[0], seed=seed + k) for k in (10, 20, 30, 40))
    statistics = mean / 4, variance**2 + 0.5, factor, shift / 4
    return F.batch_norm(y, *map(stored, statistics))


@static({"x": [0]}, x=noise(2, 3, 24, 24))
def trained_for_int8(x):
    """The start of a MobileNet, as quantisation-aware training leaves it."""
    x = F.relu6(_trained_layer(x, 3.5, 1, 16, 3, 3, 3))
    x = F.relu(_trained_layer(x, 6.0, 2, 16, 1, 3, 3, groups=16))
    x = _trained_layer(x, 5.0, 3, 8, 16, 1, 1)
    x = F.relu(_trained_layer(x, 4.0, 4, 16, 8, 1, 1))
    head = _C_ops.fake_quantize_dequantize_abs_max(weight(16, 5), 8, 1)[0]
    return _fake(_fake(x, 4.0).mean([2, 3]), 2.0) @ head


def _linear(kind, x, scale, axis):
    block, scale = paddle.static.default_main_program().global_block(), np.float32(scale)
    inputs = {"X": x, "Scale": stored(scale), "ZeroPoint": stored(scale * 0)}
    out, attributes = block.create_var(dtype="float32"), {"quant_axis": axis, "is_test": True}
    block.append_op(type=kind, inputs=inputs, outputs={"Y": out}, attrs=attributes)
    return out


@static({"x": [0]}, legacy=True, x=IMAGE)
def calibrated(x):
    """Quantise and dequantise pairs, with weights stored as levels."""
    for seed, channels in enumerate((3, 4)):
        levels = np.random.default_rng(seed).integers(-127, 128, (4, channels, 1, 1))
        kernel = _linear("dequantize_linear", stored(levels), [0.5, 0.4, 0.3, 0.6], 0)
        x = _linear("dequantize_linear", _linear("quantize_linear", x, [3], -1), [3], -1)
        x = F.relu(F.conv2d(x, kernel))
    return x


if __name__ == "__main__":
    main(*sys.argv[1:])
