"""Write ONNX graphs as expressions: ``b.Tanh(x * 0.5)`` adds two nodes and a constant."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from opdiff.onnx_writer.lowerings.substitutes import SUBSTITUTES
from opdiff.program.dtypes import numpy_type
from opdiff.program.weights import Array
from opdiff.targets import CPU, Quirk, Target

# From these opsets on, a reduction takes its axes as an input and not as an attribute.
_AXES_AS_INPUT = {"ReduceSum": 13}
_AXES_AS_INPUT_OTHERWISE = 18


class DeclinedError(Exception):
    """A lowering does not cover this case. The message says what it met, for the user to read."""


class OpsetError(Exception):
    """A lowering needs a later opset than the builder's."""

    def __init__(self, opset: int) -> None:
        super().__init__(f"It needs opset {opset}.")
        self.opset = opset


def element_type(dtype: str) -> int:
    if dtype == "bfloat16":
        return int(onnx.TensorProto.BFLOAT16)
    return int(helper.np_dtype_to_tensor_dtype(numpy_type(dtype)))


def declare(name: str, dtype: str, shape: Sequence[int] | None = None) -> ValueInfoProto:
    sizes = None if shape is None else [size if size >= 0 else None for size in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)


def _operator(op_type: str, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(value: "Value", other: Any) -> "Value":
        return value.builder.node(op_type, *((other, value) if swapped else (value, other)))[0]

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph being built.

    An op's operands have their ``declared`` shape, in which -1 is dynamic, and those that the
    program spells out have their ``constant``. ``/`` truncates on integers, as ONNX's Div does.
    """

    builder: "Builder"
    name: str
    dtype: str
    declared: tuple[int, ...] | None = None
    constant: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.declared is not None, "only operands have a declared shape"
        return self.declared

    @property
    def rank(self) -> int:
        return len(self.shape)

    def known(self, what: str) -> Any:
        """The constant as Python numbers. Declines an operand that is only known at run time."""
        if self.constant is None:
            raise DeclinedError(f"Its {what} is computed at run time.")
        return self.constant.tolist()

    def to(self, dtype: str) -> "Value":
        if (dtype := self.builder.written_as(dtype)) == self.dtype:
            return self
        (cast,) = self.builder.node("Cast", self, to=element_type(dtype))
        return Value(self.builder, cast.name, dtype, self.declared)

    def __neg__(self) -> "Value":
        return self.builder.Neg(self)

    def __invert__(self) -> "Value":
        return self.builder.Not(self)

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")


class _Emit(Protocol):
    def __call__(self, *inputs: Any, **attributes: Any) -> Value: ...


@functools.cache
def _schema(op_type: str, opset: int) -> Any:
    """Raises OpsetError for an op that a later opset brought."""
    for version in range(opset, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(op_type, version):
            if version > opset:
                raise OpsetError(version)
            return onnx.defs.get_schema(op_type, version)
    raise AttributeError(f"ONNX has no op {op_type}")


def _only_dtype(parameter: Any) -> str | None:
    """The dtype of an input or output that has no choice, or of an index."""
    names = {text.removeprefix("tensor(").removesuffix(")") for text in parameter.types}
    if names == {"int32", "int64"}:
        return "int64"
    (name,) = names if len(names) == 1 else (None,)
    return "float32" if name == "float" else name


class Builder:
    """Collects nodes. Any ONNX op with one result is a method: ``b.Gather(x, [0, 2], axis=1)``.

    Numbers, lists and arrays become constants of the dtype that the op's schema asks for. None
    leaves an input or an attribute out.
    """

    def __init__(
        self, opset: int, targets: Sequence[Target] = (CPU,), signed_zeros: bool = False
    ) -> None:
        self.opset, self.targets, self.signed_zeros = opset, targets, signed_zeros
        self.has_doubles = True
        self.nodes: list[NodeProto] = []
        self._numbers: Iterator[int] = itertools.count()

    def __getattr__(self, op_type: str) -> _Emit:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.node(op_type, *inputs, **attributes)[0]

    def Where(self, condition: Any, x: Any, y: Any) -> Value:
        """ONNX Runtime makes 0.0 of a -0.0 in x. With ``signed_zeros``, reciprocals keep signs."""
        (picked,) = self.node("Where", condition, x, y)
        if not (self.signed_zeros and "float" in picked.dtype):
            return picked
        sides = (v if isinstance(v, Value) else self.constant(v, picked.dtype) for v in (x, y))
        (inverse,) = self.node("Where", condition, *map(self.Reciprocal, sides))
        return self.node("Where", self.Abs(picked) > 0, picked, self.Reciprocal(inverse))[0]

    def has_quirk(self, quirk: Quirk) -> bool:
        """Whether any of the targets has it."""
        return any(quirk in target.quirks for target in self.targets)

    def lacks(self, entry: str) -> bool:
        """Whether any of the targets lacks this op type, dtype or form."""
        return any(entry in target.lacks for target in self.targets)

    def written_as(self, dtype: str) -> str:
        """Without ``has_doubles``, float32 stands in for float64."""
        return "float32" if dtype == "float64" and not self.has_doubles else dtype

    def require(self, opset: int) -> None:
        """For an attribute that came later than its op. A later op needs no such call."""
        if self.opset < opset:
            raise OpsetError(opset)

    def node(self, op_type: str, *inputs: Any, results: int = 1, **attributes: Any) -> list[Value]:
        """Add a node with so many results."""
        if op_type in SUBSTITUTES and self.lacks(op_type):
            return [SUBSTITUTES[op_type](self, *inputs)]
        schema = _schema(op_type, self.opset)
        formal = [schema.inputs[min(k, len(schema.inputs) - 1)] for k in range(len(inputs))]
        pairs = list(zip(formal, inputs, strict=True))
        bound = {p.type_str: given.dtype for p, given in pairs if isinstance(given, Value)}
        names = []
        for parameter, given in pairs:
            if given is not None and not isinstance(given, Value):
                given = self.constant(
                    given, bound.get(parameter.type_str) or _only_dtype(parameter)
                )
                bound.setdefault(parameter.type_str, given.dtype)
            names.append("" if given is None else given.name)
        while names and not names[-1]:  # OpenVINO takes a last empty name for an input.
            names.pop()
        made = []
        for k in range(results):
            parameter = schema.outputs[min(k, len(schema.outputs) - 1)]
            dtype = bound.get(parameter.type_str) or _only_dtype(parameter)
            made.append(self._value(dtype or ""))
        given_attributes = {key: value for key, value in attributes.items() if value is not None}
        outputs = [value.name for value in made]
        self.nodes.append(helper.make_node(op_type, names, outputs, **given_attributes))
        return made

    def constant(self, content: Any, dtype: str | None = None) -> Value:
        """A Python float is a float32 unless dtype says otherwise."""
        array = np.asarray(content)
        if dtype is None and array.dtype == np.float64 and not isinstance(content, np.ndarray):
            dtype = "float32"
        if dtype or array.dtype == np.float64:
            with np.errstate(over="ignore"):
                array = array.astype(numpy_type(self.written_as(dtype or "float64")))
        name = self._value("").name
        tensor = numpy_helper.from_array(array)
        self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        return Value(self, name, array.dtype.name, array.shape, array)

    def size(self, x: Value, axis: int) -> Value:
        """The size of one axis as a 0-d int64, always read at run time."""
        return self.Gather(self.Shape(x), axis)

    def sizes(self, *parts: "int | Value") -> Value:
        """A 1-d int64 tensor of numbers, 0-d tensors and 1-d tensors, such as a shape."""
        rows = [self.Reshape(p.to("int64"), [-1]) if isinstance(p, Value) else [p] for p in parts]
        return self.Concat(*rows, axis=0) if rows else self.constant([], "int64")

    def arange(self, stop: "int | Value", dtype: str = "int64") -> Value:
        known = stop.constant if isinstance(stop, Value) else stop
        if known is not None and self.lacks("Range"):
            return self.constant(np.arange(int(known)), dtype)
        return self.Range(0, stop, 1).to(dtype)

    def full(self, shape: "Value | Sequence[int]", fill: Any, dtype: str) -> Value:
        dtype = self.written_as(dtype)
        tensor = numpy_helper.from_array(np.full(1, fill, numpy_type(dtype)))
        return Value(self, self.ConstantOfShape(shape, value=tensor).name, dtype)

    def reduce(
        self, kind: str, x: Value, axes: Sequence[int] | None = None, keepdims: bool = False
    ) -> Value:
        """``ReduceSum``, ``ReduceMax`` and so on by kind, at any opset. No axes means all."""
        op_type, listed = f"Reduce{kind}", list(axes) if axes else None
        if self.opset >= _AXES_AS_INPUT.get(op_type, _AXES_AS_INPUT_OTHERWISE):
            return self.node(op_type, x, listed, keepdims=int(keepdims))[0]
        return self.node(op_type, x, axes=listed, keepdims=int(keepdims))[0]

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """An ``If``. Each function builds one side, and may read any value made before."""
        (first, dtypes), (second, _) = self._subgraph([], then), self._subgraph([], otherwise)
        made = self.node(
            "If", condition, results=len(dtypes), then_branch=first, else_branch=second
        )
        return [Value(self, value.name, dtype) for value, dtype in zip(made, dtypes, strict=True)]

    def loop(
        self,
        trips: "int | Value",
        state: Sequence[Value],
        body: Callable[..., Sequence[Value]],
        until: Callable[..., Value] | None = None,
        ranks: Sequence[int] | None = None,
    ) -> list[Value]:
        """A ``Loop``. ``body(trip, *state)`` gives the next state, then anything to be stacked.

        For TensorRT, state must keep its shape. The loop ends early after a trip on whose next
        state ``until(*state)`` holds. OpenVINO runs it only if it is given the state's ``ranks``.
        """
        trip, going = self._value("int64"), self._value("bool")
        current = [self._value(value.dtype) for value in state]

        def build() -> list[Value]:
            results = body(trip, *current)
            return [~until(*results[: len(state)]) if until else going, *results]

        arguments = [declare(value.name, value.dtype, ()) for value in (trip, going)]
        for k, value in enumerate(current):
            arguments.append(declare(value.name, value.dtype, [-1] * ranks[k] if ranks else None))
        graph, (_, *dtypes) = self._subgraph(arguments, build)
        made = self.node("Loop", trips, True, *state, results=len(dtypes), body=graph)
        return [Value(self, value.name, dtype) for value, dtype in zip(made, dtypes, strict=True)]

    def _subgraph(
        self, arguments: list[ValueInfoProto], build: Callable[[], Sequence[Value]]
    ) -> tuple[GraphProto, list[str]]:
        outer, self.nodes = self.nodes, []
        results = [self.Identity(value) for value in build()]
        nodes, self.nodes = self.nodes, outer
        outputs = [declare(value.name, value.dtype) for value in results]
        graph = helper.make_graph(nodes, self._value("").name, arguments, outputs)
        return graph, [value.dtype for value in results]

    def _value(self, dtype: str) -> Value:
        return Value(self, f"v{next(self._numbers)}", dtype)
