"""Choose which ops to look at: all, those named, or those that a search leads to."""

import functools

from opdiff.diagnose.findings import Findings
from opdiff.diagnose.rules import context, control, declarations
from opdiff.errors import OpdiffError
from opdiff.judge import search
from opdiff.options import suggest
from opdiff.probe.prober import Prober
from opdiff.probe.whole import Whole
from opdiff.program.graph import Graph
from opdiff.report.schema import Search


def computations(graph: Graph) -> list[int]:
    return [op.id for op in graph.ops if graph.is_computation(op)]


def upstream_of(graph: Graph, ops: list[int]) -> list[int]:
    """These ops and all that they depend on, the contents of blocks included."""
    found = {inner.id for op in graph.ancestors(ops) for inner in graph.ops[op].walk()}
    return sorted(op for op in found if graph.is_computation(graph.ops[op]))


def select(graph: Graph, words: tuple[str, ...]) -> list[int]:
    """The ops that ids, ranges such as ``10-20``, or types such as ``conv2d`` name."""
    chosen: set[int] = set()
    for word in words:
        first, dash, last = word.partition("-")
        if word.isascii() and first.isdigit() and (last.isdigit() or not dash):
            if int(last or first) >= len(graph.ops):
                raise OpdiffError(
                    f"There is no op {last or first}: the ids go up to {len(graph.ops) - 1}. "
                    "`opdiff index` lists them."
                )
            found = list(graph.ops[int(first) : int(last or first) + 1])
        else:
            found = [op for op in graph.ops if word.rstrip("_") in _spellings(op.name)]
            if not found:
                near = suggest(word, {op.name.partition(".")[2] for op in graph.ops})
                raise OpdiffError(
                    f"The model has no op of type {word!r}.{near} See `opdiff index`."
                )
        if not any(map(graph.is_computation, found)):
            raise OpdiffError(
                f"{word!r} names only constants or plumbing, which compute nothing. "
                "Choose another op from `opdiff index`."
            )
        chosen.update(
            inner.id for op in found for inner in op.walk() if graph.is_computation(inner)
        )
    return sorted(chosen)


def _spellings(name: str) -> tuple[str, str]:
    return name.rstrip("_"), name.partition(".")[2].rstrip("_")


def linear(prober: Prober, findings: Findings, whole: Whole) -> None:
    """Tap each op in turn. After a bad one, Paddle's value is put in and the walk goes on."""
    for sample in prober.samples:
        pending = [op.id for op in prober.graph.program.body.ops if whole.taps(op.id)]
        examined: set[int] = set()
        while True:
            replaced = whole.replacing(context.set_aside(prober, findings) | examined)
            is_bad = functools.partial(
                context.tap_is_bad, prober, findings, whole, sample, replaced
            )
            root = search.linear([op for op in pending if op not in replaced], is_bad)
            if root is None:
                break
            context.examine_tap(prober, findings, whole, sample, replaced, root)
            examined.add(root)
            pending = [op for op in pending if op > root]


def traverse(prober: Prober, findings: Findings, whole: Whole, starts: list[int]) -> Search:
    """Walk again, with Paddle's values put in at the roots found, until no new one turns up."""
    aside = set(prober.recording.random_ops)
    first = _walk(prober, findings, whole, starts, whole.replacing(aside))
    while not context.set_aside(prober, findings) <= aside:
        aside = aside | context.set_aside(prober, findings)
        replaced = whole.replacing(aside)
        _walk(prober, findings, whole, [op for op in starts if op not in replaced], replaced)
    return Search(strategy="traverse", errors=first.errors, excluded=first.excluded)


def _walk(
    prober: Prober, findings: Findings, whole: Whole, starts: list[int], replaced: set[int]
) -> search.Traversal:
    """Inside a block there are no taps, so there an op's own probe says whether it is bad."""
    graph = prober.graph
    samples = prober.samples
    tappable = [op.id for op in graph.program.body.ops if whole.taps(op.id)]
    upstream = {op: whole.producers(op, replaced) for op in tappable}
    downstream: dict[int, list[int]] = {}
    for op, producers in upstream.items():
        for producer in producers:
            downstream.setdefault(producer, []).append(op)

    def bad_samples(op: int) -> list[int]:
        return [s for s in samples if context.tap_is_bad(prober, findings, whole, s, replaced, op)]

    def is_bad(op: int) -> bool:
        if op in upstream:
            return bool(bad_samples(op))
        if op not in findings:
            declarations.probe_ops(prober, findings, [op])
        return findings.has(op, "culprit")

    def near(edges: dict[int, list[int]], inner: list[list[int]], op: int) -> list[int]:
        if op in upstream:
            return edges.get(op, [])
        return [k for k in inner[op] if graph.is_computation(graph.ops[k])]

    found = search.traverse(
        starts,
        functools.partial(near, upstream, graph.producers),
        functools.partial(near, downstream, graph.consumers),
        is_bad,
    )
    for root in found.roots:
        if root in upstream:
            context.examine_tap(prober, findings, whole, bad_samples(root)[0], replaced, root)
    control.settle_blocks(prober, findings)
    return found
