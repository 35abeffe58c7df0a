"""Learn the facts of each node's results from those of its operands. Nothing here edits a graph.

Only the main graph's inputs are taken as declared. Two sizes count as equal only if one is computed
from the other.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from opdiff.jobs.failure import FailedError
from opdiff.onnx_writer.folding import shapes
from opdiff.onnx_writer.folding.arithmetic import elements_of
from opdiff.onnx_writer.folding.constants import computation
from opdiff.onnx_writer.folding.facts import (
    FOLLOWED_ELEMENTS,
    SIZE_TYPES,
    Elements,
    Fact,
    numbers_in,
    sizes_from,
)
from opdiff.onnx_writer.folding.nodes import DRAW_MARK, bodies, is_repeatable, operands, operation
from opdiff.onnx_writer.folding.onnx_inference import OnnxInference
from opdiff.program.weights import Array

# Runtimes make their integer kernels from these nodes, also where they read only weights.
_QUANTISERS = frozenset({"QuantizeLinear", "DequantizeLinear"})
# A value that grows beyond this many elements is never computed ahead.
_COMPUTED_ELEMENTS = 2**24
# One of up to this size is kept once it is computed.
_KEPT_BYTES = 2**20


def _declared_dtype(value: ir.Value) -> ir.DataType | None:
    return value.dtype if isinstance(value.type, ir.TensorType) else None


def _unknown(dtype: ir.DataType | None, shape: Elements | None) -> Fact:
    """A tensor of which no element is known."""
    fact = Fact(dtype, None if shape is None else sizes_from(shape))
    if dtype in SIZE_TYPES and len(shape or ()) <= 1 and (count := fact.count) is not None:
        return replace(fact, elements=(None,) * count) if count <= FOLLOWED_ELEMENTS else fact
    return fact


def _declared(value: ir.Value) -> Fact:
    sizes = tuple(n if isinstance(n, int) else None for n in value.shape or ())
    return _unknown(_declared_dtype(value), None if value.shape is None else sizes)


def _with_elements(fact: Fact, elements: Elements | None) -> Fact:
    if elements is None or fact.dtype is None or len(elements) != fact.count:
        return fact
    bound = 2 ** (fact.dtype.bitwidth - 1)
    fitting = (None if isinstance(n, int) and not -bound <= n < bound else n for n in elements)
    fact = replace(fact, elements=tuple(fitting))
    if fact.numbers is None or fact.dtype is None:
        return fact
    array = np.array(fact.numbers, fact.dtype.numpy())
    return Fact.of_array(array if fact.shape else array.reshape(()))


class Inference:
    """Call ``learn`` on the nodes in their order. ``of`` then gives each value's fact."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self._facts = {value: _declared(value) for value in model.graph.inputs}
        self._onnx = OnnxInference(model.opset_imports[""])
        self._computed: dict[Hashable, list[Fact]] = {}
        self._kept: dict[ir.Value, Array] = {}

    def of(self, value: ir.Value | None) -> Fact:
        if value is not None and value not in self._facts and value.const_value is not None:
            tensor = value.const_value
            self._facts[value] = (
                Fact.of_array(tensor.numpy())
                if tensor.size <= FOLLOWED_ELEMENTS
                else Fact(tensor.dtype, tuple(tensor.shape.numpy()), constant=True)
            )
        return self._facts.get(value, Fact()) if value else Fact()

    def branch_taken(self, node: ir.Node) -> ir.Graph | None:
        """The branch of an If whose condition is known."""
        flag = self.of(node.inputs[0]).array if node.op_type == "If" else None
        if flag is None or flag.size != 1:
            return None
        return node.attributes["then_branch" if flag.item() else "else_branch"].as_graph()

    def computation(self, value: ir.Value) -> Callable[[], Array]:
        """For a constant that a node gives."""
        return computation(self.model, value, self._known, numbers_in(self.of(value).shape))

    def _known(self, value: ir.Value) -> ir.TensorProtocol | None:
        array = self._kept.get(value, self.of(value).array)
        return value.const_value if array is None else ir.Tensor(array)

    def learn(self, node: ir.Node) -> None:
        facts = [self.of(value) for value in node.inputs]
        results = (self._control_flow if bodies(node) else self._results)(node, facts)
        self._set(node.outputs, results)
        given = list(map(self.of, operands(node)))
        fixed = all(fact.constant for fact in given) and node.op_type not in _QUANTISERS
        if not (fixed and is_repeatable(node)) or results[0].constant:
            return
        limit = max([_COMPUTED_ELEMENTS, *(fact.count or 0 for fact in given)])
        if any((fact.count or 0) > limit for fact in results):
            return
        key = operation(node), *facts, *given
        if key not in self._computed or any(fact.content is None for fact in given):
            self._computed[key] = list(map(self._compute, node.outputs))
        self._set(node.outputs, self._computed[key])

    def _set(self, values: Sequence[ir.Value], facts: Sequence[Fact]) -> None:
        self._facts.update(zip(values, facts, strict=False))

    def _compute(self, value: ir.Value) -> Fact:
        """A large constant is computed only if its shape is not known otherwise."""
        fact = self.of(value)
        if (fact.count or 0) > FOLLOWED_ELEMENTS:
            return replace(fact, constant=True)
        try:
            result = self.computation(value)()
        except FailedError:
            return fact
        if isinstance(result, list):
            return Fact(constant=True)
        if result.nbytes <= _KEPT_BYTES:
            self._kept[value] = result
        return Fact.of_array(result)

    def _results(self, node: ir.Node, facts: list[Fact]) -> list[Fact]:
        if node.op_type == DRAW_MARK:
            return [_unknown(_declared_dtype(node.outputs[0]), facts[0].shape)]
        found = self._onnx.results(node, facts)
        dtype, shape = found[0]
        own = rule(node, facts) if (rule := shapes.RULES.get(node.op_type)) else None
        if own is not None:
            pairs = zip(shape or own, own, strict=False)
            found[0] = dtype, tuple(a if isinstance(a, int) else b for a, b in pairs)
        results = [
            _unknown(
                dtype or _declared_dtype(value),
                shape and shapes.without_doubtful_windows(node, facts, shape),
            )
            for value, (dtype, shape) in zip(node.outputs, found, strict=True)
        ]
        if results[0].elements is not None:
            results[0] = _with_elements(results[0], elements_of(node, facts, results[0]))
        return results

    def _results_of(self, body: ir.Graph) -> list[Fact]:
        for node in body:
            self.learn(node)
        return list(map(self.of, body.outputs))

    def _control_flow(self, node: ir.Node, facts: list[Fact]) -> list[Fact]:
        graphs = [taken] if (taken := self.branch_taken(node)) else bodies(node)
        dtypes = list(map(_declared_dtype, graphs[0].outputs))[-len(node.outputs) :]
        found: list[Elements | None] = []
        if node.op_type == "If":
            sides = zip(*map(self._results_of, graphs), strict=True)
            found = [
                functools.reduce(shapes.common, (fact.shape for fact in side)) for side in sides
            ]
        elif node.op_type == "Loop":
            found = self._loop(graphs[0], [fact.shape for fact in facts[2:]])
        else:
            self._set(graphs[0].inputs, [Fact(_declared_dtype(v)) for v in graphs[0].inputs])
        found += [None] * (len(dtypes) - len(found))
        return list(map(_unknown, dtypes, found))

    def _loop(self, body: ir.Graph, state: list[Elements | None]) -> list[Elements | None]:
        """The sizes of the state that no trip changes."""
        self._set(body.inputs[:2], list(map(_declared, body.inputs[:2])))
        while True:
            dtypes = map(_declared_dtype, body.inputs[2:])
            self._set(body.inputs[2:], list(map(_unknown, dtypes, state)))
            following = (fact.shape for fact in self._results_of(body)[1:])
            if (kept := list(map(shapes.common, state, following))) == state:
                return state
            state = kept
