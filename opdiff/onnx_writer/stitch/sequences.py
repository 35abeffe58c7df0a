"""Paddle's ops on tensor arrays, as ONNX's ops on sequences."""

import numpy as np
from onnx import helper

from opdiff.jobs.failure import FailedError
from opdiff.onnx_writer.lowerings.builder import element_type
from opdiff.onnx_writer.stitch.canvas import Canvas
from opdiff.program.graph import Graph
from opdiff.program.model import Op


def _position(canvas: Canvas, index: str) -> str:
    return canvas.add("Cast", canvas.reshape(index, []), to=element_type("int64"))


def _written(canvas: Canvas, array: str, element: str, index: str, dtype: str) -> str:
    """A write at the end appends, and any other replaces."""
    at, sides = _position(canvas, index), {}
    replacing = canvas.add("Less", at, canvas.add("SequenceLength", array))
    for side in ("then_branch", "else_branch"):
        with canvas.subgraph() as sides[side]:
            rest = canvas.add("SequenceErase", array, at) if side == "then_branch" else array
            name = canvas.add("SequenceInsert", rest, element, at)
            declared = helper.make_tensor_sequence_value_info(name, element_type(dtype), None)
            sides[side].output.append(declared)
    return canvas.add("If", replacing, **sides)


def write(canvas: Canvas, graph: Graph, op: Op, operands: list[str]) -> list[str]:
    """The names of an op's results. program/arrays.py lists the ops that come here."""
    results, attributes = graph.writes[op.id], op.attributes
    dtype = graph.types[results[0]].dtype
    match op.name.removeprefix("pd_op."):
        case "assign_out_" | "assign_array" | "assign_array_":
            return operands[:1]
        case "create_array":
            return [canvas.add("SequenceEmpty", dtype=element_type(dtype))]
        case "array_write_":
            return [_written(canvas, operands[0], operands[1], operands[2], dtype)]
        case "array_read" | "slice_array_dense":
            return [canvas.add("SequenceAt", operands[0], _position(canvas, operands[1]))]
        case "array_length":
            return [canvas.reshape(canvas.add("SequenceLength", operands[0]), [1])]
        case "array_pop":
            at = canvas.constant(np.int64(attributes["index"]))
            return [canvas.add(kind, operands[0], at) for kind in ("SequenceErase", "SequenceAt")]
        case "array_to_tensor" if graph.used(op) == [results[0]]:
            axis, stacked = attributes["axis"], int(attributes["use_stack"])
            return [canvas.add("ConcatFromSequence", operands[0], axis=axis, new_axis=stacked)]
    raise FailedError("export_error", f"opdiff cannot write op {op.id} ({op.name}) as it is used.")
