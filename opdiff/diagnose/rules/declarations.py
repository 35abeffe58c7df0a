"""Judge ops whose results break their declared type.

The converter trusts declarations, so healthy ops downstream fail in their place.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from opdiff.diagnose.findings import Finding, Findings, retry, rule
from opdiff.diagnose.rules.alone import judge_probes
from opdiff.diagnose.rules.flaws import blame_flaws
from opdiff.judge.shapes import Broken, broken_declarations, contradicted
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Outcome
from opdiff.program.graph import reach


def judge_ops(prober: Prober, findings: Findings, tried: Mapping[int, Sequence[Outcome]]) -> None:
    """Add a finding for each op that was tried, with false declarations taken into account."""
    judge_probes(prober, findings, tried)
    blame_flaws(prober, findings, tried)
    weigh_declarations(prober, findings, set(tried))


def probe_ops(prober: Prober, findings: Findings, ops: Iterable[int]) -> None:
    judge_ops(prober, findings, prober.try_ops(ops))


@rule
def weigh_declarations(prober: Prober, findings: Findings, probed: set[int]) -> None:
    """An op whose result breaks its declaration is the culprit where that harms the export."""
    for op, broken in broken_declarations(prober.graph, prober.recording.traces).items():
        if op not in probed or (prober.graph.ops[op].blocks and not findings.has(op, "passed")):
            continue
        finding = findings[op]
        if finding.status == "culprit":
            undeclared = Probe(op, declared="nothing")
            if not finding.flaw and retry(prober, [undeclared])[0].status != "culprit":
                _charge(findings, broken, finding)
        elif harm := _harm(prober, findings, op):
            _charge(findings, broken, harm)
        elif finding.status == "warning":
            message = f"{broken}. {finding.message}"
            findings.record(replace(finding, message=message, misdeclared=True))
        else:
            findings.warn(op, "shape", f"{broken}. The export comes to no harm.")


def _charge(
    findings: Findings, broken: Broken, harm: Finding, subgraph: Sequence[int] = ()
) -> None:
    op, victim = broken.op, findings.graph.ops[harm.op]
    effect = "" if harm.op == op else f" Op {victim.id} ({victim.name}) then fails."
    findings.record(
        Finding(
            op, "culprit", harm.outcome, findings[op].error if op in findings else None, "shape",
            message=f"{broken}.{effect} {harm.message}", misdeclared=True,
            subgraph=tuple(subgraph or (harm.trial.ops if harm.trial else ())),
        )
    )  # fmt: skip


def _harm(prober: Prober, findings: Findings, origin: int) -> Finding | None:
    """Try each op that inherits the false declaration, together with the ops that lead to it."""
    graph, probes = prober.graph, []
    chains: dict[int, tuple[int, ...]] = {origin: (origin,)}
    for op in sorted(graph.descendants([origin]) - {origin}):
        sources = _misdeclaring(prober.recording, op)
        before = tuple(k for source in sources for k in chains.get(source, ()))
        if before and graph.ops[op].parent == graph.ops[origin].parent and op in findings:
            chains[op] = (*before, op)
            if findings.has(op, "passed"):
                probes.append(Probe(op, before, declared="everything"))
    return next((found for found in retry(prober, probes) if found.status == "culprit"), None)


def _misdeclaring(recording: Recording, op: int) -> set[int]:
    """The producers of those operands that break their declaration."""
    graph = recording.graph
    wrong = {leaf for step in recording.steps(op) for leaf in contradicted(graph, step.reads)}
    return {graph.sources[op][leaf] for leaf in wrong if leaf in graph.sources[op]}


def misled(recording: Recording, origins: Iterable[int]) -> set[int]:
    """These ops, and all that inherit their false declarations."""
    consumers = recording.graph.consumers
    return reach(
        origins, lambda op: [k for k in consumers[op] if op in _misdeclaring(recording, k)]
    )


@rule
def charge_false_declaration(prober: Prober, findings: Findings, failing: Finding) -> bool:
    """If an op fails in the whole export on a falsely declared operand, blame that declaration."""
    upstream = reach([failing.op], lambda op: _misdeclaring(prober.recording, op))
    broken = broken_declarations(prober.graph, prober.recording.traces)
    origins = sorted(upstream & broken.keys() - {failing.op})
    if origins and not any(findings.has(origin, "culprit") for origin in origins):
        _charge(findings, broken[origins[0]], failing, sorted(upstream))
    return bool(origins)
