from functools import partial

from cases import Case, Tensor
from cases._inputs import INTS, ROWS, between
from paddle import geometric

ENDS = between(0, 4, (5, 9), dtype="int32")
OPSETS = {"sum": 16, "mean": 16, "max": 18, "min": 18}

CASES = [
    *(
        Case(
            "send_u_recv",
            how,
            partial(geometric.send_u_recv, reduce_op=how),
            ROWS,
            ENDS,
            ENDS,
            opset=opset,
        )
        for how, opset in OPSETS.items()
    ),
    Case(
        "send_u_recv",
        "size",
        partial(geometric.send_u_recv, out_size=9),
        INTS,
        ENDS,
        ENDS,
        opset=16,
    ),
    Case(
        "send_ue_recv",
        "added",
        geometric.send_ue_recv,
        ROWS,
        Tensor((5, 9), 6),
        ENDS,
        ENDS,
        opset=16,
    ),
    Case(
        "send_ue_recv",
        "broadcast",
        partial(geometric.send_ue_recv, message_op="mul", reduce_op="max"),
        ROWS,
        Tensor((5, 9), 2, 1),
        ENDS,
        ENDS,
        opset=18,
    ),
    Case("send_uv", "added", geometric.send_uv, ROWS, ROWS, ENDS, ENDS),
    Case(
        "send_uv",
        "broadcast",
        partial(geometric.send_uv, message_op="mul"),
        ROWS,
        Tensor(4, 2, 6),
        ENDS,
        ENDS,
    ),
]
