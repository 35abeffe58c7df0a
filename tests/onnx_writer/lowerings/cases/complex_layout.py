import paddle
from cases import Case, Tensor
from numpy import s_

PAIRS = Tensor((4, 7), 6, 2)
CALLS = {
    "add_n": lambda z: paddle.add_n([z, z * z]),
    "broadcast_tensors": lambda z: paddle.broadcast_tensors([z, z[:1]]),
    "cumsum": lambda z: z.cumsum(-1),
    "diagonal": lambda z: z.diagonal(1),
    "expand": lambda z: z.expand([2, -1, -1]),
    "flip": lambda z: z.flip(-1),
    "gather": lambda z: paddle.gather(z, paddle.arange(3), -1),
    "gather_nd": lambda z: paddle.gather_nd(z, paddle.ones([3, 2], "int64")),
    "index_put": lambda z: paddle.index_put(z, [paddle.arange(2)], z[2:4]),
    "index_sample": lambda z: paddle.index_sample(z, z.real().argsort()),
    "index_select": lambda z: paddle.index_select(z, paddle.arange(3), -1),
    "masked_fill": lambda z: z.masked_fill(z.real() > 0, 2.0),
    "mean": lambda z: z.mean(-1),
    "pad3d": lambda z: paddle.nn.functional.pad(z[None], [1, 2], value=0.5, data_format="NCL"),
    "roll": paddle.fft.fftshift,
    "set_value": lambda z: paddle.static.setitem(z, s_[:, :2], 2 - 1j),
    "set_value_with_tensor": lambda z: paddle.static.setitem(z, s_[:, :2], z[:, 3:5]),
    "split": lambda z: z.split([1, 5], -1),
    "strided_slice": lambda z: z[:, ::-2],
    "sum": paddle.sum,
    "tile": lambda z: z.tile([2]),
    "trace": paddle.trace,
    "tril": paddle.tril,
    "triu": paddle.triu,
    "unbind": lambda z: z.unbind(-1),
    "unstack": lambda z: z.unstack(-1),
    "where": lambda z: paddle.where(z.real() > 0, z, z * z),
}

CASES = [
    Case(op, "rows", lambda x, call=call: call(paddle.as_complex(x)), PAIRS)
    for op, call in CALLS.items()
]
