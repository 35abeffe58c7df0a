"""Try candidates on each op, until one is good enough or none is left."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from opdiff.probe.flaws import try_with_flaws
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe, cut_for
from opdiff.probe.synthetic import try_synthetic
from opdiff.probe.trial import Outcome, worst_of
from opdiff.program.arrays import touches_array
from opdiff.program.graph import Graph
from opdiff.program.model import Op
from opdiff.repair.attempts import BULK_ELEMENTS, Attempt, Grade, choose, grade
from opdiff.repair.candidates import CANDIDATES, PLAIN, USERS, Candidate, plain
from opdiff.repair.deployed import try_on_deployed


@dataclass
class Choice:
    """All that was tried for an op, and the attempt to use, if one will do."""

    attempts: list[Attempt] = field(default_factory=list)
    chosen: Attempt | None = None


# All that an op's search depends on: the prober, the op, its barred candidates, and exactness.
Question = tuple[Prober, int, frozenset[Candidate], bool]


def is_wired(graph: Graph, op: Op) -> bool:
    """Whether stitching writes an op itself, so that it needs no fragment."""
    return bool(op.blocks) or touches_array(graph, op) or op.name == "pd_op.assign_out_"


def needing_fragments(graph: Graph) -> list[int]:
    computing = (op for op in graph.ops if graph.is_computation(op) and graph.writes[op.id])
    return [op.id for op in computing if not is_wired(graph, op)]


def _is_worth_trying(
    prober: Prober, candidate: Candidate, best: Attempt | None, exact: bool
) -> bool:
    """An export of paddle2onnx that will do stays, unless it stores large tensors of its own.

    A repair may get a cheaper one.
    """
    enough = Grade.RIGHT if exact else Grade.APPROXIMATE
    if candidate is USERS or best is None or best.grade > enough or not best.suits(prober.targets):
        return True
    if best.misses or best.stored_elements > BULK_ELEMENTS:
        return not candidate.last_resort
    return candidate.often_cheaper and best.candidate is not PLAIN and best.cost > 1


def _worst_outcomes(choice: Choice) -> list[Outcome]:
    return [worst_of(attempt.outcomes or [Outcome("failed")]) for attempt in choice.attempts]


def _attempts(
    prober: Prober,
    candidate: Candidate,
    probes: list[Probe],
    barred: Collection[tuple[int, Candidate]],
) -> list[Attempt]:
    """Try the probes on their recorded steps, and those that will do on synthetic cases too."""
    found: dict[Attempt, Probe] = {}
    for probe, outcomes in zip(probes, try_with_flaws(prober, probes, strict=True), strict=True):
        earned, problem = grade(prober, probe.op, outcomes)
        if (probe.op, candidate) in barred:
            earned, problem = Grade.WRONG, "It is right alone, but wrong in the stitched model."
        if not (candidate.rarely_exists and any(outcome.unsupported for outcome in outcomes)):
            found[Attempt(probe.op, candidate, outcomes, earned, problem)] = probe
    usable = [(probe, a.outcomes if a.usable else ()) for a, probe in found.items()]
    tried = zip(found.items(), try_synthetic(prober, usable), strict=True)
    return try_on_deployed(prober, {replace(a, cases=c): probe for (a, probe), c in tried})


def search(
    prober: Prober,
    ops: Iterable[int],
    barred: Collection[tuple[int, Candidate]] = (),
    exact: Collection[int] = (),
    answered: dict[Question, Choice] | None = None,
) -> dict[int, Choice]:
    """``barred`` pairs ops with candidates not to use. For ops in ``exact``, approximate won't do.

    An op that never ran takes the choice of an equal op that did, if there is one. An op is not
    searched again if ``answered`` has its choice, and the new choices are added there.
    """
    answered = {} if answered is None else answered
    questions = {
        op: (prober, op, frozenset(c for k, c in barred if k == op), op in exact) for op in ops
    }
    choices = {op: Choice() for op, question in questions.items() if question not in answered}
    for candidate in (c for c in CANDIDATES if not (c.needs_converter and prober.no_converter)):
        offered = (
            candidate.offer(prober, op, _worst_outcomes(choice))
            for op, choice in choices.items()
            if _is_worth_trying(prober, candidate, choice.chosen, op in exact)
        )
        for attempt in _attempts(prober, candidate, list(filter(None, offered)), barred):
            choice = choices[attempt.op]
            choice.attempts.append(attempt)
            is_exact = attempt.op in exact
            choice.chosen = choose(choice.attempts, prober.targets, is_exact, prober.deployed)
    answered |= {questions[op]: choice for op, choice in choices.items()}
    choices = {op: answered[question] for op, question in questions.items()}
    return choices | _borrowed(prober, choices)


def _borrowed(prober: Prober, choices: Mapping[int, Choice]) -> dict[int, Choice]:
    """For each op that never ran, the choice of an equal op that did."""
    idle = [op for op in choices if not prober.recording.steps(op)]

    def text(op: int) -> str:
        return cut_for(prober.recording, plain(prober, op), None, prober.index).text

    shareable = {
        text(op): choice
        for op, choice in choices.items()
        if idle and op not in idle and choice.chosen
        if not choice.chosen.trial.export.holds_weights
    }
    return {op: shareable[text(op)] for op in idle if text(op) in shareable}
