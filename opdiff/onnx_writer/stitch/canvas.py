"""An ONNX model being written: its nodes, its stored tensors, and the names in use."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from opdiff.program.dtypes import BFLOAT16, numpy_type
from opdiff.program.weights import Array
from opdiff.runtimes.onnx.graphs import all_graphs, subgraphs
from opdiff.store.keys import array_key


def rename(node: NodeProto, new_name: Callable[[str], str]) -> None:
    """Rename every value that a node reads or gives, in its subgraphs too."""
    inner = [graph for subgraph in subgraphs(node) for graph in all_graphs(subgraph)]
    for each in (node, *(other for graph in inner for other in graph.node)):
        for names in (each.input, each.output):
            names[:] = [name and new_name(name) for name in names]
    for graph in inner:
        graph.ClearField("value_info")
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = new_name(value.name)


class Canvas:
    """``place`` begins the name of whatever is written next. Equal tensors are stored once."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.place = ""
        self.tensors: dict[str, Callable[[], Array]] = {}
        self._by_key: dict[str, str] = {}
        self._uses = dict.fromkeys(reserved, 0)

    def fresh(self, name: str) -> str:
        while name in self._uses:
            self._uses[name] += 1
            name = f"{name}_{self._uses[name]}"
        self._uses[name] = 0
        return name

    def tensor(self, key: str, name: str, read: Callable[[], Array]) -> str:
        """The name of a stored tensor, which is read only when the model is saved."""
        if key not in self._by_key:
            self._by_key[key] = self.fresh(name)
            self.tensors[self._by_key[key]] = read
        return self._by_key[key]

    def constant(self, content: Any) -> str:
        array = np.asarray(content)
        return self.tensor(array_key(array), "constant", lambda: array)

    def add_many(
        self, op_type: str, inputs: Sequence[str], results: int, **attributes: Any
    ) -> list[str]:
        name = self.fresh(f"{self.place}/{op_type}")
        outputs = [self.fresh(f"{name}.{k}") for k in range(results)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(op_type, inputs, 1, **attributes)[0]

    def reshape(self, name: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", name, self.constant(np.array(shape, np.int64)))

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[GraphProto]:
        """Collect the nodes of a loop's body or of a branch."""
        outer, place, self.nodes = self.nodes, self.place, []
        graph = GraphProto(name=self.fresh(f"{place}/body"))
        yield graph
        graph.node.extend(self.nodes)
        self.nodes, self.place = outer, place

    def inline(self, fragment: GraphProto, inputs: Mapping[str, str]) -> dict[str, str]:
        """Copy a fragment in, less its constants and identities, and name each of its outputs."""
        names = dict(inputs)
        for tensor in fragment.initializer:
            names[tensor.name] = self._hoist(tensor)

        def new_name(name: str) -> str:
            if name not in names:
                names[name] = self.fresh(f"{self.place}/{name.rpartition('pd_op.')[2]}")
            return names[name]

        for node in fragment.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                names[node.output[0]] = self._hoist(node.attribute[0].t)
            elif node.op_type == "Identity":
                names[node.output[0]] = new_name(node.input[0])
            else:
                self.nodes.append(copied := NodeProto())
                copied.CopyFrom(node)
                rename(copied, new_name)
                inner = (g for subgraph in subgraphs(copied) for g in all_graphs(subgraph))
                for each in (copied, *(other for graph in inner for other in graph.node)):
                    each.name = self.fresh(f"{self.place}/{each.op_type}")
        return {value.name: names[value.name] for value in fragment.output}

    def _hoist(self, tensor: TensorProto) -> str:
        array = numpy_helper.to_array(tensor)
        if tensor.data_type == TensorProto.BFLOAT16:
            array = array.view(np.uint16).view(numpy_type(BFLOAT16))
        return self.constant(array)
