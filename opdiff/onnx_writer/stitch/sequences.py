"""Paddle's ops on tensor arrays, as ONNX's ops on sequences."""

import numpy as np
import onnx_ir as ir

from opdiff.jobs.failure import FailedError
from opdiff.onnx_writer.lowerings.builder import element_type
from opdiff.onnx_writer.stitch.graph_writer import GraphWriter
from opdiff.program.graph import Graph
from opdiff.program.model import Op


def _position(writer: GraphWriter, index: ir.Value) -> ir.Value:
    return writer.add("Cast", writer.reshape(index, []), to=element_type("int64"))


def _written(
    writer: GraphWriter, array: ir.Value, element: ir.Value, index: ir.Value, dtype: str
) -> ir.Value:
    """A write at the end appends, and any other replaces."""
    at, sides = _position(writer, index), {}
    replacing = writer.add("Less", at, writer.add("SequenceLength", array))
    for side in ("then_branch", "else_branch"):
        with writer.subgraph() as sides[side]:
            rest = writer.add("SequenceErase", array, at) if side == "then_branch" else array
            sides[side].outputs.append(result := writer.add("SequenceInsert", rest, element, at))
            result.type = ir.SequenceType(ir.TensorType(ir.DataType(element_type(dtype))))
    return writer.add("If", replacing, **sides)


def write(writer: GraphWriter, graph: Graph, op: Op, operands: list[ir.Value]) -> list[ir.Value]:
    """An op's results. program/arrays.py lists the ops that come here."""
    results, attributes = graph.writes[op.id], op.attributes
    dtype = graph.types[results[0]].dtype
    match op.name.removeprefix("pd_op."):
        case "assign_out_" | "assign_array" | "assign_array_":
            return operands[:1]
        case "create_array":
            return [writer.add("SequenceEmpty", dtype=element_type(dtype))]
        case "array_write_":
            return [_written(writer, operands[0], operands[1], operands[2], dtype)]
        case "array_read" | "slice_array_dense":
            return [writer.add("SequenceAt", operands[0], _position(writer, operands[1]))]
        case "array_length":
            return [writer.reshape(writer.add("SequenceLength", operands[0]), [1])]
        case "array_pop":
            at = writer.constant(np.int64(attributes["index"]))
            return [writer.add(kind, operands[0], at) for kind in ("SequenceErase", "SequenceAt")]
        case "array_to_tensor" if graph.used(op) == [results[0]]:
            axis, stacked = attributes["axis"], int(attributes["use_stack"])
            return [writer.add("ConcatFromSequence", operands[0], axis=axis, new_axis=stacked)]
    raise FailedError("export_error", f"opdiff cannot write op {op.id} ({op.name}) as it is used.")
