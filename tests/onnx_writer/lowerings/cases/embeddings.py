from functools import partial

import paddle
import paddle.nn.functional as F
from cases import Case, Tensor


def ids(*sizes, dtype="int64"):
    return Tensor(*sizes, dtype=dtype, values=lambda rng, shape: rng.integers(0, 4, shape))


IDS = {"rows": ids((3, 0), 5), "a column": ids((6, 2), 1, dtype="int32"), "0-d": ids()}
TABLE, LABELS = Tensor(4, 3), Tensor((2, 3), 2, 5)
CLASSES = Tensor(1, dtype="int32", values=lambda rng, shape: rng.integers(4, 9, shape))
PAIR = Tensor((3, 1), 4), Tensor((3, 1), 5), Tensor(2, 4, 5)

CASES = [
    Case("embedding", f"{what}, padding {at}", partial(F.embedding, padding_idx=at), tensor, TABLE)
    for what, tensor in IDS.items()
    for at in (None, 0, -1)
]
CASES += [Case("one_hot", what, partial(F.one_hot, num_classes=5), IDS[what]) for what in IDS]
CASES += [
    Case("one_hot", "computed classes", F.one_hot, IDS["rows"], CLASSES),
    Case("label_smooth", "uniform", F.label_smooth, LABELS),
    Case("label_smooth", "prior", F.label_smooth, LABELS, Tensor(1, 5)),
    Case("bilinear", "no bias", F.bilinear, *PAIR),
    Case("bilinear", "bias", F.bilinear, *PAIR, Tensor(1, 2)),
    Case("shard_index", "last shard", lambda x: paddle.shard_index(x, 5, 2, 1), IDS["a column"]),
    Case(
        "add_position_encoding",
        "weighted",
        lambda x: paddle._C_ops.add_position_encoding(x, 0.5, 2.0),
        Tensor(2, (5, 300), (8, 2)),
    ),
]
