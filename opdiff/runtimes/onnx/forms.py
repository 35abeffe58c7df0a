"""Find in a graph the forms that some target refuses. targets/forms.py names them."""

import functools
import math
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from opdiff.targets import forms

_BYTES = {TensorProto.INT8, TensorProto.UINT8}
_KEEPING_VALUES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_ONE_RESULT = ("BatchNormalization", "LayerNormalization", "MaxPool")
_AXES_SECOND = ("CumSum", "OneHot", "Squeeze", "Unsqueeze")
_PLAIN_COORDINATES = (b"align_corners", b"asymmetric", b"half_pixel", b"pytorch_half_pixel")
_FILTERS = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
_VOLUME_RANK = 5


def _attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


class _Values:
    """What is known of the values of a graph and its subgraphs, without running them."""

    def __init__(self, graphs: Sequence[GraphProto]) -> None:
        self.nodes = nodes = [node for graph in graphs for node in graph.node]
        self.producers = {name: node for node in nodes for name in node.output}
        self.stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self.stored |= {n.output[0]: n.attribute[0].t for n in nodes if n.op_type == "Constant"}
        self.declared = {value.name: value.type.tensor_type for value in graphs[0].input}

    @functools.cached_property
    def fixed(self) -> set[str]:
        """Those that are computed from stored tensors alone."""
        found = {"", *self.stored}
        for node in self.nodes:
            if node.input and node.op_type not in ("If", "Loop") and found.issuperset(node.input):
                found.update(node.output)
        return found

    def numbers(self, name: str) -> Any:
        """Those of a stored tensor, unless its content lies elsewhere."""
        tensor = self.stored.get(name)
        is_here = tensor is not None and tensor.data_type and not tensor.external_data
        return numpy_helper.to_array(tensor) if tensor is not None and is_here else None

    def bound(self, name: str) -> float:
        """A number that no element exceeds."""
        if (numbers := self.numbers(name)) is not None:
            return float(numbers.max(initial=0))
        node = self.producers.get(name)
        if node and node.op_type == "Min":
            return min(map(self.bound, node.input))
        if node and node.op_type in _KEEPING_VALUES:
            return self.bound(node.input[0])
        return math.inf

    def element_type(self, name: str) -> Any:
        """That of an input, a stored tensor, a cast or a quantiser."""
        if name in self.stored:
            return self.stored[name].data_type
        if name in self.declared:
            return self.declared[name].elem_type
        node = self.producers.get(name)
        if node and node.op_type == "QuantizeLinear":
            return self.element_type(node.input[2]) if node.input[2:] else TensorProto.UINT8
        if node and node.op_type == "Identity":
            return self.element_type(node.input[0])
        return _attribute(node, "to") if node else None

    def is_volume(self, name: str) -> bool:
        return name in self.declared and len(self.declared[name].shape.dim) >= _VOLUME_RANK


def _of_loop(node: NodeProto, values: _Values) -> Iterator[str]:
    body = _attribute(node, "body")
    if any(inner.op_type in _FILTERS for inner in body.node):
        yield forms.FILTER_IN_LOOP
    stacks = len(node.output) > len(node.input) - 2
    if stacks and not (node.input[0] and node.input[0] in values.fixed):
        yield forms.DYNAMIC_SCAN


def _of_resize(node: NodeProto, values: _Values) -> Iterator[str]:
    if _attribute(node, "mode") == b"cubic":
        yield forms.CUBIC_RESIZE
    if (
        _attribute(node, "coordinate_transformation_mode", b"half_pixel") not in _PLAIN_COORDINATES
        or _attribute(node, "keep_aspect_ratio_policy", b"stretch") != b"stretch"
        or _attribute(node, "antialias")
    ):
        yield forms.RARE_RESIZE
    scales = (values.stored[name] for name in node.input[2:] if name in values.stored)
    if values.is_volume(node.input[0]) or any(t.dims == [_VOLUME_RANK] for t in scales):
        yield forms.VOLUME_RESIZE


def _is_symmetric(node: NodeProto, values: _Values) -> bool:
    levels = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
    zero = values.numbers(node.input[2]) if node.input[2:] else 0
    return values.element_type(levels) == TensorProto.INT8 and zero is not None and not np.any(zero)


def _of_node(node: NodeProto, values: _Values) -> Iterator[str]:
    match op_type := node.op_type:
        case "Loop":
            yield from _of_loop(node, values)
        case "Resize":
            yield from _of_resize(node, values)
        case "TopK":
            k = values.bound(node.input[1]) if node.input[1:] else _attribute(node, "k")
            if k > forms.LARGEST_K:
                yield forms.LARGE_K
            if not _attribute(node, "sorted", 1):
                yield forms.UNSORTED_TOP_K
        case "AveragePool" | "LpPool" | "MaxPool" if max(_attribute(node, "dilations", [1])) > 1:
            yield forms.DILATED_POOL
        case "GridSample" if values.is_volume(node.input[0]):
            yield forms.VOLUME_SAMPLE
        case "ScatterND" if _attribute(node, "reduction", b"none") != b"none":
            yield forms.REDUCING_SCATTER
        case "QuantizeLinear" | "DequantizeLinear" if not _is_symmetric(node, values):
            yield forms.ZERO_POINT
    if op_type in _ONE_RESULT and any(node.output[1:]):
        yield forms.FURTHER_RESULTS
    takes_axes = op_type in _AXES_SECOND or op_type.startswith("Reduce")
    if takes_axes and not values.fixed.issuperset(node.input[1:2]):
        yield forms.COMPUTED_AXES


def _computes_on_bytes(node: NodeProto, values: _Values) -> bool:
    may = node.op_type in ("Cast", "Identity", "Shape", "QuantizeLinear", "DequantizeLinear")
    return not may and any(values.element_type(name) in _BYTES for name in node.input)


def forms_in(graphs: Sequence[GraphProto], dtypes: Set[int]) -> set[str]:
    """Of a graph, given first, and all its subgraphs, which have these element types."""
    values = _Values(graphs)
    found = {form for node in values.nodes for form in _of_node(node, values)}
    if dtypes & _BYTES and any(_computes_on_bytes(node, values) for node in values.nodes):
        found.add(forms.BYTES)
    return found
