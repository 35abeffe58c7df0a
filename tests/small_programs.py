"""Small programs and ONNX models, written without Paddle."""

import onnx
import onnxruntime

from opdiff.program import spell
from opdiff.program.model import Type

HEADER = {"magic": "pir", "trainable": False, "version": 3}


def tensor(*shape, dtype="float32"):
    return Type("tensor", dtype, shape)


def one_op(name, declared, operands=1, **attributes):
    """The text of a program that reads x0, x1 and so on, and gives y."""
    ops = [spell.data(k + 1, f"x{k}", declared) for k in range(operands)]
    spelled = (spell.attribute(key, "0.a_f64", value) for key, value in attributes.items())
    ops.append(spell.op(f"1.{name}", list(range(1, operands + 1)), {9: declared}, *spelled))
    return spell.document(HEADER, [*ops, spell.fetch(9, 10, "y", 0, declared)])


def onnx_text(graph):
    """A model of a graph in ONNX's text form."""
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')


def evaluate(model, **feeds):
    """The outputs of a model, or of a file."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, None, ["CPUExecutionProvider"]).run(None, feeds)


def op_types(graph):
    return [node.op_type for node in graph.node]
