"""Choose a fragment for each op: the first candidate that passes its probe at every step."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from opdiff.diagnose.findings import Finding, summarise
from opdiff.probe.luck import try_without_luck
from opdiff.probe.prober import Prober
from opdiff.probe.probes import cut_for
from opdiff.probe.trial import Outcome, Trial
from opdiff.program.arrays import touches_array
from opdiff.program.graph import Graph
from opdiff.program.model import Op
from opdiff.repair.candidates import CANDIDATES, plain

Grade = Literal["right", "approximate", "warned", "ties", "later_opset", "unknown", "wrong"]
# What will do where no candidate is right, best first.
_FALLBACKS: tuple[Grade, ...] = ("approximate", "warned", "later_opset", "ties")
_FAINT = 1e-6


@dataclass(frozen=True)
class Attempt:
    """One candidate on one op, named ``by``."""

    by: str
    finding: Finding
    grade: Grade
    problem: str
    outcomes: list[Outcome]

    @property
    def trial(self) -> Trial:
        assert self.finding.trial is not None
        return self.finding.trial


@dataclass
class Choice:
    """All that was tried for an op, and the attempt to use, if one will do."""

    attempts: list[Attempt] = field(default_factory=list)
    chosen: Attempt | None = None


def is_wired(graph: Graph, op: Op) -> bool:
    """Whether stitching writes an op itself, so that it needs no fragment."""
    return bool(op.blocks) or touches_array(graph, op) or op.name == "pd_op.assign_out_"


def needing_fragments(graph: Graph) -> list[int]:
    computing = (op for op in graph.ops if graph.is_computation(op) and graph.writes[op.id])
    return [op.id for op in computing if not is_wired(graph, op)]


def is_faint(prober: Prober, outcome: Outcome) -> bool:
    """Whether only values that were made tiny differ, by what is rounding beside ordinary ones."""
    if outcome.trial is None or not outcome.beyond or outcome.flaw:
        return False
    found = [outcome.differences[name] for name in outcome.beyond]
    is_extreme = prober.recording.samples[outcome.trial.sample].extreme
    return is_extreme and all(d.issue is None and d.absolute <= _FAINT for d in found)


def _grade(prober: Prober, finding: Finding, outcomes: list[Outcome]) -> tuple[Grade, str]:
    if finding.status == "unchecked":
        return "unknown", finding.note
    bad = [outcome for outcome in outcomes if outcome.bad]
    if finding.trial is None or not all(is_faint(prober, outcome) for outcome in bad):
        return "wrong", next((o.problem for o in bad if not is_faint(prober, o)), finding.message)
    if misshapen := next((outcome for outcome in outcomes if outcome.misshapen), None):
        return "wrong", misshapen.problem
    if any(outcome.status == "cosmetic" for outcome in outcomes):
        return "ties", "It breaks ties otherwise than Paddle."
    if (opset := finding.trial.export.opset) != prober.recipe.opset:
        return "later_opset", f"It needs opset {opset}."
    if warnings := finding.converter_warnings(prober.graph.ops[finding.op].name):
        return "warned", f"paddle2onnx warns: {warnings[0]}"
    if finding.status == "warning" or bad:
        return "approximate", finding.message
    if any(outcome.status == "rounding" for outcome in outcomes):
        return "approximate", f"It rounds otherwise than Paddle, by {finding.error:.1e}."
    return "right", ""


def _try_in_turn(
    prober: Prober,
    ops: Iterable[int],
    barred: Mapping[int, Collection[str]],
    exact: Collection[int],
) -> dict[int, Choice]:
    choices = {op: Choice() for op in ops}
    for by, candidate in CANDIDATES.items():
        offered = (
            candidate(prober, op, [a.finding.outcome or Outcome("failed") for a in choice.attempts])
            for op, choice in choices.items()
            if choice.chosen is None
        )
        probes = list(filter(None, offered))
        for probe, outcomes in zip(probes, try_without_luck(prober, probes), strict=True):
            finding, choice = summarise(prober.recording, probe.op, outcomes), choices[probe.op]
            grade, problem = _grade(prober, finding, outcomes)
            if by in barred.get(probe.op, ()):
                grade, problem = "wrong", "It is right alone, but wrong in the stitched model."
            choice.attempts.append(Attempt(by, finding, grade, problem, outcomes))
            if grade == "right" or (grade == "approximate" and probe.op not in exact):
                choice.chosen = choice.attempts[-1]
    for choice in choices.values():
        usable = (a for grade in _FALLBACKS for a in choice.attempts if a.grade == grade)
        choice.chosen = choice.chosen or next(usable, None)
    return choices


def search(
    prober: Prober,
    ops: Iterable[int],
    barred: Mapping[int, Collection[str]] | None = None,
    exact: Collection[int] = (),
) -> dict[int, Choice]:
    """``barred`` names candidates not to use. Ops in ``exact`` prefer one that is not approximate.

    An op that never ran takes the choice of an equal op that did, if there is one.
    """
    choices = _try_in_turn(prober, ops, barred or {}, exact)
    idle = [op for op in choices if not prober.recording.steps(op)]

    def text(op: int) -> str:
        return cut_for(prober.recording, plain(prober, op), None, prober.index).text

    twins = {text(op): choice for op, choice in choices.items() if idle and op not in idle}
    for op in idle:
        if (
            (twin := twins.get(text(op)))
            and twin.chosen
            and not twin.chosen.trial.export.holds_weights
        ):
            choices[op] = twin
    return choices


def senseless(prober: Prober, choices: Mapping[int, Choice]) -> dict[str, str]:
    """The doubtful samples at which an op's best candidate stops with an error, and that error.

    Paddle goes on where an image is smaller than a kernel, or a matrix is no longer square.
    """
    samples, found = prober.recording.samples, dict[str, str]()
    for choice in (choice for choice in choices.values() if choice.chosen is None):
        for attempt in choice.attempts:
            bad = [outcome for outcome in attempt.outcomes if outcome.bad]
            refused = [(samples[o.trial.sample], o) for o in bad if o.trial and o.failure]
            if bad and len(refused) == len(bad) and all(sample.doubtful for sample, _ in refused):
                found |= {sample.source: outcome.problem for sample, outcome in refused}
                break
    return found
