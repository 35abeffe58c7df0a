"""Judge ops whose results break their declared type. The converter trusts declarations, so healthy
ops downstream fail in their place."""

from collections.abc import Iterable

from opdiff.flows.steps import blame
from opdiff.flows.steps.case import Case, Finding
from opdiff.flows.steps.probes import Plan
from opdiff.judge.shapes import Broken, broken_declarations, contradicted
from opdiff.program.graph import reach


def _settle(case: Case, probed: set[int]) -> None:
    """An op whose result breaks its declaration is the culprit where that harms the export."""
    for op, broken in broken_declarations(case.graph, case.traces).items():
        if op not in probed or (case.graph.ops[op].blocks and case.findings[op].status != "passed"):
            continue
        finding = case.findings[op]
        if finding.status in ("culprit", "warning"):
            (truthful,) = blame.retry(case, [Plan(op, declared="nothing")])
            if finding.status == "culprit" and truthful.status == "culprit":
                continue
        harm = finding if finding.status == "culprit" else _harm(case, op)
        if harm is None:
            if finding.status == "warning":
                finding.message = f"{broken}. {finding.message}"
            else:
                case.warn(op, "shape", f"{broken}. The export comes to no harm.")
            continue
        _charge(case, broken, harm)


def _charge(case: Case, broken: Broken, harm: Finding) -> None:
    op, victim = broken.op, case.graph.ops[harm.op]
    effect = "" if harm.op == op else f" Op {victim.id} ({victim.name}) then fails."
    message = f"{broken}.{effect} {harm.message}"
    subgraph = list(harm.outcome.subject.ops) if harm.outcome and harm.outcome.subject else []
    error = case.findings[op].error if op in case.findings else None
    case.findings[op] = Finding(
        op, "culprit", harm.outcome, error, "shape", message, subgraph=subgraph
    )


def _harm(case: Case, liar: int) -> Finding | None:
    """Try each op that inherits the false declaration, together with the ops that lead to it."""
    graph, plans = case.graph, []
    chains: dict[int, tuple[int, ...]] = {liar: (liar,)}
    for op in sorted(graph.descendants([liar]) - {liar}):
        before = tuple(k for source in _misleaders(case, op) for k in chains.get(source, ()))
        if before and graph.ops[op].parent == graph.ops[liar].parent and op in case.findings:
            chains[op] = (*before, op)
            if case.findings[op].status == "passed":
                plans.append(Plan(op, before, declared="everything"))
    return next(
        (finding for finding in blame.retry(case, plans) if finding.status == "culprit"), None
    )


def _misleaders(case: Case, op: int) -> set[int]:
    """The producers of those operands that break their declaration."""
    graph = case.graph
    wrong = {leaf for step in case.steps(op) for leaf in contradicted(graph, step.reads)}
    return {graph.sources[op][leaf] for leaf in wrong if leaf in graph.sources[op]}


def misled(case: Case, liars: Iterable[int]) -> set[int]:
    """These ops, and all that inherit their false declarations."""
    return reach(
        liars, lambda op: [k for k in case.graph.consumers[op] if op in _misleaders(case, k)]
    )


def charge_false_declaration(case: Case, failing: Finding) -> bool:
    """If an op fails in the whole export on a falsely declared operand, blame that declaration."""
    upstream = reach([failing.op], lambda op: _misleaders(case, op))
    broken = broken_declarations(case.graph, case.traces)
    liars = sorted(upstream & broken.keys() - {failing.op})
    if liars and not any(blame.is_culprit(case, liar) for liar in liars):
        _charge(case, broken[liars[0]], failing)
        case.findings[liars[0]].subgraph = sorted(upstream)
    return bool(liars)


def probe_and_settle(case: Case, ops: Iterable[int], *, show: bool = False) -> None:
    """Add a finding for each op, with false declarations taken into account."""
    ops = set(ops)
    blame.probe_ops(case, ops, show=show)
    _settle(case, ops)
