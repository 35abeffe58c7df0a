"""Compute values that depend on no input, with ONNX Runtime, so that they are what it gives."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from opdiff.onnx_writer.folding.nodes import RESHAPING, operands
from opdiff.program.weights import Array
from opdiff.runtimes.runners.onnx_runtime import OnnxRuntimeRunner
from opdiff.targets import CPU

Known = Callable[[ir.Value], ir.TensorProtocol | None]


def _needed(value: ir.Value, known: Known) -> tuple[dict[str, ir.TensorProtocol], list[ir.Node]]:
    """The tensors from which a value is computed, and the nodes that do so, in their order."""
    sources, nodes, pending = dict[str, ir.TensorProtocol](), dict[ir.Node, None](), [value]
    done = set[ir.Value]()
    while pending:
        last = pending[-1]
        if last in done:
            pending.pop()
        elif last is not value and (tensor := known(last)) is not None:
            sources[str(last.name)] = tensor
            done.add(last)
        else:
            node = last.producer()
            assert node is not None
            if missing := [operand for operand in operands(node) if operand not in done]:
                pending += missing
            else:
                nodes[node] = None
                done.update(node.outputs)
    made = {result.name for node in nodes for result in node.outputs}
    return {name: tensor for name, tensor in sources.items() if name not in made}, list(nodes)


def computation(
    model: ir.Model, value: ir.Value, known: Known, shape: list[int] | None
) -> Callable[[], Array]:
    """A function that computes a constant value. It reads no weight before it is called.

    It works after the graph has changed too, and raises FailedError where ONNX Runtime stops.
    """
    (sources, nodes), result = _needed(value, known), str(value.name)
    if len(nodes) == 1 and nodes[0].op_type in RESHAPING and shape is not None:
        source = sources[str(operands(nodes[0])[0].name)]
        return lambda: source.numpy().reshape(shape)
    inputs = [helper.make_tensor_value_info(name, t.dtype, None) for name, t in sources.items()]
    written = list(map(ir.serde.serialize_node, nodes))
    graph = helper.make_graph(written, "constant", inputs, [onnx.ValueInfoProto(name=result)])
    opsets = [helper.make_opsetid("", model.opset_imports[""])]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)

    def compute() -> Array:
        target = replace(CPU, rewrite_graph=False)
        runner = OnnxRuntimeRunner(proto.SerializeToString(), Path(), target)
        feeds = {name: np.asarray(tensor.numpy(), order="C") for name, tensor in sources.items()}
        return runner.run([result], feeds)[0]  # type: ignore[no-any-return]

    return compute
