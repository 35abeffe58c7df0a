import paddle
from cases import Case, Tensor
from paddle import _C_ops

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
BATCH, INPUT, HIDDEN = (6, 3), 4, 3
LENGTHS = {
    "no lengths": None,
    "lengths": lambda rng, shape: [5, 1, 3, 2, 5, 4][: shape[0]],
    "some lengths 0": lambda rng, shape: [0, 5, 2, 0, 1, 4][: shape[0]],
    "lengths all 0": lambda rng, shape: [0] * shape[0],
}


def small(rng, shape):
    return rng.uniform(-0.7, 0.7, shape)


def case(mode, layers, directions, lengths, dtype="float32", declined=None):
    rows, count, states = GATES[mode] * HIDDEN, layers * directions, 2 if mode == "LSTM" else 1
    widths = [INPUT] * directions + [HIDDEN * directions] * (count - directions)
    shapes = [((5, 7), BATCH, INPUT), *[(count, BATCH, HIDDEN)] * states]
    shapes += [(rows, columns) for width in widths for columns in (width, HIDDEN)]
    shapes += [(rows,)] * 2 * count
    inputs = [Tensor(*shape, dtype=dtype, values=small) for shape in shapes]
    inputs += [Tensor(BATCH, dtype="int32", values=LENGTHS[lengths])] if LENGTHS[lengths] else []

    def call(x, *rest):
        rest = list(rest)
        steps = rest.pop() if LENGTHS[lengths] else None
        options = 0.5, directions == 2, INPUT, HIDDEN, layers, mode, 0, True
        dropout_state = paddle.zeros([0], "uint8")
        y, _, last = _C_ops.rnn(x, rest[:states], rest[states:], steps, dropout_state, *options)
        return y, last

    what = f"{mode}, {layers} layers, {directions} directions, {lengths}, {dtype}"
    return Case("rnn", what, call, *inputs, declined=declined)


CASES = [
    case(mode, layers, directions, lengths)
    for mode in GATES
    for layers, directions in [(1, 1), (2, 1), (2, 2)]
    for lengths in LENGTHS
]
CASES += [case("GRU", 1, 1, "no lengths", "float64", declined="float64")]
