"""Write marked quantisers as QuantizeLinear and DequantizeLinear, in the form that runtimes fuse.

A convolution runs on integers only if it reads two DequantizeLinear nodes and a QuantizeLinear
follows at once. So a bias, a batch norm and a ReLU between them are folded away.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from opdiff.jobs.repair import Quantiser
from opdiff.onnx_writer.folding.editing import set_inputs
from opdiff.onnx_writer.folding.nodes import read_once_from
from opdiff.onnx_writer.passes import clean
from opdiff.program.weights import Array

# Keys in meta: a node's `Mark`, and the fields of `Levels` for the integers written for it.
MARK, LEVELS = "int8", "levels"
_HIGHEST_LEVEL, _UINT8_ZERO = 127, 128
# From these opsets on, Clip takes integers, and DequantizeLinear a scale for each channel.
_INTEGER_CLIP_OPSET, _PER_CHANNEL_OPSET = 12, 13


@dataclass(frozen=True)
class Mark:
    """It is on an Identity that follows a quantiser's own nodes. ``read`` gives a stored value."""

    quantiser: Quantiser
    leaf: int
    source: ir.Value
    read: Callable[[str], Array]


@dataclass
class _Weight:
    """``steps`` has one element for each slice along ``axis``, or one for all if that is -1."""

    levels: Array
    steps: Array
    axis: int


@dataclass
class _Activation:
    step: np.float32
    lowest: int
    highest: int = _HIGHEST_LEVEL
    signed: bool = True


_Forms = dict[ir.Node | None, _Weight | _Activation]


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape([-1 if k == axis else 1 for k in range(rank)])


def _form(mark: Mark) -> _Weight | _Activation | None:
    """None if the quantiser's scale is of no use."""
    quantiser = mark.quantiser
    scale = mark.read(quantiser.scale).reshape(-1) if quantiser.scale else None
    if quantiser.weight is None:
        if scale is None or not scale[0] > 0:
            return None
        return _Activation(scale[0] / np.float32(_HIGHEST_LEVEL), quantiser.lowest)
    weight, axis = mark.read(quantiser.weight), quantiser.axis
    if scale is None:
        scale = np.abs(weight).max(tuple(k for k in range(weight.ndim) if k != axis)).reshape(-1)
    steps = np.where(scale > 0, scale / np.float32(_HIGHEST_LEVEL), np.float32(1))
    levels = np.rint(weight / _along(steps, axis, weight.ndim))
    fits = np.array_equal(levels, levels.astype(np.int8))
    return _Weight(levels.astype(np.int8), steps, axis) if fits else None


def _producer(value: ir.Value | None) -> ir.Node | None:
    return value.producer() if value else None


def _constant(value: ir.Value | None) -> Array | None:
    if value and value.const_value is not None:
        return value.const_value.numpy()
    if (node := _producer(value)) is None or node.op_type != "Reshape":
        return None
    values, shape = map(_constant, node.inputs)
    return None if values is None or shape is None or 0 in shape else values.reshape(shape)


def _name_beside(node: ir.Node, op_type: str) -> str:
    return f"{str(node.name).rpartition('/')[0]}/{op_type}"


def _initializer(node: ir.Node, role: str, content: Any) -> ir.Value:
    value = ir.val(f"{node.name}.{role}", const_value=ir.Tensor(np.asarray(content)))
    assert node.graph is not None
    node.graph.register_initializer(value)
    return value


def _fold_relu(quantiser: ir.Node, activation: _Activation) -> None:
    """Unsigned levels make a ReLU before the quantiser needless, and a Clip from 0 as well."""
    if not (node := read_once_from(quantiser.inputs[0], "Relu", "Clip")):
        return
    if quantiser.meta[MARK].quantiser.symmetric:
        # Signed levels need the node, but no bound below it.
        if node.op_type == "Relu":
            activation.lowest = -_UINT8_ZERO
        return
    bounds = [0, np.inf] if node.op_type == "Relu" else list(map(_constant, node.inputs[1:]))
    if len(bounds) == 2 and bounds[0] == 0 and bounds[1] is not None:
        activation.signed = False
        activation.highest = int(
            min(_HIGHEST_LEVEL, np.rint(np.asarray(bounds[1]).item() / activation.step))
        )
        set_inputs(quantiser, node.inputs[0])
        set_inputs(node)


def _fold_into_convolution(quantiser: ir.Node, forms: _Forms) -> None:
    """Fold a bias and then a batch norm into the convolution before them."""
    value, bias = quantiser.inputs[0], None
    if norm := read_once_from(value, "BatchNormalization"):
        value = norm.inputs[0]
    if add := read_once_from(value, "Add"):
        value, bias = add.inputs[0], _constant(add.inputs[1])
    conv = read_once_from(value, "Conv")
    if conv is None or len(conv.inputs) > 2 or not (norm or add):
        return
    weight = forms.get(read_once_from(conv.inputs[1], "DequantizeLinear"))
    if not isinstance(weight, _Weight) or weight.axis > 0 or (weight.levels == -_UINT8_ZERO).any():
        return
    channels, rank = len(weight.levels), weight.levels.ndim
    if add and (bias is None or bias.shape != _along(np.empty(channels), 1, rank).shape):
        return
    offset, gain = np.zeros(channels) if bias is None else bias.reshape(-1), np.ones(channels)
    if norm:
        statistics = [found for found in map(_constant, norm.inputs[1:]) if found is not None]
        if len(statistics) != 4 or not statistics[0].all():
            return
        factor, shift, mean, variance = (each.astype(np.float64) for each in statistics)
        gain = factor / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        offset = (offset - mean) * gain + shift
    weight.levels = weight.levels * _along(np.sign(gain), 0, rank).astype(np.int8)
    weight.steps, weight.axis = (weight.steps * np.abs(gain)).astype(np.float32), 0
    set_inputs(conv, *conv.inputs, _initializer(conv, "bias", offset.astype(np.float32)))
    set_inputs(quantiser, value)
    # The convolution's result is no longer the Paddle value that it stood for.
    conv.outputs[0].meta.clear()


