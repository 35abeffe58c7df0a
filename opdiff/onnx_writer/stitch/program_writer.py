"""Walk a program, and write its inputs, weights, literals, fragments and control flow as ONNX.

Each leaf's storage has one ONNX value at a time, and an op that writes in place gives it a new one.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from opdiff.jobs.load import Weight
from opdiff.jobs.repair import Fragment, Stitch
from opdiff.onnx_writer import models
from opdiff.onnx_writer.folding.nodes import DRAW_MARK
from opdiff.onnx_writer.lowerings.builder import element_type
from opdiff.onnx_writer.lowerings.lower import as_pairs, as_real
from opdiff.onnx_writer.passes import clean, float16, int8, quantise
from opdiff.onnx_writer.passes.seeds import RANDOM
from opdiff.onnx_writer.stitch import sequences
from opdiff.onnx_writer.stitch.graph_writer import GraphWriter
from opdiff.program.literals import literal_value
from opdiff.program.model import INPUTS, WHILE, YIELD, Block, Op, Type
from opdiff.program.weights import unsaved_buffer
from opdiff.runtimes.workspace import Workspace

# The key in a value's meta for the Paddle value of the main block that it stands for.
LEAF = "leaf"
# A larger tensor of one value is made at run time, and not stored.
_STORED_FILL_ELEMENTS = 256
_BOOL, _INT64 = Type("tensor", "bool"), Type("tensor", "int64")


@functools.cache
def _dtype(name: str) -> ir.DataType:
    return ir.DataType(element_type(name))


def _type(declared: Type) -> ir.TypeProtocol:
    tensor = ir.TensorType(_dtype(as_real(declared).dtype))
    return ir.SequenceType(tensor) if declared.kind == "array" else tensor


def _port(name: str, declared: Type) -> ir.Value:
    sizes = [size if size >= 0 else f"{name}_{axis}" for axis, size in enumerate(declared.shape)]
    return ir.val(name, _dtype(declared.dtype), sizes)


def _lazy(weight: Weight, file: str | None) -> ir.LazyTensor:
    """A weight is read when the model is saved, so that a large model is never in memory whole."""
    real = as_real(Type("tensor", weight.slot.dtype, tuple(weight.slot.shape)))
    return ir.LazyTensor(
        lambda: ir.Tensor(as_pairs(weight.read(file))), _dtype(real.dtype), ir.Shape(real.shape)
    )


class ProgramWriter:
    def __init__(self, workspace: Workspace, job: Stitch) -> None:
        self.workspace, self.job = workspace, job
        self.graph = workspace.graph(job.program).with_types(dict(job.types))
        signature = self.graph.program.signature
        names = dict(zip(signature, job.inputs or signature, strict=True))
        self.writer = GraphWriter(job.opset, [*names.values(), *job.outputs])
        self._inputs = {name: _port(names[name], declared) for name, declared in signature.items()}
        self._fragments = {fragment.op: fragment for fragment in job.fragments}
        self._quantisers = {quantiser.op: quantiser for quantiser in job.quantisers}
        self._loaded: dict[str, ir.Graph] = {}
        self._current: dict[int, ir.Value] = {}
        self._ports = {(port.op, port.leaf, port.is_drawn): port for port in job.draw_ports}
        self.random_nodes: dict[int, int] = {}

    def write(self) -> ir.Graph:
        graph, main = self.graph, self.writer.main
        main.inputs.extend(self._inputs.values())
        self._write_block(graph.program.body)
        for name, op in zip(self.job.outputs, graph.program.outputs, strict=True):
            leaf = graph.reads[op.id][0]
            output = value = self._value(leaf)
            if value.name != name:
                output = _port(name, graph.types[leaf])
                label = self.writer.unique(name)
                main.append(ir.node("Identity", [value], outputs=[output], name=label))
            main.outputs.append(output)
        return main

    def _value(self, leaf: int) -> ir.Value:
        return self._current[self.graph.home(leaf)]

    def _write_block(self, block: Block) -> None:
        for op in block.ops:
            short = op.name.partition(".")[2].rstrip("_")
            self.writer.prefix = f"{op.layer or '/'}{short}_{op.id}"
            quantiser = self._quantisers.get(op.id)
            source = quantiser and self._value(quantiser.source)
            self._bind(op, self._results(op))
            if quantiser and source:
                leaf = op.results[0]
                self._bind(op, {leaf: self.writer.add("Identity", self._value(leaf))})
                mark = int8.Mark(quantiser, leaf, source, self.workspace.value)
                self.writer.graph[-1].meta[int8.MARK] = mark

    def _bind(self, op: Op, results: Mapping[int, ir.Value]) -> None:
        for leaf, value in results.items():
            self._current[self.graph.home(leaf)] = value
            if value.type is None:
                value.type = _type(self.graph.types[leaf])
            if op.parent is None and self.graph.definer.get(leaf) == op.id:
                value.meta.setdefault(LEAF, leaf)

    def _results(self, op: Op) -> Mapping[int, ir.Value]:
        graph = self.graph
        if op.id in self._fragments:
            return self._inline(self._fragments[op.id])
        if op.is_weight:
            return {op.results[0]: self._weight(op)}
        if op.name in INPUTS:
            return {op.results[0]: self._inputs[op.attributes["name"]]}
        if graph.is_literal(op):
            return {op.results[0]: self._literal(op)}
        if not (graph.is_computation(op) and graph.writes[op.id]):
            return {}
        if op.name == WHILE:
            return self._loop(op)
        if op.blocks:
            made = self._branch(op)
        else:
            operands = list(map(self._value, graph.flat(op.operands)))
            made = sequences.write(self.writer, graph, op, operands)
        return dict(zip(graph.writes[op.id], made, strict=False))

    def _inline(self, fragment: Fragment) -> dict[int, ir.Value]:
        if fragment.export not in self._loaded:
            graph = clean.apply(models.load(self.workspace, fragment.export)).graph
            for output in (value for value in graph.outputs if value.producer()):
                output.type = output.shape = None
            self._loaded[fragment.export] = graph
        op, nodes = fragment.op, self._loaded[fragment.export].all_nodes()
        self.random_nodes[op] = sum(node.op_type in RANDOM for node in nodes) if self._ports else 0
        inputs = {
            p.name: self._mark(op, p.leaf, False, self._value(p.leaf)) for p in fragment.inputs
        }
        meta = {float16.MARK: fragment.float16, quantise.OP: fragment.op}
        made = self.writer.inline(self._loaded[fragment.export], inputs, meta)
        return {p.leaf: self._mark(op, p.leaf, True, made[p.name]) for p in fragment.outputs}

    def _mark(self, op: int, leaf: int, is_result: bool, value: ir.Value) -> ir.Value:
        """The value, behind a mark if a random op reads or gives it."""
        if port := self._ports.get((op, leaf, is_result)):
            value = self.writer.add(DRAW_MARK, value)
            value.type, self.writer.graph[-1].doc_string = _type(port.declared), port.name
        return value

    def _weight(self, op: Op) -> ir.Value:
        if weight := self.job.weights.get(name := op.attributes["name"]):
            make = functools.partial(_lazy, weight, self.job.weights_file)
            return self.writer.tensor(weight.key, name, make)
        return self.writer.constant(unsaved_buffer(self.graph.types[op.results[0]]))

    def _literal(self, op: Op) -> ir.Value:
        array = as_pairs(literal_value(op))
        filled = op.name == "pd_op.full" and array.dtype.kind != "V"
        if array.size <= _STORED_FILL_ELEMENTS or not filled:
            return self.writer.constant(array)
        shape = self.writer.constant(np.array(array.shape, np.int64))
        return self.writer.add("ConstantOfShape", shape, value=ir.Tensor(array.flat[:1]))

    @contextlib.contextmanager
    def _subgraph(self) -> Iterator[ir.Graph]:
        """Values that a block gives are not seen after it."""
        outer, self._current = self._current, dict(self._current)
        with self.writer.subgraph() as body:
            yield body
        self._current = outer

    def _condition(self, leaf: int) -> ir.Value:
        value = self._cast(leaf, _BOOL)
        return self.writer.reshape(value, []) if self.graph.types[leaf].shape else value

    def _cast(self, leaf: int, wanted: Type) -> ir.Value:
        """A variable that a block has yet to set starts as a constant of any dtype."""
        if wanted.kind == "array" or self.graph.types[leaf].dtype == wanted.dtype:
            return self._value(leaf)
        return self.writer.add("Cast", self._value(leaf), to=element_type(as_real(wanted).dtype))

    def _add_input(self, role: str, declared: Type, ranked: bool = True) -> ir.Value:
        """The state of a loop may change its shape, so at most its rank is declared."""
        ranked = ranked and declared.kind != "array"
        shape = [None] * len(as_real(declared).shape) if ranked else None
        name = self.writer.unique(f"{self.writer.prefix}/{role}")
        self.writer.graph.inputs.append(value := ir.val(name, None, shape, type=_type(declared)))
        return value

    def _add_results(self, leaves: Sequence[int], types: Sequence[Type]) -> None:
        for leaf, wanted in zip(leaves, types, strict=True):
            self.writer.add_output(self._cast(leaf, wanted), _type(wanted))

    def _captures(self, op: Op) -> list[int]:
        """What an op's blocks overwrite outside of it. ONNX needs that passed out as results."""
        return list(self.graph.writes[op.id][len(self.graph.flat(op.results)) :])

    def _yielded(self, block: Block) -> list[int]:
        yields = bool(block.ops) and block.ops[-1].name == YIELD
        return self.graph.flat(block.ops[-1].operands) if yields else []

    def _loop(self, op: Op) -> dict[int, ir.Value]:
        """Variables that only one trip reads are no state. They start in any shape."""
        graph, writer, (block,) = self.graph, self.writer, op.blocks
        going, *initial = graph.flat(op.operands)
        again, *following = self._yielded(block)
        carried, captures = graph.carried(op), self._captures(op)
        initial, state, following, results = (
            [leaves[k] for k in carried]
            for leaves in (initial, graph.flat(block.arguments), following, graph.flat(op.results))
        )
        types = [graph.types[leaf] for leaf in (*results, *captures)]
        starts = map(self._cast, (*initial, *captures), types)
        inputs, prefix = [None, self._condition(going), *starts], writer.prefix
        with self._subgraph() as body:
            self._add_input("trip", _INT64)
            self._add_input("going", _BOOL)
            for leaf, declared in zip((*state, *captures), types, strict=True):
                self._current[leaf] = self._add_input("state", declared, self.job.ranked)
            self._write_block(block)
            writer.prefix = prefix
            writer.add_output(self._condition(again), _type(_BOOL))
            self._add_results([*following, *captures], types)
        made = writer.add_many("Loop", inputs, len(types), body=body)
        return dict(zip((*results, *captures), made, strict=True))

    def _branch(self, op: Op) -> Sequence[ir.Value]:
        graph, writer, captures = self.graph, self.writer, self._captures(op)
        types = [graph.types[leaf] for leaf in graph.writes[op.id]]
        condition, prefix = self._condition(op.operands[0]), writer.prefix
        sides = {}
        for side, block in zip(("then", "else"), (*op.blocks, Block((), ())), strict=False):
            with self._subgraph() as sides[f"{side}_branch"]:
                self._write_block(block)
                writer.prefix = prefix
                self._add_results([*self._yielded(block), *captures], types)
        return writer.add_many("If", [condition], len(types), **sides)
