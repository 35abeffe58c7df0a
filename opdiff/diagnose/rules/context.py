"""Judge ops inside the whole export: confirm what probes found, and find what they cannot."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from opdiff.diagnose.findings import Finding, Findings, rule, summarise
from opdiff.diagnose.rules import control, declarations
from opdiff.jobs.failure import Failure
from opdiff.judge import rules
from opdiff.probe import locate
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.program.model import INPUTS


def own_nodes(prober: Prober, whole: Whole, ops: Sequence[int], label: str) -> list[Finding]:
    """Run each op's own nodes of the whole export on Paddle's operands, for every sample."""
    samples = prober.samples
    outcomes = iter(prober.assess([whole.alone(s, op) for op in ops for s in samples], label))
    return [summarise(prober.recording, op, [next(outcomes) for _ in samples]) for op in ops]


def escaping(findings: Findings) -> list[int]:
    """The ops with warnings, less those inside a block that was itself compared."""
    program = findings.graph.program
    tops = {op: program.top(program.ops[op]).id for op in findings.having("warning")}
    return [op for op, top in tops.items() if top == op or top not in findings]


def set_aside(prober: Prober, findings: Findings) -> set[int]:
    """The ops whose results are known to differ, for good or bad reasons."""
    known = [*findings.having("culprit"), *escaping(findings)]
    ends = [max(findings[op].subgraph) for op in known if findings[op].subgraph]
    misled = declarations.misled(
        prober.recording, [k for k in known if findings[k].kind == "shape"]
    )
    return {*known, *ends, *misled, *prober.recording.random_ops}


@rule
def confirm_in_whole(prober: Prober, findings: Findings, whole: Whole) -> None:
    """A probe is a model of its own. Where the real export of the op is right, that counts."""
    culprits = set(findings.having("culprit"))
    suspects = [
        op
        for op in sorted(culprits)
        if whole.taps(op) and whole.can_replace(op) and findings[op].kind != "shape"
        if not (findings[op].flaw or findings[op].paired)
        if whole.region([op]).isdisjoint(culprits - {op})
    ]
    for finding in own_nodes(prober, whole, suspects, "confirming in the whole export"):
        if finding.status in ("passed", "warning"):
            note = "Its probe fails, but its nodes in the whole export were checked."
            findings.record(replace(finding, note=note))
    for op in filter(findings.is_refused, () if whole.absent else findings.having("culprit")):
        note = f"The model exports, but this op does not alone: {findings[op].message}"
        executed = prober.recording.steps(op)
        findings.record(Finding(op, "unchecked" if executed else "not_executed", note=note))
    for op in findings.having("holds_culprit"):
        if not findings.holds_culprit(op):
            findings.record(replace(findings[op], status="unchecked"))


@rule
def check_fetches(prober: Prober, findings: Findings, whole: Whole) -> None:
    """The converter gives a value one name, so it loses an output that would need a second."""
    graph = prober.graph
    present = {*whole.export.values, *whole.export.inputs}
    for fetch, name in whole.outputs.items():
        sources = [graph.ops[k] for k in graph.producers[fetch]]
        twins = [k for k in whole.outputs if k != fetch and graph.reads[k] == graph.reads[fetch]]
        named = any(op.name in INPUTS or op.is_weight for op in sources)
        if name not in present and (named or any(whole.outputs[k] in present for k in twins)):
            text = f"The export never produces the output {name}: its value has another name too."
            outcome = Outcome("failed", whole.ends(0, ()), Failure("invalid_graph", text))
            findings.record(Finding(fetch, "culprit", outcome, None, "invalid_graph", message=text))


@rule
def inspect_jumps(prober: Prober, findings: Findings, whole: Whole) -> None:
    """Look at each tap whose error its operands do not account for."""
    graph, accumulated, jumps = prober.graph, findings.accumulated, []
    for op, difference in accumulated.items():
        limit = rules.tolerance_for(prober.options, graph.ops[op].name)
        if rules.passes(difference, limit) or not findings.has(op, "passed"):
            continue
        before = [accumulated[k] for k in whole.producers(op, ()) if k in accumulated]
        inherited = max((d.error for d in before), default=0.0)
        sudden = difference.issue or difference.error > rules.JUMP_FACTOR * inherited
        clean = all(findings.has(k, "passed") for k in whole.region([op]) if k in findings)
        if sudden and clean and not any(d.issue for d in before):
            jumps.append(op)
    for finding in own_nodes(prober, whole, jumps, "inspecting taps"):
        op, difference = finding.op, accumulated[finding.op]
        if finding.status == "culprit":
            _blame_in_context(prober, findings, finding, whole.region([op]))
        elif difference.issue and op not in graph.descendants(findings.having("culprit")):
            confirming = (locate.amplifies(prober, whole, k, set(), op) for k in prober.samples)
            if not prober.target.always_rewrites or any(confirming):
                _note_amplification(findings, op, rules.describe(difference))


def _note_amplification(findings: Findings, op: int, what: str) -> None:
    if op not in findings.warned("amplified"):
        text = f"It is right on Paddle's operands, but amplifies rounding upstream: {what}."
        findings.warn(op, "amplified", text)


def _blame_in_context(
    prober: Prober, findings: Findings, finding: Finding, members: Collection[int]
) -> None:
    graph, op = prober.graph, finding.op
    subgraph = tuple(k for k in sorted(members) if graph.is_computation(graph.ops[k]))
    if declarations.charge_false_declaration(prober, findings, finding):
        return
    kind = "context" if finding.kind == "mismatch" else finding.kind
    message = f"Right alone, but wrong in the whole export. {finding.message}"
    unseen = [
        source
        for leaf, source in graph.sources[op].items()
        if source != graph.definer.get(leaf) and graph.is_computation(graph.ops[source])
    ]
    if unseen and not graph.ops[op].blocks:
        message = f"Op {op} does not see its in-place write. {finding.message}"
        op, subgraph = unseen[0], tuple(sorted({unseen[0], *subgraph}))
    findings.record(replace(finding, op=op, kind=kind, message=message, subgraph=subgraph))


def tap_is_bad(
    prober: Prober, findings: Findings, whole: Whole, sample: int, replaced: set[int], op: int
) -> bool:
    outcome = locate.run_tap(prober, whole, sample, replaced, op)
    findings.tapped.append(op)
    if worst := rules.worst(outcome.differences.values()):
        findings.accumulated.setdefault(op, worst)
    return outcome.bad


@rule
def examine_tap(
    prober: Prober, findings: Findings, whole: Whole, sample: int, replaced: set[int], root: int
) -> None:
    """Find out why a tap is bad while those of its producers are good."""
    graph = prober.graph
    nested = [inner.id for k in whole.region([root]) for inner in graph.ops[k].walk()]
    fresh = [k for k in nested if k not in findings and graph.is_computation(graph.ops[k])]
    if fresh:
        declarations.probe_ops(prober, findings, fresh)
        control.settle_blocks(prober, findings)
        if not set_aside(prober, findings).isdisjoint(fresh):
            return
    match locate.examine(prober, whole, sample, replaced, root):
        case locate.Amplifies(tap):
            _note_amplification(findings, root, tap.problem.rstrip(".").lower())
        case locate.WrongNodes(ops, outcomes):
            _blame_in_context(prober, findings, summarise(prober.recording, root, outcomes), ops)
