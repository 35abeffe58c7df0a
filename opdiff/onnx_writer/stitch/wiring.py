"""Walk a program, and write its inputs, weights, literals, control flow and in-place writes.

Each leaf's storage has one ONNX name at a time, and an op that writes in place gives it a new one.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, ValueInfoProto, helper, numpy_helper

from opdiff.errors import OpdiffError
from opdiff.jobs.load import Weight
from opdiff.jobs.repair import Fragment, Stitch
from opdiff.onnx_writer.lowerings.builder import declare, element_type
from opdiff.onnx_writer.lowerings.lower import as_pairs, as_real
from opdiff.onnx_writer.stitch import sequences
from opdiff.onnx_writer.stitch.canvas import Canvas
from opdiff.onnx_writer.stitch.int8 import Int8
from opdiff.program.cut import Port
from opdiff.program.dtypes import numpy_type
from opdiff.program.graph import Graph
from opdiff.program.literals import literal_value
from opdiff.program.model import INPUTS, WHILE, YIELD, Block, Op, Type
from opdiff.program.weights import Array
from opdiff.runtimes.workspace import Workspace
from opdiff.store.keys import array_key

# A larger tensor of one value is made at run time, and not stored.
_STORED_FILL_ELEMENTS = 256


def _declare(name: str, declared: Type, ranked: bool = False) -> ValueInfoProto:
    """The state of a loop may change its shape, so at most its rank is declared."""
    if declared.kind == "array":
        return helper.make_tensor_sequence_value_info(name, element_type(declared.dtype), None)
    real = as_real(declared)
    return declare(name, real.dtype, [-1] * len(real.shape) if ranked else None)


def _read(weight: Weight, file: str) -> Array:
    array = weight.slot.read(Path(file))
    if array_key(array) != weight.key:
        raise OpdiffError(f"{file} changed during the run. Run it again.")
    return as_pairs(array)


class Wiring:
    """``names`` holds the name that each leaf of the main block was given."""

    def __init__(self, workspace: Workspace, graph: Graph, job: Stitch) -> None:
        self.workspace, self.graph, self.job = workspace, graph, job
        self.canvas = Canvas([*graph.program.signature, *job.outputs])
        self.names: dict[int, str] = {}
        self._fragments = {fragment.op: fragment for fragment in job.fragments}
        self.int8 = Int8(workspace, self.canvas)
        self._quantisers = {quantiser.op: quantiser for quantiser in job.quantisers}
        self._halves: dict[str, str] = {}
        self._parsed: dict[str, GraphProto] = {}
        self._current: dict[int, str] = {}

    def name(self, leaf: int) -> str:
        return self._current[self.graph.home(leaf)]

    def write(self, block: Block) -> None:
        graph = self.graph
        for op in block.ops:
            short = op.name.partition(".")[2].rstrip("_")
            self.canvas.place = f"{op.layer or '/'}{short}_{op.id}"
            for leaf, name in self._results(op).items():
                self._current[graph.home(leaf)] = name
                if op.parent is None and graph.definer.get(leaf) == op.id:
                    self.names[leaf] = name

    def _results(self, op: Op) -> Mapping[int, str]:
        graph = self.graph
        if (quantiser := self._quantisers.get(op.id)) and (
            name := self.int8.mark(quantiser, self.name(quantiser.source), op.results[0])
        ):
            return {op.results[0]: name}
        if op.id in self._fragments:
            return self._inline(self._fragments[op.id])
        if op.is_weight:
            return {op.results[0]: self._weight(op)}
        if op.name in INPUTS:
            return {op.results[0]: op.attributes["name"]}
        if graph.is_literal(op):
            return {op.results[0]: self._literal(op)}
        if not (graph.is_computation(op) and graph.writes[op.id]):
            return {}
        if op.blocks:
            made = self._loop(op) if op.name == WHILE else self._branch(op)
        else:
            made = sequences.write(
                self.canvas, graph, op, list(map(self.name, graph.flat(op.operands)))
            )
        return dict(zip(graph.writes[op.id], made, strict=False))

    def _inline(self, fragment: Fragment) -> dict[int, str]:
        if fragment.export not in self._parsed:
            content = self.workspace.store.get_object(fragment.export)
            self._parsed[fragment.export] = onnx.load_from_string(content).graph

        def halved(port: Port) -> bool:
            return fragment.half and as_real(self.graph.types[port.leaf]).dtype == "float32"

        inputs = {p.name: (self._half if halved(p) else self.name)(p.leaf) for p in fragment.inputs}
        made, results = self.canvas.inline(self._parsed[fragment.export], inputs), {}
        for port in fragment.outputs:
            results[port.leaf] = made[port.name]
            if halved(port):
                # This cast is dead, and dropped, if every reader takes float16.
                results[port.leaf] = self.canvas.add("Cast", made[port.name], to=TensorProto.FLOAT)
                self._halves[results[port.leaf]] = made[port.name]
        return results

    def _half(self, leaf: int) -> str:
        name, canvas = self.name(leaf), self.canvas
        if name in canvas.tensors:
            read = canvas.tensors[name]
            return canvas.tensor(
                f"{name} halved", f"{name}.fp16", lambda: read().astype(np.float16)
            )
        if name not in self._halves:
            self._halves[name] = canvas.add("Cast", name, to=TensorProto.FLOAT16)
        return self._halves[name]

    @contextlib.contextmanager
    def _block(self) -> Iterator[GraphProto]:
        """Names that a block gives are not seen after it."""
        outer = self._current, self._halves
        self._current, self._halves = dict(self._current), dict(self._halves)
        with self.canvas.subgraph() as body:
            yield body
        self._current, self._halves = outer

    def _weight(self, op: Op) -> str:
        name, declared = op.attributes["name"], self.graph.types[op.results[0]]
        if weight := self.job.weights.get(name):
            read = functools.partial(_read, weight, self.job.weights_file or "")
            return self.canvas.tensor(weight.key, name, read)
        # A buffer that is not persistable, such as an RNN's dropout state, is never saved.
        shape = [max(size, 0) for size in declared.shape]
        return self.canvas.constant(np.zeros(shape, numpy_type(declared.dtype)))

    def _literal(self, op: Op) -> str:
        array = as_pairs(literal_value(op))
        if (
            array.size <= _STORED_FILL_ELEMENTS
            or op.name != "pd_op.full"
            or array.dtype.kind == "V"
        ):
            return self.canvas.constant(array)
        shape = self.canvas.constant(np.array(array.shape, np.int64))
        return self.canvas.add(
            "ConstantOfShape", shape, value=numpy_helper.from_array(array.flat[:1])
        )

    def _condition(self, leaf: int) -> str:
        name = self._cast(leaf, Type("tensor", "bool"))
        return self.canvas.reshape(name, []) if self.graph.types[leaf].shape else name

    def _cast(self, leaf: int, wanted: Type) -> str:
        """A variable that a block has yet to set starts as a constant of any dtype."""
        if wanted.kind == "array" or self.graph.types[leaf].dtype == wanted.dtype:
            return self.name(leaf)
        return self.canvas.add("Cast", self.name(leaf), to=element_type(as_real(wanted).dtype))

    def _finish(self, body: GraphProto, leaves: Sequence[int], types: Sequence[Type]) -> None:
        for leaf, wanted in zip(leaves, types, strict=True):
            name = self.canvas.add("Identity", self._cast(leaf, wanted))
            body.output.append(_declare(name, wanted))

    def _captures(self, op: Op) -> list[int]:
        """What an op's blocks overwrite outside of it. ONNX needs that passed out as results."""
        return list(self.graph.writes[op.id][len(self.graph.flat(op.results)) :])

    def _yielded(self, block: Block) -> list[int]:
        yields = bool(block.ops) and block.ops[-1].name == YIELD
        return self.graph.flat(block.ops[-1].operands) if yields else []

    def _loop(self, op: Op) -> list[str]:
        graph, canvas, (block,) = self.graph, self.canvas, op.blocks
        going, *initial = graph.flat(op.operands)
        state, captures = graph.flat(block.arguments), self._captures(op)
        types = [graph.types[leaf] for leaf in (*graph.flat(op.results), *captures)]
        starts = map(self._cast, (*initial, *captures), types)
        inputs, place = ["", self._condition(going), *starts], canvas.place
        with self._block() as body:
            body.input.append(declare(canvas.fresh(f"{place}/trip"), "int64", ()))
            body.input.append(declare(canvas.fresh(f"{place}/going"), "bool", ()))
            for leaf, declared in zip((*state, *captures), types, strict=True):
                self._current[leaf] = canvas.fresh(f"{place}/state")
                body.input.append(_declare(self._current[leaf], declared, self.job.ranked))
            self.write(block)
            canvas.place = place
            again, *following = self._yielded(block)
            body.output.append(declare(canvas.add("Identity", self._condition(again)), "bool"))
            self._finish(body, [*following, *captures], types)
        return canvas.add_many("Loop", inputs, len(types), body=body)

    def _branch(self, op: Op) -> list[str]:
        graph, canvas, captures = self.graph, self.canvas, self._captures(op)
        types = [graph.types[leaf] for leaf in graph.writes[op.id]]
        condition, place = self._condition(op.operands[0]), canvas.place
        sides = {}
        for side, block in zip(("then", "else"), (*op.blocks, Block((), ())), strict=False):
            with self._block() as sides[f"{side}_branch"]:
                self.write(block)
                canvas.place = place
                self._finish(sides[f"{side}_branch"], [*self._yielded(block), *captures], types)
        return canvas.add_many("If", [condition], len(types), **sides)
