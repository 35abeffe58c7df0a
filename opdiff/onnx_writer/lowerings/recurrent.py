"""Recurrent layers."""

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value
from opdiff.onnx_writer.lowerings.registry import lowers

# ONNX's op, and where Paddle keeps each of that op's gates.
_CELLS = {
    "LSTM": ("LSTM", [0, 3, 1, 2]),
    "GRU": ("GRU", [1, 0, 2]),
    "RNN_TANH": ("RNN", [0]),
    "RNN_RELU": ("RNN", [0]),
}


@lowers("rnn")
def rnn(
    b: Builder,
    x: Value,
    initial: list[Value],
    weights: list[Value],
    lengths: Value | None,
    dropout_state: Value | None,
    *,
    dropout_prob: float,
    is_bidirec: bool,
    hidden_size: int,
    num_layers: int,
    mode: str,
    is_test: bool,
) -> tuple[Value, None, list[Value]]:
    """Each layer and direction has two matrices in the first half of weights, and two biases."""
    if x.dtype == "float64":
        raise DeclinedError("It is in float64, for which ONNX Runtime has no recurrent ops.")
    if dropout_prob and num_layers > 1 and not is_test:
        raise DeclinedError("It is in training mode, where its dropout is random.")
    (op_type, gates), directions = _CELLS[mode], 1 + is_bidirec
    rows = [gate * hidden_size + k for gate in gates for k in range(hidden_size)]
    matrices, biases = weights[: len(weights) // 2], weights[len(weights) // 2 :]

    def stacked(tensors: list[Value]) -> Value:
        return b.Concat(*(b.Unsqueeze(b.Gather(each, rows), [0]) for each in tensors), axis=0)

    steps = lengths and b.Min(lengths.to("int64"), b.size(x, 0)).to("int32")
    finals = []
    for first in range(0, num_layers * directions, directions):
        own = slice(2 * first, 2 * (first + directions))
        states = [b.Slice(state, [first], [first + directions]) for state in initial]
        y, *last = b.node(
            op_type,
            x,
            stacked(matrices[own][::2]),
            stacked(matrices[own][1::2]),
            b.Concat(stacked(biases[own][::2]), stacked(biases[own][1::2]), axis=1),
            steps,
            *states,
            results=1 + len(states),
            direction="bidirectional" if is_bidirec else "forward",
            hidden_size=hidden_size,
            activations=["Relu"] * directions if mode == "RNN_RELU" else None,
            linear_before_reset=1 if mode == "GRU" else None,
        )
        x = b.Reshape(b.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, directions * hidden_size])
        if steps:
            # A sequence of no steps keeps its state, where ONNX Runtime gives zeros.
            moved = b.Unsqueeze(steps > 0, [1])
            last = [b.Where(moved, new, old) for new, old in zip(last, states, strict=True)]
        finals.append(last)
    return x, None, [b.Concat(*layers, axis=0) for layers in zip(*finals, strict=True)]
