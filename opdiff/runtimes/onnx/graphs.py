"""Inspect and cut ONNX graphs."""

import contextlib
import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from opdiff.jobs.export import Export
from opdiff.program.dtypes import is_bfloat16
from opdiff.program.graph import reach
from opdiff.program.weights import Array
from opdiff.runtimes.onnx.forms import forms_in

# What a graph is fed: a tensor, or the tensors of a sequence.
Feed = Array | list[Array]

TRIPS = "opdiff.trips"
NOT_COMPUTING = ("Constant", "Identity")
_DTYPES = {kind: name.lower() for name, kind in TensorProto.DataType.items() if kind}
_DTYPES |= {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}
_PARTS: dict[int, int] = {
    TensorProto.COMPLEX64: TensorProto.FLOAT,
    TensorProto.COMPLEX128: TensorProto.DOUBLE,
}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def node_inputs(node: NodeProto) -> list[str]:
    """A node's inputs, with the outer values that its subgraphs read."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {value.name for value in (*graph.input, *graph.initializer)}
        for inner in graph.node:
            names += [name for name in node_inputs(inner) if name not in local]
            local.update(inner.output)
        names += [value.name for value in graph.output if value.name not in local]
    return list(dict.fromkeys(names))


def label(node: NodeProto) -> str:
    return node.name or f"{node.op_type} -> {node.output[0]}"


def tensors_of(graph: GraphProto) -> Iterator[TensorProto]:
    """Its initializers, and the tensors that its own nodes hold."""
    yield from graph.initializer
    yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def _element_types(graph: GraphProto) -> Iterator[int]:
    """Those of its inputs, outputs, tensors and casts."""
    yield from (value.type.tensor_type.elem_type for value in (*graph.input, *graph.output))
    yield from (tensor.data_type for tensor in tensors_of(graph))
    yield from (a.i for node in graph.node for a in node.attribute if a.name == "to")


def has_float16(model: ModelProto) -> bool:
    casts = (a.i for node in model.graph.node for a in node.attribute if a.name == "to")
    return TensorProto.FLOAT16 in (*casts, *(t.data_type for t in tensors_of(model.graph)))


def describe(model: ModelProto, objects: Sequence[str], holds_weights: bool) -> Export:
    """The record of a model that is stored as these objects."""
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    nested = list(all_graphs(graph))
    nodes = (node.op_type for inner in nested for node in inner.node)
    op_types = [op_type for op_type in nodes if op_type not in NOT_COMPUTING]
    dtypes = {kind for inner in nested for kind in _element_types(inner)}
    named = (_DTYPES[kind] for kind in dtypes if kind in _DTYPES)
    return Export(
        objects=tuple(objects),
        holds_weights=holds_weights,
        opset=next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), 0),
        inputs=[value.name for value in graph.input if value.name not in stored],
        outputs=[value.name for value in graph.output],
        values=[name for node in graph.node for name in node.output],
        float16=TensorProto.FLOAT16 in dtypes and has_float16(model),
        inferred={} if holds_weights else dict(_inferred_shapes(model)),
        uses=tuple(sorted({*op_types, *named, *forms_in(nested, dtypes)})),
        nodes=len(op_types),
        stored_elements=sum(math.prod(t.dims) for inner in nested for t in tensors_of(inner)),
        unread=unread_inputs(graph),
    )


def unread_inputs(graph: GraphProto) -> list[str]:
    """The inputs on which no output depends."""
    needed = {value.name for value in graph.output}
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(node_inputs(node))
    return [value.name for value in graph.input if value.name not in needed]


def declare_pairs(graph: GraphProto) -> None:
    """Declare complex inputs and outputs as real tensors with a last axis of 2."""
    for value in (*graph.input, *graph.output):
        tensor = value.type.tensor_type
        if tensor.elem_type in _PARTS:
            tensor.elem_type = _PARTS[tensor.elem_type]
            tensor.shape.dim.add(dim_value=2)


def _inferred_shapes(model: onnx.ModelProto) -> Iterator[tuple[str, list[int]]]:
    """What ONNX's own inference makes of each output, with the converter's claim removed."""
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    with contextlib.suppress(Exception):
        for output in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output:
            if output.type.tensor_type.HasField("shape"):
                dims = output.type.tensor_type.shape.dim
                yield output.name, [d.dim_value if d.HasField("dim_value") else -1 for d in dims]


def _locations(model: ModelProto) -> Iterator[onnx.StringStringEntryProto]:
    """The entry that names the file of each external tensor."""
    for graph in all_graphs(model.graph):
        for tensor in tensors_of(graph):
            if tensor.data_location == TensorProto.EXTERNAL:
                yield from (entry for entry in tensor.external_data if entry.key == "location")


def external_files(model: ModelProto) -> list[str]:
    return sorted({entry.value for entry in _locations(model)})


def relocate(model: ModelProto, moved: Mapping[str, str]) -> None:
    """Point external tensors at their files' new names."""
    for entry in _locations(model):
        entry.value = moved.get(entry.value, entry.value)


