import operator

import paddle
import paddle.nn.functional as F
from cases import Case, Tensor
from cases.signals import spectrum
from paddle import _C_ops

X, ROW, REAL = spectrum((2, 3), 1, (4, 2), 5), spectrum(5), Tensor((2, 3), 1, (4, 2), 5)
WIDE, SCALAR = spectrum(3, 2, dtype="complex128"), spectrum()
AXES = [0, 1, -1, 1j, -1j, complex(-1, -0.0), complex(-0.0, 0), 3e30 + 4e30j, 3e-30 - 4e-30j]
EDGES = Tensor(len(AXES), dtype="complex64", values=lambda *_: AXES)
WIDE_EDGES = Tensor(len(AXES), dtype="complex128", values=lambda *_: AXES)
SIDE = Tensor(dtype="int64", values=lambda rng, shape: rng.integers(-2, 2, shape))


def restored(wave):
    """Through a spectrogram and back, with a complex mask."""
    frames = paddle.signal.stft(wave, 16, 4)
    masked = frames * paddle.exp(frames * 0.1) / 2
    return paddle.signal.istft(masked, 16, 4)


CASES = [
    Case(op, what, function, tensor)
    for op, function in [
        ("real", paddle.real),
        ("imag", paddle.imag),
        ("conj", paddle.conj),
        ("abs", paddle.abs),
        ("angle", paddle.angle),
        ("as_real", paddle.as_real),
        ("assign", paddle.assign),
    ]
    for what, tensor in {"complex64": X, "complex128": WIDE, "0-d": SCALAR, "edges": EDGES}.items()
]
for op, function in [
    ("add", operator.add),
    ("subtract", operator.sub),
    ("multiply", operator.mul),
    ("divide", operator.truediv),
]:
    CASES += [
        Case(op, "broadcast", function, X, ROW),
        Case(op, "with a real tensor", function, REAL, ROW),
        Case(op, "with a constant", lambda x, f=function: f(x, paddle.full([1], 2, x.dtype)), X),
    ]
CASES += [
    Case("cast", f"{tensor.dtype} to {dtype}", lambda x, dtype=dtype: x.astype(dtype), tensor)
    for tensor, dtype in [
        (X, "complex128"),
        (X, "float32"),
        (X, "int32"),
        (EDGES, "bool"),
        (REAL, "complex64"),
        (SIDE, "complex128"),
    ]
]
CASES += [
    Case("complex", "broadcast", paddle.complex, Tensor((2, 3), 1), Tensor(4)),
    Case("as_complex", "pairs", paddle.as_complex, Tensor((3, 1), 2)),
    Case("angle", "precision", paddle.angle, WIDE_EDGES, tolerance=1e-13),
    Case("exp", "complex64", paddle.exp, X),
    Case("exp", "complex128", paddle.exp, WIDE),
    Case("divide", "edges", operator.truediv, spectrum(len(AXES)), EDGES),
    Case("scale", "bias after", lambda x: paddle.scale(x, 1.5, 2.0), X),
    Case("scale", "bias before", lambda x: paddle.scale(x, 1.5, 2.0, False), WIDE),
    Case("multiply", "by 2j", lambda x: x * 2j, X),
    Case("matmul", "batches", paddle.matmul, X, spectrum(5, 3)),
    Case("matmul", "a vector", lambda x, y: paddle.matmul(x, y, False, True), X, ROW),
    Case(
        "matmul",
        "transposed",
        lambda x, y: paddle.matmul(x, y, True, True),
        spectrum(3, 2),
        spectrum(4, 3),
    ),
    Case("shape64", "dynamic", paddle.shape, X),
    Case("transpose", "negative axes", lambda x: x.transpose([0, -1, 1, 2]), X),
    Case("reshape", "0 and -1", lambda x: x.reshape([0, -1]), X),
    Case("reshape", "computed", lambda x: x.reshape([5, paddle.shape(x)[2], -1]), X),
    Case("unsqueeze", "several", lambda x: x.unsqueeze([1, 0, -1, -3]), X),
    Case("unsqueeze", "0-d", lambda x: x.unsqueeze(-1), SCALAR),
    Case("squeeze", "one of two", lambda x: x.squeeze([-3, 3]), X),
    Case("squeeze", "all", paddle.squeeze, spectrum(1, 3, 1)),
    Case("squeeze", "dynamic", lambda x: x.squeeze(0), X, declined="dynamic"),
    Case("slice", "an empty range", lambda x: x[1:, :, -9:3, 4:2], X),
    Case("slice", "indices", lambda x: x[-1, 0, 1:, -2], X),
    Case("slice", "computed index", lambda x, k: x[:, :, k], X, SIDE),
    Case(
        "slice",
        "axis -1",
        lambda x: _C_ops.slice(x, [-1], [1], [3], [1], []),
        X,
        declined="negative",
    ),
    Case("concat", "last axis", lambda x, y: paddle.concat([x, y], -1), X, X),
    Case("stack", "last axis", lambda x, y: paddle.stack([x, y], -1), X, X),
    Case("pad", "a value", lambda x: F.pad(x, [1, 0, 0, 2], value=0.5), WIDE),
]
CASES += [
    Case(op, "from stft to istft", restored, Tensor((2, 1), 40))
    for op in ("fft_r2c", "fft_c2r", "overlap_add")
]

CASES += [
    Case(op, "of pairs", lambda x, call=call: call(paddle.as_complex(x)), Tensor((4, 7), 6, 2))
    for op, call in {
        "log": paddle.log,
        "square": paddle.square,
        "sqrt": paddle.sqrt,
        "elementwise_pow": lambda z: z**2,
        "pow": lambda z: _C_ops.pow(z, 1.5),
        "add": lambda z: z + paddle.full([6], 1 + 2j, z.dtype),
        "subtract": lambda z: z - paddle.to_tensor([1j, 2, 3 - 1j] * 2, z.dtype),
        "reciprocal": paddle.reciprocal,
        "tanh": lambda z: paddle.tanh(z * 5),
        "numel": paddle.numel,
        "full_like": paddle.ones_like,
        "full_with_tensor": lambda z: paddle.full([paddle.shape(z)[0], 2], 1.5, z.dtype),
        "empty": lambda z: paddle.empty([paddle.shape(z)[0], 0], z.dtype),
        "einsum": lambda z: paddle.einsum("ij,kj->ik", z, z * z),
    }.items()
]
