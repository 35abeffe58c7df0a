"""Store the larger values that depend on no input, as long as the file hardly grows by that.

So the transpose of a weight takes that weight's place. But it stays a node if the weight has other
readers, and so does a large mask that a few nodes make.
"""

import math
from collections.abc import Iterator

import onnx_ir as ir

from opdiff.jobs.failure import FailedError
from opdiff.onnx_writer.folding.editing import Editor
from opdiff.onnx_writer.folding.facts import FOLLOWED_ELEMENTS, Fact, numbers_in
from opdiff.onnx_writer.folding.inference import Inference

# The nodes that make a constant take room too, so it may be larger than its sources by this much.
_FREE_BYTES = 1024
# A larger value is computed when the model is saved, so that only one is in memory at a time.
_EAGER_BYTES = 2**16


def _bytes(fact: Fact) -> float:
    return (
        math.inf if fact.dtype is None or fact.count is None else fact.count * fact.dtype.itemsize
    )


def _groups(nodes: list[ir.Node]) -> Iterator[list[ir.Node]]:
    """The nodes that are joined by their results, or by a large tensor that they read."""
    left = dict.fromkeys(nodes)
    while left:
        group = [next(iter(left))]
        del left[group[0]]
        for node in group:
            for value in filter(None, (*node.inputs, *node.outputs)):
                if value.const_value is None or value.const_value.size > FOLLOWED_ELEMENTS:
                    for other in (value.producer(), *value.consumers()):
                        if other is not None and other in left:
                            del left[other]
                            group.append(other)
        yield group


def _is_read_outside(value: ir.Value, group: set[ir.Node]) -> bool:
    return value.is_graph_output() or any(node not in group for node, _ in value.uses())


def _store(value: ir.Value, inference: Inference, editor: Editor) -> None:
    fact, compute = inference.of(value), inference.computation(value)
    assert fact.dtype is not None
    tensor: ir.TensorProtocol = ir.LazyTensor(
        lambda: ir.Tensor(compute()), fact.dtype, ir.Shape(numbers_in(fact.shape) or [])
    )
    try:
        tensor = tensor if tensor.nbytes > _EAGER_BYTES else ir.Tensor(compute())
    except FailedError:
        return
    editor.replace(value, editor.store(value, "folded", tensor))


def store_constants(inference: Inference, editor: Editor, spare_bytes: float) -> None:
    """The model must have no dead nodes, and has some afterwards."""
    nodes = inference.model.graph.all_nodes()
    pending = list(_groups([n for n in nodes if all(inference.of(v).constant for v in n.outputs)]))
    for group in pending:
        inside = set(group)
        results = {v: node for node in group for v in node.outputs if _is_read_outside(v, inside)}
        sizes = {value: _bytes(inference.of(value)) for value in results}
        stored = {
            v: v.const_value for n in group for v in n.inputs if v and v.const_value is not None
        }
        freed = sum(t.nbytes for v, t in stored.items() if not _is_read_outside(v, inside))
        growth = max(0, sum(sizes.values()) - freed - _FREE_BYTES)
        if growth < math.inf and growth <= spare_bytes:
            spare_bytes -= growth
            for value in results:
                _store(value, inference, editor)
        else:
            kept = results[max(sizes, key=sizes.__getitem__)]
            pending += _groups([node for node in group if node is not kept])
