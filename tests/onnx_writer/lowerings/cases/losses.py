from functools import partial

import paddle
import paddle.nn.functional as F
from cases import Case, Tensor
from cases._inputs import DOUBLES, NO_ROWS, ROWS, SCALAR, among, between, given
from paddle import _C_ops

CLASSES = between(0, 6, (4, 7), dtype="int64")
CHANCES = between(0, 1, (4, 7), 6)
CERTAIN = among([0, 1, 0.25], (4, 7), 6)
FAR = between(-200, 200, (4, 7), 6)
MAPS, MAP_CLASSES = Tensor((2, 3), 6, 2, (3, 1)), between(0, 6, (2, 3), 2, (3, 1), dtype="int64")
COLUMN = between(0, 1, (4, 7), 1)
entropy = partial(Case, "cross_entropy_with_softmax")
with_logits = partial(Case, "sigmoid_cross_entropy_with_logits")
spelling = partial(F.ctc_loss, reduction="none")

CASES = [
    entropy("classes", F.cross_entropy, ROWS, CLASSES),
    entropy("far apart", F.cross_entropy, FAR, CLASSES),
    entropy(
        "ignored",
        partial(F.cross_entropy, ignore_index=255),
        DOUBLES,
        among([1, 255], (4, 7), dtype="int32"),
    ),
    entropy("axis", partial(F.cross_entropy, axis=1), MAPS, MAP_CLASSES),
    entropy("soft", partial(F.cross_entropy, soft_label=True), FAR, CHANCES),
    entropy("of chances", partial(F.cross_entropy, use_softmax=False), CERTAIN, CLASSES),
    entropy(
        "soft, of chances",
        partial(F.cross_entropy, use_softmax=False, soft_label=True),
        CERTAIN,
        CERTAIN,
    ),
    entropy(
        "and the softmax",
        lambda x, y: F.softmax_with_cross_entropy(x, y[:, None], return_softmax=True),
        ROWS,
        CLASSES,
    ),
    *(
        case
        for how in ("none", "mean", "sum")
        for case in (
            Case("nll_loss", how, partial(F.nll_loss, reduction=how), ROWS, CLASSES),
            Case(
                "nll_loss",
                f"weighted maps, {how}",
                partial(F.nll_loss, reduction=how),
                MAPS,
                MAP_CLASSES,
                between(0, 1, 6),
            ),
        )
    ),
    Case(
        "nll_loss", "ignored", partial(F.nll_loss, reduction="none", ignore_index=2), ROWS, CLASSES
    ),
    # When it reduces, Paddle writes past its result for an ignored label other than the first.
    Case("nll_loss", "first ignored", F.nll_loss, Tensor(3, 6), given([-100, 1, 5])),
    Case("nll_loss", "all ignored", F.nll_loss, Tensor(1, 6), given([-100])),
    Case("bce_loss", "chances", F.binary_cross_entropy, CHANCES, CHANCES),
    Case("bce_loss", "certain", F.binary_cross_entropy, CERTAIN, CERTAIN),
    with_logits("far apart", F.binary_cross_entropy_with_logits, FAR, CHANCES),
    with_logits(
        "positive weight",
        lambda x, y, w: F.binary_cross_entropy_with_logits(x, y, pos_weight=w),
        ROWS,
        CHANCES,
        between(0, 3, 6),
    ),
    with_logits(
        "weight operand",
        lambda x, y, w: _C_ops.sigmoid_cross_entropy_with_logits(x, y, w, False, -100),
        ROWS,
        CHANCES,
        CHANCES,
    ),
    with_logits(
        "normalised",
        lambda x, y: _C_ops.sigmoid_cross_entropy_with_logits(x, y, None, True, -1),
        ROWS,
        among([-1, 0, 1], (4, 7), 6),
    ),
    *(
        Case(
            "kldiv_loss",
            f"{how}, log_target {log}",
            lambda x, y, how=how, log=log: _C_ops.kldiv_loss(x, y, how, log),
            ROWS,
            CERTAIN,
        )
        for how in ("none", "mean", "batchmean", "sum")
        for log in (False, True)
    ),
    Case("huber_loss", "delta", partial(F.smooth_l1_loss, delta=0.7), ROWS, ROWS),
    Case("huber_loss", "0-d", F.smooth_l1_loss, SCALAR, SCALAR),
    Case("log_loss", "epsilon", partial(F.log_loss, epsilon=0.01), COLUMN, COLUMN),
    Case("hinge_loss", "column", _C_ops.hinge_loss, Tensor((4, 7), 1), among([0, 1], (4, 7), 1)),
    Case(
        "accuracy", "best two", lambda x, y: paddle.metric.accuracy(x, y[:, None], 2), ROWS, CLASSES
    ),
    Case(
        "warpctc",
        "repeats",
        spelling,
        Tensor((9, 12), 5, 3),
        between(1, 3, 5, 3, dtype="int32"),
        between(6, 10, 5, dtype="int64"),
        given([3, 3, 2, 1, 0]),
    ),
    Case(
        "warpctc",
        "last blank",
        partial(spelling, blank=3),
        Tensor(7, (1, 4), 4),
        between(0, 3, (1, 4), 2, dtype="int32"),
        among([7], (1, 4), dtype="int64"),
        among([2], (1, 4), dtype="int64"),
    ),
    Case(
        "warpctc",
        "too few steps",
        spelling,
        Tensor(4, 2, 3),
        given([[1, 1], [1, 2]], "int32"),
        given([2, 2]),
        given([2, 2]),
    ),
    *(
        Case("identity_loss", how, partial(paddle.incubate.identity_loss, reduction=how), ROWS)
        for how in ("sum", "mean", "none")
    ),
    Case("bce_loss", "no rows", F.binary_cross_entropy, *[between(0, 1, (0, 3), 6)] * 2),
    Case("kldiv_loss", "no rows", partial(F.kl_div, reduction="none"), NO_ROWS, NO_ROWS),
    Case("huber_loss", "no rows", F.smooth_l1_loss, NO_ROWS, NO_ROWS),
    with_logits("no rows", F.binary_cross_entropy_with_logits, NO_ROWS, NO_ROWS),
    entropy("no rows", F.cross_entropy, NO_ROWS, between(0, 6, (0, 3), dtype="int64")),
]
