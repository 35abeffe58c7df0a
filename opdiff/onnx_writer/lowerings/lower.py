"""Turn a probe into ONNX with lowerings alone."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ValueInfoProto, helper

from opdiff.onnx_writer.lowerings.builder import Builder, DeclinedError, Value, declare
from opdiff.onnx_writer.lowerings.older_opsets import LOWERINGS_OPSET, OlderBuilder
from opdiff.onnx_writer.lowerings.registry import Complex, Lowering, lowerings_for
from opdiff.program.graph import Graph
from opdiff.program.literals import literal_value, number
from opdiff.program.model import CUSTOM, FETCH, INPUTS, LIST_OPS, Op, Type
from opdiff.program.weights import Array
from opdiff.targets import CPU, Target

_PARTS = {"complex64": "float32", "complex128": "float64"}


class NoLoweringError(DeclinedError):
    """The op has no lowering of that index."""


def as_real(declared: Type) -> Type:
    """The type under which a tensor travels in ONNX."""
    if declared.dtype not in _PARTS:
        return declared
    return Type(declared.kind, _PARTS[declared.dtype], (*declared.shape, 2))


def as_pairs(array: Array) -> Array:
    """The values under which a tensor travels in ONNX."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def lowerings_of(graph: Graph, op: Op) -> list[Lowering]:
    """The lowerings that suit the types of this op's tensors."""
    return lowerings_for(op.name, _is_complex(graph, op))


def _is_complex(graph: Graph, op: Op) -> bool:
    return any(graph.types[k].dtype in _PARTS for k in graph.flat([*op.operands, *op.results]))


def _passes_doubles(graph: Graph, constants: Mapping[str, Array]) -> bool:
    """Whether float64 enters or leaves the cut."""
    program = graph.program
    leaves = [op.results[0] for op in program.inputs if op.attributes["name"] not in constants]
    leaves += [graph.reads[op.id][0] for op in program.outputs]
    return any(as_real(graph.types[leaf]).dtype == "float64" for leaf in leaves)


def lower(
    graph: Graph,
    opset: int,
    constants: Mapping[str, Array] | None = None,
    targets: Sequence[Target] = (CPU,),
    index: int = 0,
    signed_zeros: bool = False,
    given: Lowering | None = None,
) -> onnx.ModelProto:
    """A cut's ONNX form, with ``constants`` for some inputs. Raises DeclinedError or OpsetError.

    A ``given`` lowering is used in place of opdiff's own.
    """
    builder = Builder if opset >= LOWERINGS_OPSET else OlderBuilder
    b, values = builder(opset, targets, signed_zeros), dict[int, Value]()
    b.has_doubles = not b.lacks("float64") or _passes_doubles(graph, constants or {})
    inputs, outputs = [], []
    for op in graph.program.body.ops:
        if op.name in INPUTS and constants and op.attributes["name"] in constants:
            values[op.results[0]] = b.constant(as_pairs(constants[op.attributes["name"]]))
        elif op.name in INPUTS:
            declared, name = as_real(graph.types[op.results[0]]), op.attributes["name"]
            values[op.results[0]] = Value(b, name, declared.dtype, declared.shape)
            inputs.append(declare(name, declared.dtype, declared.shape))
        elif op.name == FETCH:
            (leaf,), name = graph.reads[op.id], op.attributes["name"]
            if leaf not in values:
                raise DeclinedError("The model reads a result that the lowering does not compute.")
            b.nodes.append(helper.make_node("Identity", [values[leaf].name], [name]))
            outputs.append(declare(name, values[leaf].dtype))
        elif graph.is_literal(op):
            values[op.results[0]] = b.constant(as_pairs(literal_value(op)))
        elif op.name not in LIST_OPS:
            values |= _apply(b, graph, op, values, given or _own_lowering(graph, op, index))
    return model_of(b, inputs, outputs)


def model_of(
    b: Builder, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", b.opset)]
    return helper.make_model(
        helper.make_graph(b.nodes, "lowered", inputs, outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
    )


def _operand(value: Value, declared: Type) -> Value:
    if declared.dtype not in _PARTS:
        return value
    return Complex(value.builder, value.name, value.dtype, value.declared, value.constant)


def _own_lowering(graph: Graph, op: Op, index: int) -> Lowering:
    functions = lowerings_of(graph, op)
    if index >= len(functions):
        kind = " for complex tensors" if _is_complex(graph, op) else ""
        advice = " Give your own with --lowering." * op.name.startswith(CUSTOM)
        raise NoLoweringError(
            f"opdiff has no {'other ' * bool(index)}lowering of {op.name}{kind}.{advice}"
        )
    return functions[index]


def _apply(
    b: Builder, graph: Graph, op: Op, values: dict[int, Value], function: Lowering
) -> dict[int, Value]:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    operands: list[Any] = []
    for operand in op.operands:
        items = [_operand(values[leaf], graph.types[leaf]) for leaf in graph.leaves[operand]]
        operands.append(items if graph.types[operand].kind == "list" else next(iter(items), None))
    named = sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters)
    if any(operand is not None for operand in operands[named:]):
        raise DeclinedError("It has an operand that the lowering does not know.")
    operands = (operands + [None] * named)[:named]
    offered = {name: number(value) for name, value in op.attributes.items()}
    offered["attributes"], offered["results"] = dict(offered), [graph.types[k] for k in op.results]
    keywords = [p for p in parameters if p.kind == p.KEYWORD_ONLY]
    for missing in (p for p in keywords if p.name not in offered and p.default is p.empty):
        raise DeclinedError(f"It lacks the attribute {missing.name}.")
    made = function(
        b, *operands, **{p.name: offered[p.name] for p in keywords if p.name in offered}
    )
    found = {}
    for result, value in zip(
        op.results, made if isinstance(made, tuple) else (made,), strict=False
    ):
        items = [] if value is None else value if isinstance(value, list) else [value]
        for leaf, item in zip(graph.leaves[result], items, strict=False):
            found[leaf] = Value(b, item.name, item.dtype, as_real(graph.types[leaf]).shape)
    return found
