"""Judge ops inside the whole export: confirm what probes found, and find what they cannot."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

from opdiff.flows.steps import blame, control, declarations
from opdiff.flows.steps.assess import assess, differences, explain, tolerance
from opdiff.flows.steps.case import BAD, Case, Finding, Outcome
from opdiff.flows.steps.whole import Whole
from opdiff.judge import rules, search
from opdiff.limits import MAX_SEARCH_ROUNDS
from opdiff.program.graph import reach
from opdiff.program.model import INPUTS
from opdiff.report.schema import Proof
from opdiff.runtimes.failure import Failure
from opdiff.tasks import infer_onnx


def _alone(case: Case, whole: Whole, ops: Sequence[int], label: str) -> list[Finding]:
    """Run each op's own nodes of the whole export on Paddle's operands, for every sample."""
    samples = range(len(case.traces))
    outcomes = iter(assess(case, [whole.alone(s, op) for op in ops for s in samples], label))
    return [blame.summarise(case, op, [next(outcomes) for _ in samples]) for op in ops]


def confirm(case: Case, whole: Whole) -> None:
    """A probe is a model of its own. Where the real export of the op is right, that counts."""
    suspects = [
        op
        for op in case.with_status("culprit")
        if whole.taps(op) and whole.can_replace(op) and case.findings[op].kind != "shape"
        if whole.region([op]).isdisjoint(set(case.with_status("culprit")) - {op})
    ]
    for finding in _alone(case, whole, suspects, "confirming in the whole export"):
        if finding.status in ("passed", "warning"):
            finding.note = "Its probe fails, but its nodes in the whole export were checked."
            case.findings[finding.op] = finding
    for op in case.with_status("culprit") if not whole.absent else ():
        outcome = case.findings[op].outcome
        if outcome and outcome.subject is None:
            note = f"The model exports, but this op does not alone: {case.findings[op].message}"
            case.findings[op] = Finding(
                op, "unchecked" if case.steps(op) else "not_executed", note=note
            )
    for op in case.with_status("holds_culprit"):
        if not any(blame.is_culprit(case, k) for k in control.inside(case, op)):
            case.findings[op].status = "unchecked"


def inspect_jumps(case: Case, whole: Whole) -> None:
    """Look at each tap whose error its operands do not account for."""
    jumps = []
    for op, difference in case.accumulated.items():
        limit = rules.tolerance_for(case.options, case.graph.ops[op].name)
        finding = case.findings.get(op)
        if rules.passes(difference, limit) or finding is None or finding.status != "passed":
            continue
        before = [case.accumulated[k] for k in whole.producers(op, ()) if k in case.accumulated]
        inherited = max((d.error for d in before), default=0.0)
        sudden = difference.issue or difference.error > rules.JUMP_FACTOR * inherited
        if sudden and not any(d.issue for d in before) and _no_culprit_within(case, whole, op):
            jumps.append(op)
    for finding in _alone(case, whole, jumps, "inspecting taps"):
        difference = case.accumulated[finding.op]
        if finding.status == "culprit":
            _blame_in_context(case, finding, sorted(whole.region([finding.op])))
        elif difference.issue and not _downstream_of_culprit(case, finding.op):
            _note_amplification(case, finding.op, rules.describe(difference))


def _no_culprit_within(case: Case, whole: Whole, op: int) -> bool:
    return not any(
        k in case.findings and case.findings[k].status != "passed" for k in whole.region([op])
    )


def _downstream_of_culprit(case: Case, op: int) -> bool:
    return op in case.graph.descendants(case.with_status("culprit"))


def _note_amplification(case: Case, op: int, what: str) -> None:
    if not any(w.id == op and w.kind == "amplified" for w in case.warnings):
        text = f"It is right on Paddle's operands, but amplifies rounding upstream: {what}."
        case.warn(op, "amplified", text)


def _blame_in_context(case: Case, finding: Finding, members: Sequence[int]) -> None:
    graph, op = case.graph, finding.op
    finding.subgraph = [k for k in members if graph.is_computation(graph.ops[k])]
    if declarations.charge_false_declaration(case, finding):
        return
    if finding.kind == "mismatch":
        finding.kind = "context"
    finding.message = f"Right alone, but wrong in the whole export. {finding.message}"
    unseen = [
        source
        for leaf, source in graph.sources[op].items()
        if source != graph.definer.get(leaf) and graph.is_computation(graph.ops[source])
    ]
    if unseen and not graph.ops[op].blocks:
        finding.op, finding.subgraph = unseen[0], sorted({unseen[0], *finding.subgraph})
        effect = explain(finding.outcome) if finding.outcome else ""
        finding.message = f"Op {op} does not see its in-place write. {effect}"
    case.findings[finding.op] = finding


def _escaping(case: Case) -> list[int]:
    """The ops with warnings, less those inside a block that was itself compared."""
    program = case.graph.program
    tops = {op: program.top(program.ops[op]).id for op in case.with_status("warning")}
    return [op for op, top in tops.items() if top == op or top not in case.findings]


def set_aside(case: Case) -> set[int]:
    """The ops whose results are known to differ, for good or bad reasons."""
    known = [*case.with_status("culprit"), *_escaping(case)]
    ends = [max(case.findings[op].subgraph) for op in known if case.findings[op].subgraph]
    liars = [op for op in known if case.findings[op].kind == "shape"]
    return {*known, *ends, *declarations.misled(case, liars), *case.random_ops()}


def run_ends(case: Case, whole: Whole, without: Collection[int], label: str) -> list[Outcome]:
    replaced = whole.replacing(without)
    return assess(case, [whole.ends(s, replaced) for s in range(len(case.traces))], label)


def tap_is_bad(case: Case, whole: Whole, sample: int, replaced: Collection[int], op: int) -> bool:
    """Run the model as far as one op, with that op as its only tap."""
    (outcome,) = assess(case, [whole.tap(sample, [op], replaced)], "searching, one tap at a time")
    case.tapped.append(op)
    if worst := rules.worst(outcome.differences.values()):
        case.accumulated.setdefault(op, worst)
    return outcome.status in BAD


def examine(case: Case, whole: Whole, sample: int, replaced: set[int], root: int) -> None:
    """Find out why a tap is bad while those of its producers are good."""
    graph = case.graph
    nested = [inner.id for k in whole.region([root]) for inner in graph.ops[k].walk()]
    fresh = [k for k in nested if k not in case.findings and graph.is_computation(graph.ops[k])]
    if fresh:
        declarations.probe_and_settle(case, fresh)
        control.settle(case)
        if not set_aside(case).isdisjoint(fresh):
            return
    (finding,) = _alone(case, whole, [root], "running one op of the whole export")
    if finding.status == "culprit":
        _blame_in_context(case, finding, sorted(whole.region([root])))
        return
    (tap,) = assess(case, [whole.tap(sample, [root], replaced)], "searching")
    if tap.failure is None and _amplifies(case, whole, sample, replaced, root):
        _note_amplification(case, root, explain(tap).rstrip(".").lower())
        return

    def attempt(ops: Sequence[int]) -> Outcome:
        return assess(case, [replace(whole.alone(sample, root, ops), op=None)], "shrinking")[0]

    producers = functools.partial(whole.producers, replaced=replaced)
    kept = search.shrink(root, producers, lambda ops: attempt(ops).status in BAD)
    finding = blame.summarise(case, root, [attempt(kept)])
    if finding.status == "culprit":
        _blame_in_context(case, finding, sorted(whole.region(kept)))


def _amplifies(case: Case, whole: Whole, sample: int, replaced: set[int], root: int) -> bool:
    """Whether an op that is right on Paddle's operands only passes on their rounding."""
    plain = replace(
        whole.tap(sample, [root], replaced), runtime=replace(case.runtime, optimise=False)
    )
    if assess(case, [plain], "searching unoptimised")[0].status == "mismatch":
        return True
    # The optimiser's own rounding: with its operands tapped the op is off, as Paddle would be.
    producers = whole.producers(root, replaced)
    both, own = whole.tap(sample, [root, *producers], replaced), whole.alone(sample, root)
    (outcome,) = assess(case, [both], "searching")
    if not set(outcome.beyond) & set(own.expect):
        return False
    operands = {port.name: case.graph.home(port.leaf) for k in producers for port in whole.taps(k)}
    job = infer_onnx.altered(
        case.trial(both), case.piece_of(own), [root], against_onnx=True, onnx_operands=operands
    )
    found = differences(case.engine.run([job], "replaying an op on ONNX's operands")[0])
    return bool(found) and all(rules.passes(d, tolerance(case, both)) for d in found.values())


