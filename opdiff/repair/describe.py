"""The report's account of repairs, and of ops that have none."""

from collections.abc import Mapping, Sequence

from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.program.model import Op
from opdiff.repair.candidates import PLAIN
from opdiff.repair.search import Attempt, Choice
from opdiff.report.schema import Repair, Tried, Unmended

STITCHING = "stitching"


def _repair(op: Op, by: str, problem: str, before: float | None, after: float | None) -> Repair:
    return Repair(
        id=op.id, op=op.name, occurrence=op.occurrence, layer=op.layer, by=by, problem=problem,
        error_before=before, error_after=after,
    )  # fmt: skip


def repairs(diagnosis: Diagnosis, choices: Mapping[int, Choice]) -> list[Repair]:
    """Each op that has another fragment than the converter's, and each culprit that needs none.

    The latter are mended by the wiring, by true types, or by being exported alone.
    """
    graph, found = diagnosis.recording.graph, dict[int, Repair]()
    for culprit in diagnosis.culprits:
        chosen = choices[culprit.id].chosen if culprit.id in choices else None
        if chosen or culprit.id not in choices:
            after = chosen.finding.error if chosen else None
            op = graph.ops[culprit.id]
            found[op.id] = _repair(op, STITCHING, culprit.message, culprit.error, after)
    for number, choice in choices.items():
        if choice.chosen and choice.chosen.by != PLAIN:
            first, after = choice.attempts[0], choice.chosen.finding.error
            op = graph.ops[number]
            found[number] = _repair(op, choice.chosen.by, first.problem, first.finding.error, after)
    return [found[op] for op in sorted(found)]


def _unmended(op: Op, tried: list[Tried]) -> Unmended:
    return Unmended(id=op.id, op=op.name, occurrence=op.occurrence, layer=op.layer, tried=tried)


def unmended(op: Op, attempts: Sequence[Attempt]) -> Unmended:
    return _unmended(op, [Tried(by=attempt.by, problem=attempt.problem) for attempt in attempts])


def obstacle(op: Op, why: str) -> Unmended:
    return _unmended(op, [Tried(by=STITCHING, problem=why)])
