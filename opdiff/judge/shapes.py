"""Compare run-time shapes with what the program promised."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from opdiff.errors import OpdiffError
from opdiff.program import symbolic
from opdiff.program.graph import Graph
from opdiff.program.model import Type
from opdiff.program.trace import ARRAY, Ref, Step, Trace


@dataclass(frozen=True)
class Broken:
    """An op's result that contradicts a promise, while its operands kept theirs."""

    op: int
    source: str
    promised: str
    actual: str

    def __str__(self) -> str:
        return f"{self.source} {self.promised}, but at run time it is {self.actual}"


def contradicted(graph: Graph, refs: Mapping[int, Ref]) -> dict[int, Type]:
    """The true types of those values that break their declaration."""
    found = {}
    for leaf, ref in refs.items():
        declared = graph.types[leaf]
        if ref.dtype != ARRAY and not declared.admits(ref.dtype, ref.shape):
            same_rank = len(declared.shape) == len(ref.shape)
            shape = tuple(
                -1 if same_rank and declared.shape[axis] < 0 else size
                for axis, size in enumerate(ref.shape)
            )
            found[leaf] = Type("tensor", ref.dtype, shape)
    return found


def broken_declarations(graph: Graph, traces: Iterable[Trace]) -> dict[int, Broken]:
    found: dict[int, Broken] = {}
    for trace in traces:
        for step in trace.steps:
            if step.op in found or not graph.is_computation(graph.ops[step.op]):
                continue
            wrong = contradicted(graph, step.writes)
            if wrong and not contradicted(graph, step.reads):
                leaf = next(iter(wrong))
                promised, actual = str(graph.types[leaf]), str(step.writes[leaf])
                results = list(step.writes)
                which = f"Result {results.index(leaf) + 1} of {len(results)}"
                source = f"{which if results[1:] else 'The result'} is declared as"
                found[step.op] = Broken(step.op, source, promised, actual)
    return found


def broken_symbolic(graph: Graph, trace: Trace, texts: Mapping[int, str]) -> dict[int, Broken]:
    """Evaluate Paddle's symbolic shapes. A symbol is bound by the op that introduces it."""
    symbols: dict[str, int] = {}
    owners: dict[str, int] = {}
    spoiled: set[int] = set()
    found: dict[int, Broken] = {}
    for step in trace.steps:
        try:
            promises = symbolic.parse(texts[step.op])
        except (KeyError, OpdiffError):
            continue
        for leaf, promise in zip(graph.writes[step.op], promises, strict=False):
            if leaf not in step.writes or step.writes[leaf].dtype == ARRAY:
                continue
            broken = _check(step, leaf, promise, symbols, owners)
            if broken and spoiled.isdisjoint(graph.producers[step.op]):
                found.setdefault(step.op, broken)
            if broken:
                spoiled.add(step.op)
    return found


def _check(
    step: Step,
    leaf: int,
    promise: symbolic.Symbolic,
    symbols: dict[str, int],
    owners: dict[str, int],
) -> Broken | None:
    pairs = [("shape", promise.shape, step.writes[leaf].shape)]
    if promise.data is not None and leaf in step.data:
        pairs.append(("data", promise.data, tuple(step.data[leaf])))
    for what, expressions, actual in pairs:
        for expression, size in zip(expressions, actual, strict=False):
            if isinstance(expression, str) and owners.setdefault(expression, step.op) == step.op:
                symbols[expression] = size
        sizes = [symbolic.evaluate(expression, symbols) for expression in expressions]
        if len(sizes) != len(actual) or any(
            want not in (None, size) for want, size in zip(sizes, actual, strict=True)
        ):
            promised = "[" + ", ".join("?" if s is None else str(s) for s in sizes) + "]"
            source = f"Paddle's symbolic inference gives the {what}"
            return Broken(step.op, source, promised, str(list(actual)))
    return None
