"""Write quantisers as QuantizeLinear and DequantizeLinear, in the form that runtimes fuse.

A convolution runs on integers only if it reads two DequantizeLinear nodes and a QuantizeLinear
follows at once. So a bias, a batch norm and a ReLU between them are folded away.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from opdiff.jobs.repair import Levels, Quantiser
from opdiff.onnx_writer.stitch.canvas import Canvas
from opdiff.program.weights import Array
from opdiff.runtimes.onnx.graphs import node_inputs
from opdiff.runtimes.workspace import Workspace

_TOP, _MIDDLE = 127, 128


@dataclass
class _Weight:
    """``steps`` has one element for each slice along ``axis``, or one for all if that is -1."""

    levels: Array
    steps: Array
    axis: int


@dataclass
class _Activation:
    leaf: int
    step: np.float32
    lowest: int
    signed: bool = True


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape([-1 if k == axis else 1 for k in range(rank)])


class Int8:
    """`mark` leaves a placeholder node for each quantiser, and `finish` replaces them all."""

    def __init__(self, workspace: Workspace, canvas: Canvas) -> None:
        self.workspace, self.canvas = workspace, canvas
        self.levels: list[Levels] = []
        self._weights: dict[str, _Weight] = {}
        self._activations: dict[str, _Activation] = {}
        self._producers: dict[str, NodeProto] = {}
        self._readers = Counter[str]()

    def mark(self, quantiser: Quantiser, operand: str, leaf: int) -> str | None:
        """The name of the quantiser's result, or None if its scale is of no use."""
        scale = self.workspace.value(quantiser.scale).reshape(-1) if quantiser.scale else None
        if quantiser.weight is None:
            if scale is None or not scale[0] > 0:
                return None
            name = self.canvas.add("Identity", operand)
            self._activations[name] = _Activation(
                leaf, scale[0] / np.float32(_TOP), quantiser.lowest
            )
            return name
        weight, axis = self.workspace.value(quantiser.weight), quantiser.axis
        if scale is None:
            others = tuple(k for k in range(weight.ndim) if k != axis)
            scale = np.abs(weight).max(others).reshape(-1)
        steps = np.where(scale > 0, scale / np.float32(_TOP), np.float32(1))
        levels = np.rint(weight / _along(steps, axis, weight.ndim))
        if not np.array_equal(levels, levels.astype(np.int8)):
            return None
        name = self.canvas.add("Identity")
        self._weights[name] = _Weight(levels.astype(np.int8), steps, axis)
        return name

    def finish(self, outputs: Iterable[str]) -> None:
        """The canvas must hold no dead nodes, since a value is folded only if one node reads it."""
        nodes = self.canvas.nodes
        self._producers = {name: node for node in nodes for name in node.output}
        self._readers = Counter(name for node in nodes for name in node_inputs(node))
        self._readers.update(outputs)
        highest = {
            name: self._absorb(name) for name in self._activations if name in self._producers
        }
        quantised = {self._producers[name].input[0] for name in highest}
        # Without VNNI, ONNX Runtime's product of int8 and a uint8 over 127 saturates.
        unsigned = {
            node.input[1]
            for node in nodes
            if node.op_type == "MatMul" or (node.op_type == "Conv" and node.output[0] in quantised)
            if node.input[0] in self._activations and self._activations[node.input[0]].signed
        }
        self.canvas.nodes = []
        for node in nodes:
            name, self.canvas.place = node.output[0], node.name.rpartition("/")[0]
            if name in self._weights:
                self._write_weight(self._weights[name], name in unsigned)
            elif name in highest:
                self._write_activation(self._activations[name], node.input[0], highest[name])
            else:
                self.canvas.nodes.append(node)
            self.canvas.nodes[-1].output[0] = name

    def _constant(self, name: str) -> Array | None:
        if name in self.canvas.tensors:
            return self.canvas.tensors[name]()
        node = self._producers.get(name)
        if node is None or node.op_type != "Reshape":
            return None
        values, shape = map(self._constant, node.input)
        return None if values is None or shape is None or 0 in shape else values.reshape(shape)

    def _only_read_here(self, name: str, *op_types: str) -> NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type in op_types and self._readers[name] == 1 else None

    def _absorb(self, name: str) -> int:
        """Take what comes before a quantiser into it or into a convolution. Gives its top level."""
        marker, activation, highest = self._producers[name], self._activations[name], _TOP
        if node := self._only_read_here(marker.input[0], "Relu", "Clip"):
            bounds = [self._constant(bound) for bound in node.input[1:]]
            if node.op_type == "Relu" or (
                len(bounds) == 2 and bounds[0] == 0 and bounds[1] is not None
            ):
                marker.input[0], activation.signed = node.input[0], False
                ceiling = np.inf if node.op_type == "Relu" else np.asarray(bounds[1]).item()
                highest = int(min(_TOP, np.rint(ceiling / activation.step)))
        self._fold(marker)
        return highest

    def _fold(self, marker: NodeProto) -> None:
        """Fold a bias and then a batch norm into the convolution before them."""
        value, norm, bias = marker.input[0], None, None
        if norm := self._only_read_here(value, "BatchNormalization"):
            value = norm.input[0]
        if add := self._only_read_here(value, "Add"):
            value, bias = add.input[0], self._constant(add.input[1])
        conv = self._only_read_here(value, "Conv")
        if (
            conv is None
            or len(conv.input) > 2
            or not (norm or add)
            or self._readers[conv.input[1]] > 1
        ):
            return
        weight = self._weights.get(conv.input[1])
        if weight is None or weight.axis > 0 or (weight.levels == -_MIDDLE).any():
            return
        channels, rank = len(weight.levels), weight.levels.ndim
        if add and (bias is None or bias.shape != _along(np.empty(channels), 1, rank).shape):
            return
        offset, gain = np.zeros(channels) if bias is None else bias.reshape(-1), np.ones(channels)
        if norm:
            statistics = [
                found for found in map(self._constant, norm.input[1:]) if found is not None
            ]
            if len(statistics) != 4 or not statistics[0].all():
                return
            factor, shift, mean, variance = (each.astype(np.float64) for each in statistics)
            epsilon = next((a.f for a in norm.attribute if a.name == "epsilon"), 1e-5)
            gain = factor / np.sqrt(variance + epsilon)
            offset = (offset - mean) * gain + shift
        levels = weight.levels * _along(np.sign(gain), 0, rank).astype(np.int8)
        steps = (weight.steps * np.abs(gain)).astype(np.float32)
        self._weights[conv.input[1]] = _Weight(levels, steps, 0)
        conv.input.append(self.canvas.constant(offset.astype(np.float32)))
        marker.input[0] = conv.output[0]

    def _write_weight(self, weight: _Weight, unsigned: bool) -> None:
        steps = weight.steps if weight.axis >= 0 else weight.steps.reshape(())
        levels, zero = weight.levels, np.zeros_like(steps, weight.levels.dtype)
        if unsigned:
            levels, zero = ((x.astype(np.int16) + _MIDDLE).astype(np.uint8) for x in (levels, zero))
        axis = {"axis": weight.axis} if weight.axis >= 0 else {}
        self.canvas.add(
            "DequantizeLinear", *map(self.canvas.constant, (levels, steps, zero)), **axis
        )

    def _write_activation(self, activation: _Activation, operand: str, highest: int) -> None:
        canvas, zero = self.canvas, _MIDDLE * activation.signed
        scale = canvas.constant(activation.step), canvas.constant(np.uint8(zero))
        levels = canvas.add("QuantizeLinear", operand, *scale)
        bounds = max(0, zero + activation.lowest), zero + highest
        if bounds != (0, 255):
            levels = canvas.add("Clip", levels, *(canvas.constant(np.uint8(n)) for n in bounds))
        canvas.add("DequantizeLinear", levels, *scale)
        self.levels.append(Levels(activation.leaf, levels, float(activation.step), zero))
