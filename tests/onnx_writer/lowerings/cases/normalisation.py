from functools import partial

import paddle.nn.functional as F
from cases import Case, Tensor
from cases._legacy import legacy_op
from paddle import _C_ops


def channels(dtype="float32"):
    """A mean, a variance, a scale and a bias."""
    variance = Tensor(6, dtype=dtype, values=lambda rng, shape: rng.uniform(0.1, 2, shape))
    return Tensor(6, dtype=dtype), variance, Tensor(6, dtype=dtype), Tensor(6, dtype=dtype)


def lrn(x, data_format):
    options = {"n": 3, "k": 1.5, "alpha": 0.3, "beta": 0.6, "data_format": data_format}
    return legacy_op("lrn", x, ("Out", "MidOut"), **options)


def batch_statistics(x, *weights):
    return _C_ops.batch_norm(x, *weights, True, 0.9, 1e-3, "NHWC", False, True)[0]


def group_norm(x, *weights, **options):
    return F.group_norm(x, 3, 1e-3, *weights, **options)


def instance_norm(x, *weights):
    return F.instance_norm(x, None, None, *weights, eps=1e-3)


def spectral(dim, iterations):
    return lambda weight, u, v: _C_ops.spectral_norm(weight, u, v, dim, iterations, 1e-3)


def affine(layout):
    return lambda x, scale, bias: _C_ops.affine_channel(x, scale, bias, layout)


IMAGE, LAST = Tensor((2, 3), 6, (3, 5), (4, 2)), Tensor((2, 3), (3, 6), 4, 6)
DOUBLES, ROWS = Tensor((2, 3), 6, 5, dtype="float64"), Tensor((4, 7), 6)
EMPTY, VOLUME = Tensor((0, 2), 6, 3, 4), Tensor(2, 6, (2, 3), 3, 2)
FAR = Tensor((2, 3), 6, 40, values=lambda rng, shape: 100 + rng.standard_normal(shape))
STATISTICS, WEIGHTS, DOUBLE_WEIGHTS = channels(), channels()[2:], channels("float64")[2:]
batch_norm = partial(F.batch_norm, epsilon=1e-3)

CASES = [
    Case("batch_norm", "image", batch_norm, IMAGE, *STATISTICS),
    Case("batch_norm", "rows", batch_norm, ROWS, *STATISTICS),
    Case("batch_norm", "no image", batch_norm, EMPTY, *STATISTICS),
    Case("batch_norm", "float64", batch_norm, DOUBLES, *channels("float64")),
    Case("batch_norm", "NHWC", partial(batch_norm, data_format="NHWC"), LAST, *STATISTICS),
    Case("batch_norm", "no scale or bias", batch_norm, VOLUME, *STATISTICS[:2]),
    Case("batch_norm", "statistics of the batch", batch_statistics, LAST, *STATISTICS),
    Case("affine_channel", "NCHW", affine("NCHW"), IMAGE, *WEIGHTS),
    Case("affine_channel", "NHWC", affine("NHWC"), LAST, *WEIGHTS),
    Case("affine_channel", "any layout", affine("AnyLayout"), LAST, *WEIGHTS),
    Case("affine_channel", "rows", affine("NCHW"), ROWS, *WEIGHTS),
    Case("group_norm", "NHWC", partial(group_norm, data_format="NHWC"), LAST, *WEIGHTS),
    Case("instance_norm", "far from 0", instance_norm, FAR, tolerance=1e-4),
    Case("layer_norm", "last axis", lambda x, *w: F.layer_norm(x, 6, *w), LAST, *WEIGHTS),
    Case("layer_norm", "no weights", lambda x: F.layer_norm(x, [3, 4], epsilon=1e-3), EMPTY),
    Case("layer_norm", "bias alone", lambda x, w: F.layer_norm(x, 6, bias=w), ROWS, Tensor(6)),
    Case("layer_norm", "two axes", lambda x, w: F.layer_norm(x, [4, 6], w), LAST, Tensor(24)),
    Case("layer_norm", "float64", lambda x: F.layer_norm(x, [6, 5]), DOUBLES),
    Case("layer_norm", "far from 0", lambda x: F.layer_norm(x, 40), FAR, tolerance=1e-4),
    Case("norm", "channels", lambda x: _C_ops.norm(x, 1, 1e-3, True)[0], IMAGE),
    Case("norm", "last axis, float64", lambda x: _C_ops.norm(x, -1, 1e-3, True)[0], DOUBLES),
    Case("lrn", "NCHW", partial(lrn, data_format="NCHW"), IMAGE),
    Case("lrn", "NHWC", partial(lrn, data_format="NHWC"), LAST),
    Case("lrn", "any layout", partial(lrn, data_format="AnyLayout"), IMAGE),
    Case("spectral_norm", "stored vectors", spectral(0, 0), Tensor(3, 4), Tensor(3), Tensor(4)),
    Case("spectral_norm", "iterated", spectral(1, 2), Tensor(2, 3, 2, 2), Tensor(3), Tensor(8)),
]
for op, function in [("group_norm", group_norm), ("instance_norm", instance_norm)]:
    CASES += [
        Case(op, "image", function, IMAGE, *WEIGHTS),
        Case(op, "rows", function, ROWS, *WEIGHTS),
        Case(op, "no image", function, EMPTY, *WEIGHTS),
        Case(op, "no weights", function, VOLUME),
        Case(op, "float64", function, DOUBLES, *DOUBLE_WEIGHTS),
    ]
