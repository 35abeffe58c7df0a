"""Save models whose plain export is large or slow: python optimised_models.py OUT_DIR [NAME ...]"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from repair_models import stored
from saving import main, noise, static, weight


@static({"ids": [0, 1]}, ids=np.array([[3, 0, 7], [1, 2, 0]]))
def padded_and_tied(ids):
    table = weight(500, 32)
    return paddle.matmul(F.embedding(ids, table, padding_idx=0), table, transpose_y=True)


@static(x=noise(2, 4))
def subnormal(x):
    return x @ stored(noise(4, 3) * [1, 1e-39, 1])


def _normalised(x):
    statistics = stored([1, 0, -1, 2]), stored([1, 2, 3, 4]), weight(4), stored([0, 1, 0, 1])
    return F.batch_norm(F.conv2d(x, weight(4, 3, 3, 3), padding=1), *statistics)


@static(x=noise(1, 3, 6, 8))
def only_normalised(x):
    return _normalised(x)


@static({"x": [0, 2, 3]}, x=noise(1, 3, 6, 8))
def normalised(x):
    return F.interpolate(_normalised(x), paddle.shape(x)[2:] + 1).flatten(2)


if __name__ == "__main__":
    main(*sys.argv[1:])