def _meets_signed_levels(weight: ir.Node, forms: _Forms) -> bool:
    """Without VNNI, ONNX Runtime's product of int8 and a uint8 over 127 saturates."""
    for node, position in weight.outputs[0].uses():
        quantised = any(isinstance(forms.get(n), _Activation) for n in node.successors())
        on_integers = node.op_type == "MatMul" or (node.op_type == "Conv" and quantised)
        other = forms.get(_producer(node.inputs[0]))
        if position == 1 and on_integers and isinstance(other, _Activation) and other.signed:
            return True
    return False


def _write_weight(node: ir.Node, weight: _Weight, unsigned: bool) -> None:
    steps = weight.steps if weight.axis >= 0 else weight.steps.reshape(())
    levels, zero = weight.levels, np.zeros_like(steps, weight.levels.dtype)
    if unsigned:
        levels, zero = ((x.astype(np.int16) + _UINT8_ZERO).astype(np.uint8) for x in (levels, zero))
    if weight.axis >= 0:
        node.attributes.add(ir.AttrInt64("axis", weight.axis))
    parts = {"levels": levels, "step": steps, "zero": zero}
    set_inputs(node, *(_initializer(node, *part) for part in parts.items()))


def _scale_apart(node: ir.Node) -> None:
    """Turn a DequantizeLinear for each channel into one with a scale of 1, and a Mul."""
    levels, steps, zeros = map(_constant, node.inputs)
    assert levels is not None and steps is not None and zeros is not None
    along = _along(steps, node.attributes.pop("axis").as_int(), levels.ndim)
    scale = _initializer(node, "one", np.float32(1)), _initializer(node, "offset", zeros[0])
    whole = ir.val(f"{node.name}.whole")
    node.prepend(ir.node(node.op_type, [node.inputs[0], *scale], outputs=[whole], name=node.name))
    node.op_type, node.name = "Mul", f"{node.name}/Mul"
    set_inputs(node, whole, _initializer(node, "steps", along))


def _write_activation(node: ir.Node, activation: _Activation, opset: int) -> None:
    def add(op_type: str, *inputs: ir.Value | None) -> ir.Value:
        name = _name_beside(node, op_type)
        node.prepend(ir.node(op_type, inputs, outputs=[made := ir.val(f"{name}.0")], name=name))
        return made

    symmetric = node.meta[MARK].quantiser.symmetric
    kind = np.iinfo(np.int8 if symmetric else np.uint8)
    zero = 0 if symmetric else _UINT8_ZERO * activation.signed
    parts = {"step": activation.step, "zero": kind.dtype.type(zero)}
    scale = [_initializer(node, *part) for part in parts.items()]
    lowest = max(kind.min, zero + activation.lowest)
    bounds = {"lowest": lowest, "highest": zero + activation.highest}
    source, is_clipped = node.inputs[0], tuple(bounds.values()) != (kind.min, kind.max)
    clips_floats = symmetric or opset < _INTEGER_CLIP_OPSET
    if is_clipped and clips_floats:
        ends = {k: np.float32(n - zero) * activation.step for k, n in bounds.items()}
        source = add("Clip", source, *(_initializer(node, *end) for end in ends.items()))
    levels = add("QuantizeLinear", source, *scale)
    if is_clipped and not clips_floats:
        levels = add(
            "Clip", levels, *(_initializer(node, k, np.uint8(n)) for k, n in bounds.items())
        )
    levels.meta[LEVELS] = node.meta[MARK].leaf, float(activation.step), zero, kind.dtype.name
    set_inputs(node, levels, *scale)


def apply(model: ir.Model) -> ir.Model:
    forms: _Forms = {}
    for node in model.graph:
        if MARK in node.meta and (form := _form(node.meta[MARK])):
            forms[node], node.op_type = form, "DequantizeLinear"
            node.name = _name_beside(node, node.op_type)
            set_inputs(node, node.meta[MARK].source if isinstance(form, _Activation) else None)
    if not forms:
        return model
    # A value is folded only if one node reads it, so no dead node may be left.
    nodes = [node for node in clean.apply(model).graph if node in forms]
    for node in nodes:
        if isinstance(form := forms[node], _Activation):
            _fold_relu(node, form)
            _fold_into_convolution(node, forms)
    free = (node for node in nodes if not node.meta[MARK].quantiser.symmetric)
    unsigned = {node for node in free if _meets_signed_levels(node, forms)}
    for node in nodes:
        if isinstance(form := forms[node], _Activation):
            _write_activation(node, form, model.opset_imports[""])
        else:
            _write_weight(node, form, node in unsigned)
            if form.axis >= 0 and model.opset_imports[""] < _PER_CHANNEL_OPSET:
                _scale_apart(node)
    return common.DeduplicateHashedInitializersPass()(clean.apply(model)).model


def cut_at(model: ir.Model, given: Mapping[str, Array]) -> ir.Model:
    """Make outputs of these integer values. Their readers get new inputs, named ``NAME.given``."""
    values = ir.convenience.create_value_mapping(model.graph)
    for name, array in given.items():
        dtype = ir.DataType.from_numpy(array.dtype)
        model.graph.inputs.append(fed := ir.val(f"{name}.given", dtype, array.shape))
        values[name].replace_all_uses_with(fed)
        values[name].dtype = dtype
        model.graph.outputs.append(values[name])
    return model
