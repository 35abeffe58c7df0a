"""Compute ahead what depends on no input, and leave out nodes that are idle or written twice."""

import math
from collections import ChainMap
from collections.abc import Hashable

import onnx_ir as ir

from opdiff.onnx_writer.folding.editing import Editor
from opdiff.onnx_writer.folding.inference import Inference
from opdiff.onnx_writer.folding.nodes import bodies, is_repeatable, operation
from opdiff.onnx_writer.folding.rewrites import Rewriter
from opdiff.onnx_writer.folding.storing import store_constants
from opdiff.onnx_writer.passes import clean

# The key in a model's meta that asks to store every constant, for a target that computes none.
STORE_ALL = "store all constants"
# Otherwise, folded constants may add this share to the size of the weights.
_SPARE_SHARE = 0.01
# For each computation, its results in this graph or in one around it.
_Seen = ChainMap[Hashable, list[ir.Value]]


class _Folder:
    def __init__(self, model: ir.Model) -> None:
        self.inference, self.editor = Inference(model), Editor(model)
        self._rewriter = Rewriter(self.inference, self.editor)

    def fold(self, graph: ir.Graph, seen: _Seen) -> None:
        for node in graph:
            if body := self.inference.branch_taken(node):
                self._inline(node, body)
                continue
            self.inference.learn(node)
            for body in bodies(node):
                self.fold(body, seen.new_child())
            names_output = node.op_type == "Identity" and node.outputs[0].is_graph_output()
            if not names_output and (results := self._found_elsewhere(node, seen)):
                self.editor.remove(node, results)

    def _found_elsewhere(self, node: ir.Node, seen: _Seen) -> list[ir.Value] | None:
        """Other values that are this node's results. If there are none, it is made simpler."""
        facts = list(map(self.inference.of, node.outputs))
        known = tuple(facts) if all(fact.identifies for fact in facts) else None
        if known in seen:
            return seen[known]
        arrays = [ir.Tensor(array) for fact in facts if (array := fact.array) is not None]
        if len(arrays) == len(facts):
            tensors = zip(node.outputs, arrays, strict=True)
            seen[known] = [self.editor.store(v, "folded", t) for v, t in tensors]
            return seen[known]
        self._rewriter.simplify(node)
        if same := self._rewriter.passed_on(node):
            return [same]
        if not is_repeatable(node):
            return None
        operands = (f if (f := self.inference.of(v)).identifies else v for v in node.inputs)
        if (key := (operation(node), *operands)) in seen:
            return seen[key]
        seen[key] = seen[known or key] = list(node.outputs)
        return None

    def _inline(self, branching: ir.Node, body: ir.Graph) -> None:
        """The nodes go after the If, so they are folded next."""
        results, stored, nodes = list(body.outputs), list(body.initializers.values()), list(body)
        body.outputs.clear()
        body.initializers.clear()
        for value in stored:
            self.inference.model.graph.register_initializer(value)
        body.remove(nodes)
        for other in bodies(branching):
            for node in other.all_nodes():
                node.resize_inputs(0)
        branching.append(nodes)
        self.editor.remove(branching, results)


def _declare_static_sizes(output: ir.Value, inference: Inference) -> None:
    known = inference.of(output).shape
    if known is not None and output.shape is not None and len(known) == len(output.shape):
        pairs = zip(known, output.shape, strict=True)
        output.shape = ir.Shape([n if isinstance(n, int) else declared for n, declared in pairs])


def apply(model: ir.Model) -> ir.Model:
    weights = sum(tensor.nbytes for tensor in model.graph.initializers.tensors())
    folder = _Folder(model)
    folder.fold(model.graph, ChainMap())
    for output in model.graph.outputs:
        _declare_static_sizes(output, folder.inference)
    clean.remove_dead_nodes(model)
    spare_bytes = math.inf if model.meta.get(STORE_ALL) else _SPARE_SHARE * weights
    store_constants(folder.inference, folder.editor, spare_bytes)
    return clean.apply(model)
