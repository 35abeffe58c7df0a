"""Give every value a type that holds at all of its steps, so that one fragment serves them all."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from opdiff.errors import OpdiffError
from opdiff.jobs.synthetic import Miss
from opdiff.probe.prober import Prober
from opdiff.probe.recording import Recording
from opdiff.program import symbolic
from opdiff.program.graph import Graph
from opdiff.program.model import Type
from opdiff.program.trace import ARRAY, Ref


def _seen(recording: Recording) -> dict[int, list[Ref]]:
    seen = defaultdict(list)
    for step in (step for trace in recording.traces for step in trace.steps):
        # A loop's unset variables start as constants of any shape, which nothing reads.
        reads = {} if recording.graph.ops[step.op].blocks else step.reads
        for leaf, ref in (*reads.items(), *step.writes.items()):
            if ref.dtype != ARRAY:
                seen[leaf].append(ref)
    return seen


def _loosened(declared: Type, refs: list[Ref]) -> Type:
    """A size that was declared wrongly once may be anything."""
    last = next((ref for ref in refs if len(ref.shape) == len(declared.shape)), refs[-1])
    shapes = [ref.shape for ref in refs if len(ref.shape) == len(last.shape)]
    promised = declared.shape
    if len(promised) != len(last.shape):
        promised = (1,) if last.shape == (1,) else (-1,) * len(last.shape)
    sizes = (n if all(s[axis] == n for s in shapes) else -1 for axis, n in enumerate(promised))
    return Type("tensor", last.dtype, tuple(sizes))


def _inferred(recording: Recording) -> dict[int, tuple[int, ...]]:
    """The sizes that Paddle's symbolic inference knows as numbers."""
    graph, found = recording.graph, {}
    for op, text in zip(graph.ops, recording.symbolic_shapes, strict=False):
        try:
            promises = symbolic.parse(text) if op.parent is None and not op.blocks else []
        except OpdiffError:
            continue
        for leaf, promise in zip(graph.writes[op.id], promises, strict=False):
            found[leaf] = tuple(size if isinstance(size, int) else -1 for size in promise.shape)
    return found


def true_types(recording: Recording, *, pinned: bool) -> dict[int, Type]:
    """The types to replace. Where inputs were ``pinned``, the sizes that follow become static."""
    inferred, found = _inferred(recording) if pinned else {}, {}
    for leaf, refs in _seen(recording).items():
        declared = promised = recording.graph.types[leaf]
        if leaf in inferred and len(inferred[leaf]) == len(declared.shape):
            promised = replace(declared, shape=tuple(map(max, declared.shape, inferred[leaf])))
        if (true := _loosened(promised, refs)) != declared:
            found[leaf] = true
    return found


def misread_results(graph: Graph, types: Mapping[int, Type]) -> dict[int, Miss]:
    """The ops that give integers where they declare floats, or the reverse, to another op.

    Paddle's executor picks that op's kernel by the declared type. opdiff steps by the true one.
    """
    changed = {
        leaf
        for leaf, true in types.items()
        if ("int" in true.dtype) != ("int" in graph.types[leaf].dtype)
    }
    read = {leaf for op in graph.ops if graph.is_computation(op) for leaf in graph.reads[op.id]}
    return {
        op: Miss(
            "any input",
            f"Paddle declares its result as {graph.types[leaf].dtype} but gives "
            f"{types[leaf].dtype}, which its executor may misread in later ops. The file reads it "
            "rightly, as Paddle's dynamic mode does.",
        )
        for leaf in sorted(changed & read)
        if (op := graph.definer.get(leaf)) is not None and changed.isdisjoint(graph.reads[op])
    }


def retyped(prober: Prober, recording: Recording, types: Mapping[int, Type]) -> Prober:
    """A prober of this recording, whose cuts have these types."""
    graph = recording.graph.with_types(types)
    index = {
        op: alone
        for op, alone in prober.index.items()
        if types.keys().isdisjoint((*graph.reads[op], *graph.flat(graph.ops[op].results)))
    }
    model = replace(recording.model, graph=graph)
    return replace(prober, recording=replace(recording, model=model), index=index)
