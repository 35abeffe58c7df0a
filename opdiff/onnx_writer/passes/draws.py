"""Remove the marks around random fragments, or make them the places where Paddle's draws go in.

Stitching puts a mark on each operand and each result of such a fragment. A mark passes its value
on, but no other pass knows that, so none works across it. The file and its copy for the proof are
therefore the same graph until this pass, which is never left out.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opdiff.jobs.failure import FailedError
from opdiff.onnx_writer.folding.editing import Editor, set_inputs
from opdiff.onnx_writer.folding.nodes import DRAW_MARK, bodies
from opdiff.onnx_writer.lowerings.builder import element_type
from opdiff.onnx_writer.passes.seeds import RANDOM
from opdiff.program.draws import DrawPort
from opdiff.program.dtypes import numpy_type
from opdiff.runtimes.onnx import graphs

# The key in a model's meta for its Marks.
MARKS = "marks of draws"
# For each port in a block, the draws that are still to come, or the operands so far.
_State = dict[DrawPort, ir.Value]


@dataclass(frozen=True)
class Marks:
    """A mark's doc string names its port. ``random_nodes`` counts those of each op's fragment."""

    ports: Sequence[DrawPort]
    random_nodes: Mapping[int, int]
    paddles_draws: bool


def runnable(model: onnx.ModelProto) -> onnx.ModelProto:
    """Make a marked model one that a runtime can run, and that gives the same draws each time."""
    for graph in graphs.all_graphs(model.graph):
        for node in (node for node in graph.node if node.op_type == DRAW_MARK):
            node.op_type = "Identity"
    graphs.seed_random_nodes(model)
    return model


def restore_marks(model: ir.Model) -> ir.Model:
    """For a model that was read back after `runnable`."""
    names = {port.name for port in model.meta[MARKS].ports}
    for node in (node for node in model.graph.all_nodes() if node.doc_string in names):
        node.op_type = DRAW_MARK
    return model


def _type(port: DrawPort) -> ir.TensorType:
    return ir.TensorType(ir.DataType(element_type(port.declared.dtype)))


def _shape(port: DrawPort) -> ir.Shape:
    return ir.Shape([size if size >= 0 else None for size in port.shape])


class _Rewirer:
    """Makes an input of each draw, and an output of each operand."""

    def __init__(self, model: ir.Model, marks: Mapping[ir.Node, DrawPort]) -> None:
        self.main, self.marks, self.opset = model.graph, marks, model.opset_imports[""]
        self._names = (f"draws/{number}" for number in itertools.count())

    def rewire(self) -> None:
        state = _State()
        for port in self.marks.values():
            if port.is_drawn:
                state[port] = ir.Value(name=port.name, type=_type(port), shape=_shape(port))
                self.main.inputs.append(state[port])
            elif port.nested:
                nothing = np.empty((0, *port.shape[1:]), numpy_type(port.declared.dtype))
                state[port] = self._constant(nothing)
        for port, value in self._follow(self.main, state).items():
            if not port.is_drawn:
                output = self._add_output(self.main, port, value)
                output.name, output.shape = port.name, _shape(port)
        self.main.sort()

    def _constant(self, content: Any) -> ir.Value:
        value = ir.val(next(self._names), const_value=ir.Tensor(np.asarray(content)))
        self.main.register_initializer(value)
        return value

    def _add(self, graph: ir.Graph, op_type: str, *inputs: Any, **attributes: int) -> ir.Value:
        values = [v if isinstance(v, ir.Value) else self._constant(v) for v in inputs]
        result = ir.Value(name=next(self._names))
        ir.node(op_type, values, attributes, outputs=[result], name=result.name, graph=graph)
        return result

    def _add_output(self, graph: ir.Graph, port: DrawPort, value: ir.Value) -> ir.Value:
        graph.outputs.append(output := self._add(graph, "Identity", value))
        output.type = _type(port)
        return output

    def _follow(self, graph: ir.Graph, state: _State) -> _State:
        """The state after a graph's nodes."""
        for node in list(graph):
            if port := self.marks.get(node):
                step = self._put_in if port.is_drawn else self._take_out
                state = state | {port: step(graph, node, state.get(port))}
            inner = (each for body in bodies(node) for each in body.all_nodes())
            if ports := [self.marks[each] for each in inner if each in self.marks]:
                state = state | self._through(node, {port: state[port] for port in ports})
        return state

    def _through(self, node: ir.Node, state: _State) -> _State:
        """Pass the state into a loop or a branch, and out again."""
        for body in bodies(node):
            start = state
            if node.op_type == "Loop":
                set_inputs(node, *node.inputs, *state.values())
                start = {
                    p: ir.Value(name=next(self._names), type=_type(p), shape=_shape(p))
                    for p in state
                }
                body.inputs.extend(start.values())
            for port, value in self._follow(body, start).items():
                self._add_output(body, port, value)
        node.resize_outputs(len(node.outputs) + len(state))
        for result in (results := node.outputs[-len(state) :]):
            result.name = next(self._names)
        return dict(zip(state, results, strict=True))

    def _put_in(self, graph: ir.Graph, mark: ir.Node, coming: ir.Value | None) -> ir.Value:
        """The draw takes the shape of the file's own, so a wrong shape still shows."""
        assert coming is not None
        own, draw = mark.inputs[0], coming
        if self.marks[mark].nested:
            count = self._add(graph, "Reshape", self._add(graph, "Size", own), [1])
            draw = self._add(graph, "Slice", coming, [0], count)
            coming = self._add(graph, "Slice", coming, count, [2**31 - 1])
        mark.op_type = "Reshape"
        set_inputs(mark, draw, self._add(graph, "Shape", own))
        if self.marks[mark].nested and self.opset >= 14:
            mark.attributes.add(ir.AttrInt64("allowzero", 1))
        return coming

    def _take_out(self, graph: ir.Graph, mark: ir.Node, so_far: ir.Value | None) -> ir.Value:
        mark.op_type = "Identity"
        if so_far is None:
            return mark.outputs[0]
        rows = self._add(graph, "Reshape", mark.outputs[0], self.marks[mark].shape)
        return self._add(graph, "Concat", so_far, rows, axis=0)


def apply(model: ir.Model) -> ir.Model:
    """Fails if a draw that is still read has lost a random node, which Paddle's draws would hide.

    No node keeps a seed. paddle2onnx writes 0 where Paddle has none, and all such nodes draw alike.
    """
    asked: Marks = model.meta[MARKS]
    if not asked.ports:
        return model
    ports, nodes = {port.name: port for port in asked.ports}, list(model.graph.all_nodes())
    marks = {node: ports[node.doc_string or ""] for node in nodes if node.op_type == DRAW_MARK}
    drawing = [node for node in nodes if node.op_type in RANDOM]
    if len(drawing) < sum(asked.random_nodes[op] for op in {port.op for port in marks.values()}):
        raise FailedError("invalid_graph", "A pass has merged or removed random nodes.")
    for node in drawing:
        node.attributes.pop("seed", None)
    if asked.paddles_draws:
        _Rewirer(model, marks).rewire()
        return model
    editor = Editor(model)
    for mark in marks:
        editor.remove(mark, list(filter(None, mark.inputs)))
    return model
