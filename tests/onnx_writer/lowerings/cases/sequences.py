from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
from cases import Case, Tensor


def integers(low, high, *sizes, dtype="int64"):
    return Tensor(*sizes, dtype=dtype, values=lambda rng, shape: rng.integers(low, high, shape))


LENGTHS = integers(0, 8, (5, 0), 2)
SEGMENTS = Tensor(
    (14, 1),
    dtype="int32",
    values=lambda _, shape: np.repeat([1, 2, 5, 6], [2, 1, 9, 2])[: shape[0]],
)
DECODED = {
    "floats": (Tensor((6, 2), (7, 9), 5), Tensor(5, 5), integers(1, 8, (6, 2))),
    "ties and empty sequences": (
        integers(0, 2, 9, 4, 4, dtype="float64"),
        integers(0, 2, 4, 4, dtype="float64"),
        integers(0, 4, 9),
    ),
    "one step": (Tensor(3, (1, 4), 5), Tensor(5, 5), integers(1, 2, 3)),
}

CASES = [
    Case("sequence_mask", "limit", partial(F.sequence_mask, maxlen=6), LENGTHS),
    Case("sequence_mask", "no limit", partial(F.sequence_mask, dtype="bool"), LENGTHS),
    Case("sequence_mask", "0-d", partial(F.sequence_mask, dtype="float32"), integers(1, 5)),
    Case("sequence_mask", "floats", F.sequence_mask, Tensor(3, values=lambda *_: [0.5, 2, 3.5])),
    Case("sequence_mask", "computed", F.sequence_mask, LENGTHS, integers(1, 9, 1, dtype="int32")),
]
for dtype in ("int32", "int64"):
    beams = [integers(0, high, (6, 1), (2, 3), 4, dtype=dtype) for high in (50, 4)]
    CASES += [Case("gather_tree", dtype, F.gather_tree, *beams)]
for tags in (True, False):
    decode = partial(paddle.text.viterbi_decode, include_bos_eos_tag=tags)
    CASES += [Case("viterbi_decode", f"{what}, {tags}", decode, *DECODED[what]) for what in DECODED]
for kind in ("sum", "mean", "max", "min"):
    pool = getattr(paddle.geometric, f"segment_{kind}")
    CASES += [
        Case("segment_pool", kind, pool, Tensor((14, 1), 2, 3), SEGMENTS),
        Case("segment_pool", f"{kind} of integers", pool, integers(-9, 9, (14, 1)), SEGMENTS),
    ]
