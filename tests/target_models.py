"""Save models that some target refuses: python target_models.py OUT_DIR [NAME ...]"""

import sys

import paddle
import paddle.nn.functional as F
from saving import main, noise, static

X = noise(4, 6)


@static(x=X * 4)
def truncated(x):
    """OpenCV 4 ignores a cast."""
    return x.astype("int32").astype("float32") * x


@static(x=X)
def smooth_gelu(x):
    """OpenCV 4 takes the tanh form of Gelu for the exact one."""
    return F.gelu(x, approximate=True)


@static({"x": [2, 3]}, x=noise(1, 2, 6, 8))
def resized_to_its_input(x):
    return F.interpolate(F.max_pool2d(x, 2), paddle.shape(x)[2:], mode="bilinear") + x


@static({"x": [0]}, x=X)
def positions(x):
    return paddle.nonzero(paddle.tanh(x) > 0)


@static({"x": [0]}, x=X)
def distinct_values(x):
    return paddle.unique(paddle.floor(x * 2.0), axis=0)


@static({"x": [0]}, x=noise(2, 3, 3))
def complex_before_the_fault(x):
    """Ending before eigh would leave a complex output."""
    side = paddle.sin(paddle.cos(x))
    hidden = paddle.tanh(x)
    mixed = paddle.complex(hidden, hidden)
    return [side, paddle.linalg.eigh(mixed)[0]]


if __name__ == "__main__":
    main(*sys.argv[1:])
