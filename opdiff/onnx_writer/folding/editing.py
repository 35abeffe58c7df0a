"""Edit a graph so that names stay readable and unique, and the proof can still compare values."""

from collections.abc import Sequence

import onnx_ir as ir


def set_inputs(node: ir.Node, *values: ir.Value | None) -> None:
    node.resize_inputs(len(values))
    for k, value in enumerate(values):
        node.replace_input_with(k, value)


class Editor:
    def __init__(self, model: ir.Model) -> None:
        self._main = model.graph
        self._names = {name for graph in model.graphs() for name in graph.initializers}
        self._names.update(node.name or "" for node in model.graph.all_nodes())

    def unique(self, wanted: str) -> str:
        name, count = wanted, 0
        while name in self._names:
            name = f"{wanted}_{(count := count + 1)}"
        self._names.add(name)
        return name

    def store(self, beside: ir.Value, role: str, tensor: ir.TensorProtocol) -> ir.Value:
        """A new initializer, which every subgraph can read, named after another value."""
        value = ir.val(self.unique(f"{beside.name}.{role}"), const_value=tensor)
        self._main.register_initializer(value)
        return value

    def turn_into(self, node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None]) -> None:
        """Have a node compute its first result in another way, without attributes."""
        if op_type != node.op_type:
            node.name = self.unique(f"{str(node.name).rpartition('/')[0]}/{op_type}")
        node.op_type = op_type
        node.attributes.clear()
        set_inputs(node, *inputs)

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Give the readers of a value an equal one. A graph's output keeps its name."""
        for key, content in old.meta.items():
            new.meta.setdefault(key, content)
        node = old.producer()
        for reader, position in old.uses():
            reader.replace_input_with(position, new)
        if old.is_graph_output() and node and node.graph is not None:
            name, old.name = old.name, f"{old.name}.replaced"
            output = ir.Value(name=name, type=old.type, shape=old.shape)
            label = self.unique(f"{str(node.name).rpartition('/')[0]}/Identity")
            node.graph.append(ir.node("Identity", [new], outputs=[output], name=label))
            old.replace_all_uses_with(output, replace_graph_outputs=True)

    def remove(self, node: ir.Node, results: Sequence[ir.Value]) -> None:
        """Take a node out, and put these values in the place of its results."""
        for old, new in zip(node.outputs, results, strict=True):
            self.replace(old, new)
        assert node.graph is not None
        node.graph.remove(node, safe=True)
