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


@dataclass(frozen=True)
class Attempt:
    """One candidate on one op, named ``by``."""

    by: str
    finding: Finding
    grade: Grade
    problem: str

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


def _grade(prober: Prober, finding: Finding, outcomes: list[Outcome]) -> tuple[Grade, str]:
    if finding.status == "unchecked":
        return "unknown", finding.note
    if finding.status == "culprit" or finding.trial is None:
        return "wrong", finding.message
    if misshapen := next((outcome for outcome in outcomes if outcome.misshapen), None):
        return "wrong", misshapen.problem
    if any(outcome.status == "cosmetic" for outcome in outcomes):
        return "ties", "It breaks ties otherwise than Paddle."
    if (opset := finding.trial.export.opset) != prober.recipe.opset:
        return "later_opset", f"It needs opset {opset}."
    if warnings := finding.converter_warnings(prober.graph.ops[finding.op].name):
        return "warned", f"paddle2onnx warns: {warnings[0]}"
    return ("approximate", finding.message) if finding.status == "warning" else ("right", "")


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
            choice.attempts.append(Attempt(by, finding, grade, problem))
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
