"""Write what OpenCV 4 refuses or gets wrong in an equal form that it runs rightly.

Release 4 holds every tensor as float32, and takes one of rank 1 for a column. Each rule mends one
fault that 4.14 was measured to have. A rule that lacks a size leaves the node as it is. The new
nodes are of types that every other target has, since one file may be for several.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opdiff.onnx_writer.folding.editing import Editor
from opdiff.onnx_writer.folding.facts import Fact
from opdiff.onnx_writer.folding.inference import Inference
from opdiff.onnx_writer.folding.shapes import TO_THE_END
from opdiff.onnx_writer.passes import clean
from opdiff.program.weights import Array

_FLOAT, _BOOL = ir.DataType.FLOAT, ir.DataType.BOOL


class _UnknownError(Exception):
    """A rule needs a size or a constant that is not known."""


class _Site:
    """A node, and the means to write other nodes before it. Arrays and lists become constants."""

    def __init__(self, node: ir.Node, inference: Inference, editor: Editor) -> None:
        self.node, self._inference, self._editor = node, inference, editor
        self.inputs = [value for value in node.inputs if value]
        self.result = node.outputs[0]

    def fact(self, value: ir.Value) -> Fact:
        return self._inference.of(value)

    def shape(self, value: ir.Value) -> list[int]:
        """A dynamic axis is -1."""
        if (shape := self.fact(value).shape) is None:
            raise _UnknownError
        return [size if isinstance(size, int) else -1 for size in shape]

    def array(self, value: ir.Value) -> Array:
        if value.const_value is None:
            raise _UnknownError
        return value.const_value.numpy()

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        name = self._editor.unique(f"{str(self.node.name).rpartition('/')[0]}/{op_type}")
        values = [
            each
            if isinstance(each, ir.Value)
            else self._editor.store(self.result, "constant", ir.Tensor(np.asarray(each)))
            for each in inputs
        ]
        output = ir.Value(name=self._editor.unique(f"{name}.result"))
        self.node.prepend(node := ir.node(op_type, values, attributes, outputs=[output], name=name))
        self._inference.learn(node)
        return output

    def again(self, *inputs: Any, **changed: Any) -> ir.Value:
        """The node on other inputs, or with other attributes."""
        return self.add(self.node.op_type, *inputs, **{**self.node.attributes, **changed})

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> Any:
        if value.const_value is not None:
            return self.array(value).reshape(shape)
        if list(shape).count(-1) > 1 or 0 in shape:
            raise _UnknownError
        return self.add("Reshape", value, np.array(shape, np.int64))

    def as_result(self, value: ir.Value) -> ir.Value:
        reshaped: ir.Value = self.reshape(value, self.shape(self.result))
        return reshaped

    def is_vector(self, value: ir.Value) -> bool:
        """Whether it has rank 1, and is computed at run time."""
        return value.const_value is None and len(self.shape(value)) == 1

    def negated(self, value: ir.Value) -> ir.Value:
        if (dtype := self.fact(value).dtype) is None:
            raise _UnknownError
        return self.add("Mul", value, np.array(-1, dtype.numpy()))

    def pad(self, value: ir.Value, pads: Sequence[int]) -> ir.Value:
        """``pads`` are those of the last axes, as a convolution lists them."""
        sides = np.array(pads, np.int64).reshape(2, -1)
        leading = len(self.shape(value)) - sides.shape[1]
        return self.add("Pad", value, np.pad(sides, [(0, 0), (leading, 0)]).reshape(-1))


def _cast(site: _Site) -> ir.Value | None:
    """A cast does nothing there."""
    (x,), source, wanted = (
        site.inputs,
        site.fact(site.inputs[0]).dtype,
        site.fact(site.result).dtype,
    )
    if source is None or wanted is None or source == _BOOL:
        return None
    if wanted == _BOOL:
        is_zero = site.add("Equal", x, np.zeros((), source.numpy()))
        return site.add("Equal", site.add("Cast", is_zero, to=_FLOAT), np.float32(0))
    if source.is_floating_point() and wanted.is_integer():
        above, below = (site.add("Floor", site.add("Relu", v)) for v in (x, site.negated(x)))
        return site.again(site.add("Sub", above, below))
    return None


def _integer_division(site: _Site) -> ir.Value | None:
    """It would keep the fraction."""
    (x, y), dtype = site.inputs, site.fact(site.result).dtype
    if not (dtype and dtype.is_integer()):
        return None
    return site.again(site.add("Sub", x, site.add("Mod", x, y, fmod=1)), y)


def _logic(site: _Site) -> ir.Value:
    """It has no And, Or and Xor."""
    x, y = (site.add("Cast", value, to=_FLOAT) for value in site.inputs)
    count = site.add("Add", x, y)
    if site.node.op_type == "Or":
        return site.add("Greater", count, np.float32(0))
    return site.add("Equal", count, np.float32(2 if site.node.op_type == "And" else 1))


def _softplus(site: _Site) -> ir.Value:
    """Its exponential overflows."""
    (x,) = site.inputs
    return site.add("Add", site.add("Relu", x), site.again(site.add("Min", x, site.negated(x))))


def _broadcast(site: _Site) -> ir.Value | None:
    """A vector becomes a row."""
    if not any(site.is_vector(value) and site.shape(value) != [1] for value in site.inputs):
        return None
    rows = (site.reshape(v, [1, -1]) if len(site.shape(v)) == 1 else v for v in site.inputs)
    result = site.again(*rows)
    return site.as_result(result) if site.is_vector(site.result) else result


def _expand(site: _Site) -> ir.Value | None:
    x, shape = site.inputs
    if not site.is_vector(x) or site.is_vector(site.result):
        return None
    return site.again(site.reshape(x, [1, -1]), shape)


def _last_axis(site: _Site) -> ir.Value | None:
    """The last axis of a vector would be its added one."""
    if not site.is_vector(site.inputs[0]):
        return None
    if site.node.op_type == "CumSum":
        return site.again(site.inputs[0], np.int64(0))
    if "axes" in site.node.attributes:
        return site.again(*site.inputs, axes=[0])
    return None if site.node.op_type.startswith("Reduce") else site.again(*site.inputs, axis=0)


def _gather(site: _Site) -> ir.Value | None:
    """A matrix of one row keeps the row length of the memory that it reuses. Rank 3 does not."""
    (x, indices), shape = site.inputs, site.shape(site.inputs[0])
    if len(shape) != 2 or shape[0] > 1 or x.const_value is not None:
        return _last_axis(site)
    axis = site.node.attributes.get_int("axis", 0) % 2 + 1
    return site.as_result(site.again(site.reshape(x, [1, *shape]), indices, axis=axis))


def _product(site: _Site) -> ir.Value | None:
    """Both factors must be matrices."""
    x, y = site.inputs
    if len(site.shape(x)) > 1 and len(site.shape(y)) > 1:
        return None
    rows = site.reshape(x, [1, -1]) if len(site.shape(x)) == 1 else x
    columns = site.reshape(y, [-1, 1]) if len(site.shape(y)) == 1 else y
    return site.as_result(site.again(rows, columns))


def _concat(site: _Site) -> ir.Value | None:
    """It joins along the first axis in place, and then never writes the constant parts."""
    if site.is_vector(site.result):
        rows = (site.reshape(value, [1, -1]) for value in site.inputs)
        return site.as_result(site.again(*rows, axis=1))
    shape, dtype = site.shape(site.result), site.fact(site.result).dtype
    axis = site.node.attributes.get_int("axis", 0) % len(shape)
    computed = [value for value in site.inputs if value.const_value is None]
    if not computed or computed == site.inputs or dtype != _FLOAT or set(shape[:axis]) - {1}:
        return None
    if -1 in shape:
        raise _UnknownError
    parts = [np.zeros(site.shape(v), "f") if v in computed else site.array(v) for v in site.inputs]
    total: Any = np.concatenate(parts, axis)
    ends = np.cumsum([part.shape[axis] for part in parts])
    for value, part, end in zip(site.inputs, parts, ends, strict=True):
        if value in computed:
            pads = np.zeros((2, len(shape)), int)
            pads[:, axis] = end - part.shape[axis], shape[axis] - end
            total = site.add("Add", site.pad(value, pads.reshape(-1).tolist()), total)
    result: ir.Value = total
    return result


def _unsqueeze(site: _Site) -> ir.Value | None:
    """It adds only one axis."""
    x = site.inputs[0]
    return site.as_result(x) if len(site.shape(site.result)) > len(site.shape(x)) + 1 else None


def _backward_slice(site: _Site) -> ir.Value | None:
    if len(site.inputs) < 5 or (site.array(site.inputs[4]) > 0).all():
        return None
    x, shape = site.inputs[0], site.shape(site.inputs[0])
    for start, end, axis, step in zip(
        *(site.array(v).tolist() for v in site.inputs[1:]), strict=True
    ):
        if shape[axis] < 0:
            raise _UnknownError
        x = site.add("Gather", x, np.arange(shape[axis])[start:end:step], axis=axis % len(shape))
    return x


def _padded_average(site: _Site) -> ir.Value | None:
    """It never counts the padding."""
    attributes = site.node.attributes
    if not (
        any(pads := attributes.get_ints("pads", ())) and attributes.get_int("count_include_pad")
    ):
        return None
    return site.again(site.pad(site.inputs[0], pads), pads=[0] * len(pads))


def _uneven_pads(site: _Site) -> ir.Value | None:
    """A depthwise convolution reads out of bounds, and a transposed one is refused."""
    pads = list(site.node.attributes.get_ints("pads", ()))
    before, after, none = pads[: len(pads) // 2], pads[len(pads) // 2 :], [0] * len(pads)
    if before == after:
        return None
    if site.node.op_type == "ConvTranspose":
        ends, axes = [-size or TO_THE_END for size in after], list(range(2, 2 + len(before)))
        return site.add("Slice", site.again(*site.inputs, pads=none), before, ends, axes)
    if site.node.attributes.get_int("group", 1) == 1:
        return None
    return site.again(site.pad(site.inputs[0], pads), *site.inputs[1:], pads=none)


def _constant_output(site: _Site) -> ir.Value | None:
    """It gives out only what follows from an input."""
    graph, (constant,) = site.node.graph, site.inputs
    if constant.const_value is None or not (graph and graph.inputs):
        return None
    row = site.reshape(site.add("Cast", graph.inputs[0], to=_FLOAT), [1, -1])
    first = site.add("Slice", row, [0], [1], [1])
    values = site.reshape(constant, [1, -1])
    return site.as_result(site.add("Where", site.add("Equal", first, first), values, values))


def _for(names: str, rule: Callable[[_Site], ir.Value | None]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), rule)


# Each round applies one rule to a node. A later round also sees the nodes of the earlier ones.
_ROUNDS: tuple[dict[str, Callable[[_Site], ir.Value | None]], ...] = (
    {
        "AveragePool": _padded_average, "Cast": _cast, "Concat": _concat, "Div": _integer_division,
        "Expand": _expand, "Gather": _gather, "Identity": _constant_output, "MatMul": _product,
        "Slice": _backward_slice, "Softplus": _softplus, "Unsqueeze": _unsqueeze,
        **_for("And Or Xor", _logic), **_for("Conv ConvTranspose", _uneven_pads),
        **_for("ArgMax ArgMin CumSum LogSoftmax Softmax", _last_axis),
        **_for("ReduceMax ReduceMean ReduceMin ReduceProd", _last_axis),
    },
    _for("Add Div Max Min Mod Mul Pow Sub Where", _broadcast)
    | _for("Equal Greater GreaterOrEqual Less LessOrEqual", _broadcast),
)  # fmt: skip


def _hand_over(old: ir.Value, new: ir.Value) -> None:
    """The new value takes the place of the old one, with its name."""
    name, old.name = old.name, f"{old.name}.replaced"
    new.name, new.type, new.shape = name, old.type, old.shape
    new.meta.update(old.meta)
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def _store_flags_as_floats(graph: ir.Graph, inference: Inference, editor: Editor) -> None:
    """It reads no tensor of bools."""
    for value in [v for v in graph.initializers.values() if inference.of(v).dtype == _BOOL]:
        site, readers = _Site(graph[0], inference, editor), list(value.uses())
        flags = site.add("Cast", site.array(value).astype(np.float32), to=_BOOL)
        for reader, position in readers:
            reader.replace_input_with(position, flags)


def apply(model: ir.Model) -> ir.Model:
    editor = Editor(model)
    for rules in _ROUNDS:
        inference = Inference(model)
        for node in list(model.graph):
            inference.learn(node)
            try:
                new = node.op_type in rules and rules[node.op_type](_Site(node, inference, editor))
            except _UnknownError:
                continue
            if new:
                _hand_over(node.outputs[0], new)
        clean.remove_dead_nodes(model)
    _store_flags_as_floats(model.graph, inference, editor)
    return clean.apply(model)