def _start(whole: Whole, outcome: Outcome, replaced: set[int], is_bad: search.Test) -> int | None:
    """An output's op whose tap is bad."""
    assert outcome.subject is not None
    graph = whole.graph
    wrong = [f for f, name in whole.outputs.items() if name in outcome.beyond or outcome.failure]
    near = sorted({k for fetch in wrong for k in graph.producers[fetch]} - replaced)
    return next((op for op in near if whole.taps(op) and is_bad(op)), None)


def hunt(case: Case, whole: Whole, *, allowed: bool) -> tuple[list[Outcome], set[int]]:
    """Put Paddle's values in at all that is known to differ, and bisect for whatever remains.

    Returns the last outcomes at the outputs, and the ops that were set aside to get them.
    """
    examined: set[int] = set()
    while True:
        aside = set_aside(case) | examined
        outcomes = run_ends(case, whole, aside, "putting Paddle's values in at the culprits")
        wrong = next((outcome for outcome in outcomes if outcome.status in BAD), None)
        if (
            wrong is None
            or wrong.subject is None
            or not allowed
            or len(examined) >= MAX_SEARCH_ROUNDS
        ):
            return outcomes, aside
        sample, replaced = wrong.subject.sample, whole.replacing(aside)
        is_bad = functools.cache(functools.partial(tap_is_bad, case, whole, sample, replaced))
        if (start := _start(whole, wrong, replaced, is_bad)) is None:
            return outcomes, aside
        root = search.bisect(start, functools.partial(whole.producers, replaced=replaced), is_bad)
        before = set_aside(case), len(case.warnings)
        examine(case, whole, sample, replaced, root)
        explained = any(w.id == root and w.kind == "amplified" for w in case.warnings)
        if before[0] == set_aside(case) and not explained:
            return outcomes, aside
        if explained or root not in whole.replacing(set_aside(case)):
            examined.add(root)


