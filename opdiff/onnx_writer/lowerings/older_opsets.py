"""Lowerings are written for opset 13 and later. This builder writes their nodes for 11 and 12."""

import functools
from typing import Any

import onnx

from opdiff.onnx_writer.lowerings import idioms
from opdiff.onnx_writer.lowerings.builder import Builder, OpsetError, Value
from opdiff.onnx_writer.lowerings.older_einsum import einsum

LOWERINGS_OPSET = 13


class OlderBuilder(Builder):
    """It raises OpsetError for a node that has no form at its opset."""

    def node(self, op_type: str, *inputs: Any, results: int = 1, **attributes: Any) -> list[Value]:
        if op_type == "Split" and len(inputs) > 1:
            return self._split(inputs[0], inputs[1], results, attributes.get("axis", 0))
        older = self._before_13(op_type, *inputs, **attributes)
        if older is None and self.opset < 12:
            older = self._before_12(op_type, *inputs, **attributes)
        if older is not None:
            return [older]
        made = super().node(op_type, *inputs, results=results, **attributes)
        known = onnx.defs.get_schema(op_type, self.opset).attributes
        if any(name not in known for name, value in attributes.items() if value is not None):
            raise OpsetError(self.opset + 1)
        return made

    def _unchanged(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        return super().node(op_type, *inputs, **attributes)[0]

    def _before_13(self, op_type: str, *inputs: Any, **attributes: Any) -> Value | None:
        match op_type, inputs:
            case "Squeeze" | "Unsqueeze" | "ReduceSum", [x, axes] if known := _listed(axes):
                return self._unchanged(op_type, x, axes=known, **attributes)
            case "Squeeze", [x, Value() as axes]:
                shape = self.Shape(x)
                return idioms.reshaped(self, x, self.Gather(shape, self._others(shape + 1, axes)))
            case "Unsqueeze", [x, Value() as axes]:
                shape = self.Shape(x)
                ones = self.full(self.Shape(shape) + self.Shape(axes), 1, "int64")
                longer = self.ScatterElements(ones, self._others(ones, axes), shape)
                return idioms.reshaped(self, x, longer)
            case "Squeeze" | "Unsqueeze" | "ReduceSum", [_, _]:
                raise OpsetError(LOWERINGS_OPSET)
            case "Softmax" | "LogSoftmax" | "Hardmax", [x]:
                return self._along_one_axis(op_type, x, attributes.get("axis", -1))
            case "Resize", [x, region, scales, *sizes]:
                empty = self.constant([], "float32")
                region, scales = (empty if each is None else each for each in (region, scales))
                return self._unchanged(op_type, x, region, scales, *sizes, **attributes)
            case "Pad", [Value(dtype="bool") as x, pads, *fill]:
                fill = [self._operand(each, "int32") for each in fill if each is not None]
                return self.Pad(x.to("int32"), pads, *fill, **attributes).to("bool")
        return None

    def _before_12(self, op_type: str, *inputs: Any, **attributes: Any) -> Value | None:
        dtype = next((x.dtype for x in inputs if isinstance(x, Value)), "float32")
        is_float = "float" in dtype
        match op_type, inputs:
            case "GreaterOrEqual" | "LessOrEqual", _:
                x, y = (self._operand(each, dtype) for each in inputs)
                x, y = (x, y) if op_type == "GreaterOrEqual" else (y, x)
                return (x > y) | self.Equal(x, y) if is_float else ~(x < y)
            case "Max" | "Min", _ if not is_float:
                beats = self.Greater if op_type == "Max" else self.Less
                wide = (idioms.widened(self._operand(each, dtype)) for each in inputs)
                return functools.reduce(lambda x, y: self.Where(beats(x, y), x, y), wide).to(dtype)
            # ONNX Runtime has this Clip in float32 only.
            case "Clip", [x, *bounds] if dtype not in ("float32", "float16"):
                for limit, bound in zip((self.Max, self.Min), bounds, strict=False):
                    x = x if bound is None else limit(x, bound)
                return self._operand(x, dtype)
            case "Celu", [x]:
                alpha = attributes.get("alpha", 1.0)
                return self.Where(x > 0, x, self.Elu(x / alpha) * alpha)
            case "Einsum", _:
                return einsum(self, inputs, attributes["equation"])
        return None

    def _others(self, positive: Value, places: Value) -> Value:
        """The places in a row of positive numbers, less the given ones."""
        marked = self.ScatterElements(positive, places, places * 0)
        return idioms.flat(self, self.NonZero(marked))

    def _operand(self, given: Any, dtype: str) -> Value:
        return given.to(dtype) if isinstance(given, Value) else self.constant(given, dtype)

    def _split(self, x: Value, sizes: Any, results: int, axis: int) -> list[Value]:
        if known := _listed(sizes):
            return super().node("Split", x, results=results, axis=axis, split=known)
        ends = self.CumSum(self.sizes(0, sizes), 0)
        edges = [self.Gather(ends, [k]) for k in range(results + 1)]
        return [self.Slice(x, edges[k], edges[k + 1], [axis]) for k in range(results)]

    def _along_one_axis(self, op_type: str, x: Value, axis: int) -> Value:
        """Before opset 13 these ops work on all axes from the given one on."""
        if axis == -1 or (x.declared is not None and axis == x.rank - 1):
            return self._unchanged(op_type, x, axis=axis)
        below = x - self.reduce("Max", x, [axis], keepdims=True)
        if op_type == "Hardmax":
            largest = self.Equal(below, 0).to(x.dtype)
            return largest * self.Equal(self.CumSum(largest, axis), 1).to(x.dtype)
        powers = self.Exp(below)
        total = self.reduce("Sum", powers, [axis], keepdims=True)
        return powers / total if op_type == "Softmax" else below - self.Log(total)


def _listed(numbers: Any) -> list[int] | None:
    """None if they are computed at run time."""
    content = numbers.constant if isinstance(numbers, Value) else numbers
    return None if content is None else [int(number) for number in content]
