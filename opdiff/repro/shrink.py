"""Find synthetic operands on which a culprit still fails, and make them as small as they can be."""

from collections.abc import Iterator
from dataclasses import replace

from opdiff.diagnose.findings import kind_of
from opdiff.probe.cases import OpCase, store_operands, synthetic_case
from opdiff.program.cut import Cut, Facts, cut
from opdiff.program.model import Type
from opdiff.program.weights import Array
from opdiff.report.schema import CulpritKind
from opdiff.repro import stand_ins
from opdiff.repro.isolate import Isolated

_SHRINK_ATTEMPTS = 40
# A synthetic operand may keep a loop from ending.
TIME_LIMIT_S = 10


def _fault(culprit: Isolated, case: OpCase) -> CulpritKind | None:
    ((outcome,),) = culprit.prober.try_cases([(culprit.probe, [case])])
    return kind_of(outcome) if outcome.bad else None


def _drawn(culprit: Isolated, case: OpCase, style: int, sizes: dict[int, int]) -> dict[str, Array]:
    """Operands like those of the case, with each of these sizes replaced."""
    return culprit.sizes | {
        name: stand_ins.draw(style, ref.dtype, tuple(sizes.get(n, n) for n in ref.shape), number)
        for number, (name, ref) in enumerate(sorted(case.operands.items()))
        if name not in culprit.sizes
    }


def _resized(culprit: Isolated, case: OpCase, style: int, sizes: dict[int, int]) -> OpCase | None:
    """The case at other sizes. Paddle is run first, to learn the new types of all results."""
    engine, graph, probe = culprit.prober.engine, culprit.prober.graph, culprit.probe
    ops, arrays = [graph.ops[k] for k in probe.ops], _drawn(culprit, case, style, sizes)
    types: dict[int, Type] = {}

    def declare(leaf: int, shape: tuple[int, ...]) -> None:
        declared = graph.types[leaf]
        if len(declared.shape) == len(shape):
            shape = tuple(
                -1 if n < 0 else new for n, new in zip(declared.shape, shape, strict=True)
            )
        types[leaf] = replace(declared, shape=shape)

    def fetching(leaves: list[int]) -> Cut:
        return cut(graph, ops, leaves, bake=probe.bake, facts=Facts(types))

    for name, leaf, _ in (*case.cut.inputs, *case.cut.weights):
        declare(leaf, arrays[name].shape)
    all_results = fetching([leaf for op in ops for leaf in graph.used(op)])
    if not isinstance(ran := synthetic_case(engine, all_results, arrays, TIME_LIMIT_S), OpCase):
        return None
    for name, leaf, _ in all_results.outputs:
        declare(leaf, ran.results[name].shape)
    found = synthetic_case(engine, fetching(graph.used(graph.ops[probe.op])), arrays, TIME_LIMIT_S)
    return found if isinstance(found, OpCase) else None


def _shrunk(culprit: Isolated, case: OpCase, style: int, fault: CulpritKind) -> OpCase:
    """Sizes stay as they are where they are also given by values, or inside a block."""
    graph, ports = culprit.prober.graph, (*case.cut.inputs, *case.cut.outputs)
    nested = any(graph.ops[op].blocks for op in culprit.probe.ops)
    if culprit.sizes or nested or any(port.item is not None for port in ports):
        return case
    tried: list[dict[int, int]] = []
    while len(tried) < _SHRINK_ATTEMPTS:
        shapes = [ref.shape for ref in case.operands.values()]
        if not (sizes := next((s for s in stand_ins.shrinkings(shapes) if s not in tried), None)):
            break
        tried.append(sizes)
        smaller = _resized(culprit, case, style, sizes)
        if smaller and _fault(culprit, smaller) == fault:
            case = smaller
    return case


def synthetic_cases(culprit: Isolated) -> Iterator[OpCase]:
    """The cases that fail as the real one does: of each style, a small one, then the full size.

    Where the real case passes its probe, the fault needs more than that to show, so all are given.
    """
    engine, real = culprit.prober.engine, culprit.case
    fault = _fault(culprit, real)
    for style in range(stand_ins.STYLES):
        arrays = _drawn(culprit, real, style, {})
        case = synthetic_case(engine, real.cut, arrays, TIME_LIMIT_S)
        if not isinstance(case, OpCase):
            # An export can fail without being run.
            case = OpCase(real.cut, store_operands(engine, arrays), {}, None)
        if fault is None:
            yield case
        elif _fault(culprit, case) == fault:
            yield from dict.fromkeys([_shrunk(culprit, case, style, fault), case])
