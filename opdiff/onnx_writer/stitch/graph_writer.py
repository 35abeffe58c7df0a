"""Add nodes and tensors to an ONNX graph, under names that are readable and unique."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opdiff.store.keys import array_key


class GraphWriter:
    """``graph`` gets the next node, whose name begins with ``prefix``."""

    def __init__(self, opset: int, reserved_names: Sequence[str]) -> None:
        self.main = self.graph = ir.Graph([], [], nodes=[], name="model", opset_imports={"": opset})
        self.prefix = ""
        self._tensors: dict[str, ir.Value] = {}
        self._name_counts = dict.fromkeys(reserved_names, 0)

    def unique(self, name: str) -> str:
        while name in self._name_counts:
            self._name_counts[name] += 1
            name = f"{name}_{self._name_counts[name]}"
        self._name_counts[name] = 0
        return name

    def tensor(self, key: str, name: str, make: Callable[[], ir.TensorProtocol]) -> ir.Value:
        """An initializer. Tensors of the same key are stored once."""
        if key not in self._tensors:
            self._tensors[key] = ir.val(self.unique(name), const_value=make())
            self.main.register_initializer(self._tensors[key])
        return self._tensors[key]

    def constant(self, content: Any) -> ir.Value:
        array = np.asarray(content)
        return self.tensor(array_key(array), "constant", lambda: ir.Tensor(array))

    def add_many(
        self, op_type: str, inputs: Sequence[ir.Value | None], results: int, **attributes: Any
    ) -> Sequence[ir.Value]:
        name = self.unique(f"{self.prefix}/{op_type}")
        outputs = [ir.Value(name=self.unique(f"{name}.{k}")) for k in range(results)]
        self.graph.append(ir.node(op_type, inputs, attributes, outputs=outputs, name=name))
        return outputs

    def add(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self.add_many(op_type, inputs, 1, **attributes)[0]

    def add_output(self, value: ir.Value, declared: ir.TypeProtocol) -> None:
        """A subgraph's output must come from one of its own nodes."""
        self.graph.outputs.append(output := self.add("Identity", value))
        output.type = declared

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return self.add("Reshape", value, self.constant(np.array(shape, np.int64)))

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[ir.Graph]:
        """Collect the nodes of a loop's body or of a branch."""
        outer = self.graph, self.prefix
        self.graph = ir.Graph([], [], nodes=[], name=self.unique(f"{self.prefix}/body"))
        yield self.graph
        self.graph, self.prefix = outer

    def inline(
        self, fragment: ir.Graph, inputs: Mapping[str, ir.Value], meta: Mapping[str, Any]
    ) -> dict[str, ir.Value]:
        """Copy a fragment in, with this ``meta`` on its nodes, and give its outputs by name.

        onnx-ir's InlinePass is not used, as its time grows with the square of the number of ops.
        """
        copy = fragment.clone()
        outputs = {value.name or "": value for value in copy.outputs}
        outer = {
            value: self.constant(value.const_value.numpy())
            if value.const_value is not None
            else inputs[value.name or ""]
            for value in (*copy.inputs, *copy.initializers.values())
            if value.uses() or value.is_graph_output()
        }
        copy.outputs.clear()
        ir.convenience.replace_all_uses_with(list(outer), list(outer.values()))
        values = [v for g in copy.subgraphs() for v in (*g.inputs, *g.initializers.values())]
        for node in copy.all_nodes():
            node.name = self.unique(f"{self.prefix}/{node.op_type}")
            node.meta.update(meta)
            values += node.outputs
        for value in values:
            if value.name:
                value.name = self.unique(f"{self.prefix}/{value.name.rpartition('pd_op.')[2]}")
        copy.remove(nodes := list(copy))
        self.graph.extend(nodes)
        # An op that only passes a value on gives that very value.
        outer |= {
            n.outputs[0]: n.inputs[0] for n in nodes if n.op_type == "Identity" and n.inputs[0]
        }
        return {name: outer.get(value, value) for name, value in outputs.items()}
