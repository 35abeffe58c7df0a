"""The ways out for a model that cannot be mended whole: pin its sizes, or end it early."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.errors import OpdiffError
from opdiff.options import suggest
from opdiff.program import spell
from opdiff.program.graph import Graph
from opdiff.program.inputs import describe_signature
from opdiff.program.model import FETCH, INPUTS, LIST_OPS, Json, Op, Type


def _pinned_type(name: str, declared: Type, sizes: tuple[int, ...]) -> Type:
    fitting = len(sizes) == len(declared.shape) and all(
        want < 0 or size in (want, -1) for want, size in zip(declared.shape, sizes, strict=False)
    )
    if not fitting:
        raise OpdiffError(
            f"The input {name!r} cannot be pinned to {list(sizes)}: the model declares "
            f"{list(declared.shape)} (-1 is any size)."
        )
    return replace(declared, shape=tuple(map(max, declared.shape, sizes)))


def pin(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> str:
    """The program with these sizes for its inputs' dynamic axes. A size of -1 stays dynamic."""
    signature = graph.program.signature
    if "" in shapes and len(signature) == 1:
        shapes = dict.fromkeys(signature, shapes[""]) | {k: v for k, v in shapes.items() if k}
    for name in (name for name in shapes if name not in signature):
        raise OpdiffError(
            f"There is no input {name!r} to pin.{suggest(name, signature)} The model takes "
            f"{describe_signature(signature)}."
        )

    def pinned(op: Op) -> Json:
        if op not in graph.program.inputs or (name := op.attributes["name"]) not in shapes:
            return op.raw
        declared, raw = _pinned_type(name, signature[name], shapes[name]), copy.deepcopy(op.raw)
        raw["O"][0]["TT"] = spell.type_json(declared)
        for attribute in (attribute for attribute in raw["A"] if attribute["N"] == "shape"):
            attribute["AT"]["D"] = list(declared.shape)
        return raw

    ops = [pinned(op) if op.name in INPUTS else op.raw for op in graph.program.body.ops]
    return spell.document(graph.program.header, ops)


def _new_outputs(graph: Graph, ends: Sequence[int], dropped: set[int]) -> dict[int, str]:
    """The values that the ending ops read, less constants and what follows from one of them."""
    outputs: dict[int, str] = {}
    for op in map(graph.ops.__getitem__, ends):
        for position, leaf in enumerate(graph.reads[op.id]):
            computed = graph.sources[op.id].get(leaf) not in dropped and not graph.is_constant(leaf)
            if computed and leaf in graph.program.types and graph.types[leaf].kind == "tensor":
                short = op.name.partition(".")[2].rstrip("_")
                outputs.setdefault(leaf, f"{short}_{op.occurrence}_input_{position}")
    return outputs


def end_before(graph: Graph, chosen: Sequence[int]) -> str:
    """The program without these ops and all that follows from them. Their operands are outputs."""
    program = graph.program
    ends = sorted({program.top(graph.ops[k]).id for k in chosen})
    dropped = graph.descendants(ends)
    fetched = {
        op.operands[0]: op.attributes["name"] for op in program.outputs if op.id not in dropped
    }
    outputs = {**_new_outputs(graph, ends, dropped), **fetched}
    outputs = {leaf: outputs[leaf] for leaf in (*fetched, *outputs)}
    if not outputs:
        raise OpdiffError(f"Nothing would be left of the model before op {ends[0]}.")
    readers = [*ends, *(op.id for op in program.outputs)]
    writers = {k for op in readers for leaf, k in graph.sources[op].items() if leaf in outputs}
    live = {program.top(graph.ops[k]).id for k in graph.ancestors(writers)}
    kept, needed = [], set(outputs)
    for op in reversed(program.body.ops):
        listing = op.name in LIST_OPS and not needed.isdisjoint(op.results)
        # Weights stay, since the weights file has no names and is matched by order.
        if op.name != FETCH and (op.id in live or listing or op.is_weight or op.name in INPUTS):
            kept.append(op.raw)
            needed.update(value for inner in op.walk() for value in inner.operands)
    fetches = [
        spell.fetch(leaf, max(graph.types) + 1 + column, name, column, graph.types[leaf])
        for column, (leaf, name) in enumerate(outputs.items())
    ]
    return spell.document(program.header, [*kept[::-1], *fetches])