def sort_nodes(graph: GraphProto) -> None:
    """Put an edited graph's nodes back in execution order, moving as few as possible."""
    nodes = list(graph.node)
    producer = {name: k for k, node in enumerate(nodes) for name in node.output}
    waits = [{producer[n] for n in node_inputs(node) if n in producer} for node in nodes]
    followers = defaultdict(list)
    for k, earlier in enumerate(waits):
        for other in earlier:
            followers[other].append(k)
    ready, order = [k for k, earlier in enumerate(waits) if not earlier], []
    while ready:
        order.append(heapq.heappop(ready))
        for k in followers[order[-1]]:
            waits[k].discard(order[-1])
            if not waits[k]:
                heapq.heappush(ready, k)
    if len(order) == len(nodes) and order != sorted(order):
        graph.ClearField("node")
        graph.node.extend(nodes[k] for k in order)


def declare_feed(name: str, value: Feed) -> ValueInfoProto:
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, kind, None)
    if is_bfloat16(value):
        return helper.make_tensor_value_info(name, TensorProto.BFLOAT16, value.shape)
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, kind, value.shape)


class Carver:
    """Cuts subgraphs out of one model."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.inputs = [node_inputs(node) for node in self.nodes]
        self.producer = {name: k for k, node in enumerate(self.nodes) for name in node.output}
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.noted = {value.name: value for value in model.graph.value_info}
        self.declared = {value.name: value for value in (*model.graph.input, *model.graph.output)}

    def _declare(self, name: str, value: Feed) -> ValueInfoProto:
        declared, known = declare_feed(name, value), self.noted.get(name) or self.declared.get(name)
        if known and known.type.tensor_type.elem_type == TensorProto.FLOAT16:
            declared.type.tensor_type.elem_type = TensorProto.FLOAT16
        return declared

    def nodes_for(self, outputs: Iterable[str], fed: Collection[str]) -> list[int]:
        """The nodes that compute outputs from the fed values, in execution order.

        An output that is also fed is computed, so that a value can be tapped and replaced at once.
        """

        def sources(k: int) -> list[int]:
            return [self.producer[n] for n in self.inputs[k] if n not in fed and n in self.producer]

        return sorted(reach((self.producer[n] for n in outputs if n in self.producer), sources))

    def carve(
        self, nodes: Sequence[int], feeds: Mapping[str, Feed], outputs: Sequence[str]
    ) -> tuple[ModelProto, list[str]]:
        """A model of these nodes, and the names under which it yields the outputs."""
        model = ModelProto(ir_version=max(self.model.ir_version, 4))
        model.opset_import.extend(self.model.opset_import)
        model.functions.extend(self.model.functions)
        graph = model.graph
        graph.name = "carved"
        graph.node.extend(self.nodes[k] for k in nodes)
        renamed = {}
        for node in graph.node:
            for position, name in enumerate(node.output):
                if name in feeds:
                    node.output[position] = renamed[name] = f"{name}.replaced"
        read = dict.fromkeys([*(name for k in nodes for name in self.inputs[k]), *outputs])
        for name in read:
            if name in feeds:
                original = name in self.declared and name not in self.producer
                graph.input.append(
                    self.declared[name] if original else self._declare(name, feeds[name])
                )
            elif name in self.stored:
                graph.initializer.append(self.stored[name])
        made = {name for node in graph.node for name in node.output}
        graph.value_info.extend(self.noted[name] for name in sorted(made & self.noted.keys()))
        names = [renamed.get(name, name) for name in outputs]
        for name in names:
            graph.output.append(self.declared.get(name) or ValueInfoProto(name=name))
        return model, names


def seed_random_nodes(model: onnx.ModelProto) -> None:
    """Give each random node a seed. Nodes that had equal seeds keep equal ones."""
    rng, seeds = np.random.default_rng(0), dict[object, float]()
    nodes = (node for graph in all_graphs(model.graph) for node in graph.node)
    for number, node in enumerate(node for node in nodes if onnx.defs.has(node.op_type)):
        if "seed" in (known := onnx.defs.get_schema(node.op_type).attributes):
            own = next((each for each in node.attribute if each.name == "seed"), None)
            which = number if own is None else (own.f, own.i)
            seed = seeds.setdefault(which, rng.integers(1, 2**24).item())
            seed = float(seed) if known["seed"].type == onnx.defs.OpSchema.AttrType.FLOAT else seed
            (own or node.attribute.add()).CopyFrom(helper.make_attribute("seed", seed))


def bound_loops(model: ModelProto, bound: int) -> None:
    """Stop every unbounded loop after so many trips, so that a wrong export cannot hang."""
    for number, graph in enumerate(list(all_graphs(model.graph))):
        loops = [node for node in graph.node if node.op_type == "Loop" and not node.input[0]]
        for node in loops:
            node.input[0] = f"opdiff.bound.{number}"
        if loops:
            limit = helper.make_tensor(loops[0].input[0], TensorProto.INT64, [], [bound])
            graph.initializer.append(limit)


def count_trips(model: ModelProto) -> bool:
    """Give the main graph's last loop an output with one element for each trip."""
    loops = [node for node in model.graph.node if node.op_type == "Loop"]
    for body in subgraphs(loops[-1]) if loops else ():
        body.node.append(helper.make_node("Identity", [body.input[0].name], [f"{TRIPS}.each"]))
        body.output.append(helper.make_tensor_value_info(f"{TRIPS}.each", TensorProto.INT64, None))
        loops[-1].output.append(TRIPS)
        model.graph.output.append(ValueInfoProto(name=TRIPS))
    return bool(loops)