def _broken(case: Case, whole: Whole, without: Collection[int]) -> Outcome | None:
    outcomes = run_ends(case, whole, without, "weighing warnings")
    return next((o for o in outcomes if o.status == "failed" or o.misshapen), None)


def weigh_warnings(case: Case, whole: Whole, aside: set[int]) -> None:
    """A difference is excused only if it leaves the outputs alone. Else it is a culprit."""
    graph, findings = case.graph, case.findings
    pending = [
        op for op in _escaping(case) if findings[op].kind != "amplified" or findings[op].causes
    ]

    guilty = set(case.with_status("culprit"))

    def harm(ops: Collection[int]) -> Outcome | None:
        tops = {graph.program.top(graph.ops[op]).id for op in ops}
        keep = {k for k in aside if k in guilty or graph.program.top(graph.ops[k]).id not in tops}
        causes = [k for op in ops for k in findings[op].causes or [op]]
        slight = all(findings[k].kind == "approximation" for k in causes)
        for outcome in run_ends(case, whole, keep, "weighing warnings"):
            limit = rules.tolerance_for(case.options, None)
            beyond = [outcome.differences[name] for name in outcome.beyond]
            harmless = slight and beyond and all(rules.is_tiny(d, limit, 1.0) for d in beyond)
            if outcome.status in BAD and not harmless:
                return outcome
        # Paddle's value at a culprit downstream would hide a wrong rank too, so those stay in.
        left_in = {k for k in guilty if findings[k].only_values_differ}
        if not left_in or not any(findings[op].misshapen for op in ops):
            return None
        if _broken(case, whole, aside - left_in):
            return None
        return _broken(case, whole, keep - left_in)

    if not pending or harm(pending) is None:
        return
    harmful = {op: outcome for op in pending if (outcome := harm([op]))}
    misshapen = {op for op, difference in case.accumulated.items() if difference.issue == "shape"}
    for op, outcome in harmful.items():
        # Paddle's value at one op hides a wrong rank upstream that would pass through it.
        feeding = reach([op], lambda k: misshapen.intersection(graph.producers[k]))
        for k in sorted(feeding.intersection(pending)):
            if k == op or findings[k].kind == "cosmetic":
                blame.convict(case, k, f"it changes the outputs. {explain(outcome)}")


def check_fetches(case: Case, whole: Whole) -> None:
    """The converter gives a value one name, so it loses an output that would need a second."""
    graph = case.graph
    present = {*whole.export.values, *whole.export.inputs}
    for fetch, name in whole.outputs.items():
        sources = [graph.ops[k] for k in graph.producers[fetch]]
        twins = [k for k in whole.outputs if k != fetch and graph.reads[k] == graph.reads[fetch]]
        named = any(op.name in INPUTS or op.is_weight for op in sources)
        if name not in present and (named or any(whole.outputs[k] in present for k in twins)):
            text = f"The export never produces the output {name}: its value has another name too."
            outcome = Outcome("failed", whole.ends(0, ()), Failure("invalid_graph", text))
            case.findings[fetch] = Finding(fetch, "culprit", outcome, None, "invalid_graph", text)


def proof(case: Case, outcomes: Sequence[Outcome]) -> Proof:
    culprits = case.with_status("culprit")
    wrong = next((outcome for outcome in outcomes if not outcome.good), None)
    if wrong is None:
        return Proof(
            outputs_agree=True,
            message="With Paddle's values put in at the culprits, the outputs agree.",
        )
    if wrong.status == "unknown":
        return Proof(outputs_agree=None, message=f"The proof could not be run. {explain(wrong)}")
    lead = "The culprits found do not explain it all" if culprits else "No cause was found"
    return Proof(outputs_agree=False, message=f"{lead}: the outputs still differ. {explain(wrong)}")
