"""Merge the nodes around a convolution into it: padding, a bias, a factor and a batch norm."""

import numpy as np
import onnx_ir as ir

from opdiff.onnx_writer.folding.editing import Editor, set_inputs
from opdiff.onnx_writer.folding.nodes import producer, read_once_from
from opdiff.onnx_writer.passes import clean
from opdiff.program.weights import Array

_CONVOLUTIONS = "Conv", "ConvTranspose"


def _tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    return value.const_value if value else None


def _wide(tensor: ir.TensorProtocol) -> Array:
    """Float32 stays so, which gives the very weights that ONNX Runtime would make itself."""
    return tensor.numpy().astype(np.promote_types(tensor.dtype.numpy(), np.float32), copy=False)


def _per_channel(value: ir.Value | None, channels: int, rank: int) -> Array | None:
    tensor = _tensor(value)
    if tensor is None or len(tensor.shape) > rank:
        return None
    shape = (1,) * (rank - len(tensor.shape)) + tuple(tensor.shape.numpy())
    if tensor.size != shape[1] or shape[1] not in (1, channels):
        return None
    return np.broadcast_to(_wide(tensor).reshape(-1), channels)


def _merged(
    node: ir.Node, x: ir.Value, bias: Array, rank: int
) -> tuple[Array | None, Array] | None:
    """The factor for the weights, and the new bias, if a convolution's result x goes into node."""
    if node.op_type == "BatchNormalization":
        tensors = [tensor for tensor in map(_tensor, node.inputs[1:]) if tensor is not None]
        if len(tensors) != 4 or len(node.outputs) != 1:
            return None
        scale, shift, mean, variance = map(_wide, tensors)
        gain = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return gain, (bias - mean) * gain + shift
    other = next(value for value in node.inputs if value is not x)
    if (values := _per_channel(other, len(bias), rank)) is None:
        return None
    return (values, bias * values) if node.op_type == "Mul" else (None, bias + values)


def _scaled(conv: ir.Node, weight: ir.TensorProtocol, gain: Array) -> ir.LazyTensor:
    """It is computed when the model is saved."""
    shape, groups = weight.shape.numpy(), conv.attributes.get_int("group", 1)
    # A ConvTranspose has its input channels first, and then the output channels of one group.
    layout = (len(gain), 1, 1) if conv.op_type == "Conv" else (groups, shape[0] // groups, shape[1])
    factors = gain.reshape(layout[0], 1, layout[2], 1)

    def compute() -> ir.TensorProtocol:
        scaled = _wide(weight).reshape(*layout, -1) * factors
        return ir.Tensor(scaled.reshape(shape).astype(weight.dtype.numpy(), copy=False))

    return ir.LazyTensor(compute, weight.dtype, ir.Shape(shape))


def _fits(array: Array, dtype: ir.DataType) -> bool:
    return bool(np.isfinite(array.astype(dtype.numpy())).all())


def _merge_into_convolution(node: ir.Node, x: ir.Value, editor: Editor) -> bool:
    conv = read_once_from(x, *_CONVOLUTIONS)
    if conv is None or conv.graph is not node.graph:
        return False
    source, stored, given = (*conv.inputs, None)[:3]
    weight, old = _tensor(stored), _tensor(given)
    if stored is None or weight is None or (given and old is None):
        return False
    shape, groups = weight.shape.numpy(), conv.attributes.get_int("group", 1)
    channels = shape[0] if conv.op_type == "Conv" else shape[1] * groups
    bias = np.zeros(channels, np.float32) if old is None else _wide(old)
    if (merged := _merged(node, x, bias, len(shape))) is None:
        return False
    gain, bias = merged
    if not all(_fits(each, weight.dtype) for each in merged if each is not None):
        return False
    if gain is not None:
        # Weights that other nodes read would be stored twice.
        if len(stored.uses()) > 1:
            return False
        stored = editor.store(stored, "fused", _scaled(conv, weight, gain))
    added = editor.store(x, "bias", ir.Tensor(bias.astype(weight.dtype.numpy())))
    # The node takes the convolution's place, since its result is the Paddle value that is left.
    node.op_type, node.name = conv.op_type, conv.name
    node.meta.update(conv.meta)
    node.attributes.clear()
    node.attributes.update(conv.attributes)
    set_inputs(node, source, stored, added)
    set_inputs(conv)
    return True


def _merge_padding(conv: ir.Node) -> None:
    pad = producer(conv.inputs[0], "Pad")
    if pad is None or pad.attributes.get_string("mode", "constant") != "constant":
        return
    tensors = [t.numpy() for t in map(_tensor, pad.inputs[1:3]) if t is not None]
    if not tensors or len(tensors) != sum(map(bool, pad.inputs[1:])):
        return
    amounts, is_zero = tensors[0].reshape(2, -1), not any(fill.any() for fill in tensors[1:])
    explicit = conv.attributes.get_string("auto_pad", "NOTSET") == "NOTSET"
    if is_zero and explicit and not amounts[:, :2].any() and (amounts >= 0).all():
        total = amounts[:, 2:].reshape(-1) + conv.attributes.get_ints("pads", [0])
        conv.attributes.add(ir.AttrInt64s("pads", total.tolist()))
        conv.replace_input_with(0, pad.inputs[0])


def apply(model: ir.Model) -> ir.Model:
    editor = Editor(model)
    for node in list(model.graph.all_nodes()):
        if node.op_type == "Conv":
            _merge_padding(node)
        elif node.op_type in ("Add", "Mul", "BatchNormalization"):
            with np.errstate(all="ignore"):
                any(_merge_into_convolution(node, x, editor) for x in node.inputs[:2] if x)
    return clean.apply(model)
