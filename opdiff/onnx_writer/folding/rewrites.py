"""Simpler ways to compute one node's result. Each holds for all sizes on which the node runs."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
import onnx_ir as ir

from opdiff.onnx_writer.folding import shapes
from opdiff.onnx_writer.folding.editing import Editor, set_inputs
from opdiff.onnx_writer.folding.facts import Dynamic, Fact, Sizes, numbers_in
from opdiff.onnx_writer.folding.inference import Inference
from opdiff.onnx_writer.folding.nodes import RESHAPING, is_given, producer, read_once_from

# The operand that changes nothing, and the positions at which it may stand.
_NEUTRAL = {
    "Add": (0, (1, 0)),
    "And": (True, (1, 0)),
    "Div": (1, (1,)),
    "Mul": (1, (1, 0)),
    "Or": (False, (1, 0)),
    "Pad": (0, (1,)),
    "Pow": (1, (1,)),
    "Sub": (0, (1,)),
}
_SLICE_ROLES = "starts", "ends", "axes", "steps"
# These do nothing if their result has the shape of their first operand.
_IDLE_AT_SAME_SHAPE = RESHAPING | {"Expand", "Tile"}


def _numbers_for(old: Sizes | None, new: Sizes) -> list[int] | None:
    """A constant operand of Reshape, in which 0 copies a size and -1 takes what is left."""
    copied = [bool(old and axis < len(old) and old[axis] == n) for axis, n in enumerate(new)]
    dynamic = [axis for axis, size in enumerate(new) if isinstance(size, Dynamic)]
    if 0 in new or (len(dynamic) > 1 and not all(copied[axis] for axis in dynamic)):
        return None
    return [n if isinstance(n, int) else copied[axis] - 1 for axis, n in enumerate(new)]


def _loses_nothing(first: ir.DataType, second: ir.DataType, third: ir.DataType) -> bool:
    """Whether a cast from the first type to the third may skip the second."""
    one, two = first.numpy(), second.numpy()
    is_wider = one.kind == two.kind and one.kind in "iuf" and one.itemsize <= two.itemsize
    return first == ir.DataType.BOOL or (is_wider and (one.kind != "f" or first == third))


class Rewriter:
    def __init__(self, inference: Inference, editor: Editor) -> None:
        self.of, self.editor = inference.of, editor

    def simplify(self, node: ir.Node) -> None:
        """Change the node in place, so that it needs fewer nodes before it."""
        rules = {
            "Add": self._add_to_product,
            "Cast": self._skip_cast,
            "Concat": self._join_concats,
            "Conv": self._state_kernel,
            "ConvTranspose": self._state_kernel,
            "Slice": self._join_slices,
            "Transpose": self._join_transposes,
        }
        if rule := rules.get(node.op_type):
            rule(node)
        if node.op_type != "Identity" and self._only_reshapes(node):
            self._reshape_once(node)

    def passed_on(self, node: ir.Node) -> ir.Value | None:
        """The operand that is the node's result, if it does nothing.

        A Sum of one term stays, since lowerings write it to keep a runtime from fusing two nodes.
        """
        if len(node.outputs) != 1 or not node.inputs:
            return None
        kind, result, first = node.op_type, self.of(node.outputs[0]), self.of(node.inputs[0])
        same_shape = result.shape is not None and result.shape == first.shape
        neutral, positions = _NEUTRAL.get(kind, (0, ()))
        for position in positions if len(node.inputs) > 1 else ():
            array, other = self.of(node.inputs[position]).array, node.inputs[1 - position]
            if array is not None and (array == neutral).all():
                shape = self.of(other).shape
                if kind == "Pad" or not array.ndim or (shape and shape == result.shape):
                    return other
        if kind == "Not" and (inner := producer(node.inputs[0], "Not")):
            return inner.inputs[0]
        is_idle = (
            kind in ("Identity", "Split")
            or (kind in ("Concat", "Max", "Min") and len(node.inputs) == 1)
            or (kind == "Cast" and first.dtype == node.attributes.get_int("to"))
            or (kind == "Dropout" and not is_given(node, 2))
            or (kind == "Transpose" and (order := self._order(node)) and order == sorted(order))
            or (kind == "Slice" and same_shape and self._slices_forward(node))
            or (kind in _IDLE_AT_SAME_SHAPE and same_shape)
        )
        return node.inputs[0] if is_idle else None

    def _store(self, node: ir.Node, role: str, numbers: Sequence[int]) -> ir.Value:
        return self.editor.store(node.outputs[0], role, ir.Tensor(np.array(numbers, np.int64)))

    def _facts(self, node: ir.Node) -> list[Fact]:
        return list(map(self.of, node.inputs))

    def _slices_forward(self, node: ir.Node) -> bool:
        return not is_given(node, 4) or set(self.of(node.inputs[4]).numbers or ()) == {1}

    def _order(self, transpose: ir.Node) -> list[int]:
        """Empty if it is not known."""
        rank = len(self.of(transpose.inputs[0]).shape or ())
        return list(transpose.attributes.get_ints("perm", range(rank)[::-1]))

    def _only_reshapes(self, node: ir.Node) -> bool:
        if node.op_type != "Transpose" or not (shape := self.of(node.inputs[0]).shape):
            return node.op_type in RESHAPING
        moved = [axis for axis in self._order(node) if shape[axis] != 1]
        return moved == sorted(moved)

    def _reshaped_from(self, node: ir.Node | None) -> Iterator[ir.Value]:
        """The values that hold the same elements as its result, the nearest first."""
        while node and self._only_reshapes(node) and (value := node.inputs[0]):
            yield value
            node = value.producer()

    def _reshape_once(self, node: ir.Node) -> None:
        if (new := self.of(node.outputs[0]).shape) is None:
            return
        is_computed = node.op_type == "Reshape" and not self.of(node.inputs[1]).constant
        sources = list(self._reshaped_from(node))[::-1]
        if same := next((each for each in sources if self.of(each).shape == new), None):
            self.editor.turn_into(node, "Identity", [same])
            return
        for source in sources:
            gains = is_computed or source is not node.inputs[0]
            if gains and (numbers := _numbers_for(self.of(source).shape, new)) is not None:
                inputs = [source, self._store(node, "shape", numbers)]
                self.editor.turn_into(node, "Reshape", inputs)
                return
        if is_computed and not node.attributes.get_int("allowzero", 0):
            self._copy_sizes(node)

    def _copy_sizes(self, reshape: ir.Node) -> None:
        """Write 0 for each size that is the operand's own, beside a -1 that is there already."""
        old, wanted = self.of(reshape.inputs[0]).shape or (), self.of(reshape.inputs[1]).elements
        numbers = [
            n if isinstance(n, int) else 0
            for axis, n in enumerate(wanted or ())
            if isinstance(n, int) or (axis < len(old) and old[axis] == n)
        ]
        if wanted and len(numbers) == len(wanted):
            reshape.replace_input_with(1, self._store(reshape, "shape", numbers))

    def _join_transposes(self, node: ir.Node) -> None:
        inner = producer(node.inputs[0], "Transpose")
        if inner and (first := self._order(inner)) and (second := self._order(node)):
            node.attributes.add(ir.AttrInt64s("perm", [first[axis] for axis in second]))
            set_inputs(node, *inner.inputs)

    def _join_slices(self, node: ir.Node) -> None:
        if not (inner := producer(node.inputs[0], "Slice")):
            return
        first, second = (shapes.slices(each, self._facts(each)) for each in (inner, node))
        if not (first and second) or first.keys() & second.keys():
            return
        rows = [(start, end, axis, step) for axis, (start, end, step) in (first | second).items()]
        columns = list(filter(None, map(numbers_in, zip(*rows, strict=True))))
        if len(columns) == len(_SLICE_ROLES):
            named = zip(_SLICE_ROLES, columns, strict=True)
            set_inputs(node, inner.inputs[0], *(self._store(node, *each) for each in named))

    def _join_concats(self, node: ir.Node) -> None:
        """Parts that are always empty are left out."""
        axis, parts = node.attributes["axis"].as_int(), list[ir.Value | None]()
        for value in node.inputs:
            inner, shape = read_once_from(value, "Concat"), self.of(value).shape
            if inner and inner.graph is node.graph and inner.attributes.get_int("axis") == axis:
                parts += inner.inputs
            elif not (shape and -len(shape) <= axis < len(shape) and shape[axis] == 0):
                parts.append(value)
        set_inputs(node, *(parts or node.inputs[:1]))

    def _skip_cast(self, node: ir.Node) -> None:
        if inner := producer(node.inputs[0], "Cast"):
            dtypes = [self.of(v).dtype for v in (*inner.inputs, *node.inputs, *node.outputs)]
            if all(dtypes) and _loses_nothing(*filter(None, dtypes)):
                set_inputs(node, *inner.inputs)

    def _add_to_product(self, node: ir.Node) -> None:
        """A matrix times weights, plus a bias, is a Gemm."""
        for value, bias in permutations(node.inputs, 2):
            if (product := read_once_from(value, "MatMul")) and product.graph is node.graph:
                (x, weight), added = self._facts(product), self.of(bias)
                is_float = x.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
                if not (x.shape and weight.shape and len(x.shape) == len(weight.shape) == 2):
                    continue
                if is_float and weight.constant and added.shape == weight.shape[1:]:
                    node.name = product.name
                    self.editor.turn_into(node, "Gemm", [*product.inputs, bias])
                    node.meta.update(product.meta)
                    return

    def _state_kernel(self, node: ir.Node) -> None:
        """ONNX lets a runtime take it from the weights, but OpenCV 4 does not."""
        if kernel := numbers_in((self.of(node.inputs[1]).shape or ())[2:]):
            node.attributes.add(ir.AttrInt64s("kernel_shape", kernel))
