"""Keep a file at the opset that was asked for, and find the opset that an op needs."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from opdiff.jobs.export import Recipe
from opdiff.options import FIX_OPSET, LOWEST_FIX_OPSET
from opdiff.probe.prober import Prober
from opdiff.program.arrays import touches_array
from opdiff.program.graph import Graph
from opdiff.repair.attempts import Attempt, Grade, choose
from opdiff.repair.proof import named
from opdiff.repair.search import Choice, search

# ONNX's Identity takes a sequence from this opset on.
SEQUENCE_OPSET = 14
ARRAYS_NEED = f"Tensor arrays need opset {SEQUENCE_OPSET}."


def arrays_beyond(graph: Graph, opset: int) -> list[int]:
    """The ops on tensor arrays, if this opset is too old for them."""
    return [op.id for op in graph.ops if opset < SEQUENCE_OPSET and touches_array(graph, op)]


def first_opset(graph: Graph, given: int) -> tuple[int, str]:
    """The lowest opset that may do, with the reason if it is not the given one."""
    if arrays_beyond(graph, given):
        return SEQUENCE_OPSET, ARRAYS_NEED
    if given < LOWEST_FIX_OPSET:
        return LOWEST_FIX_OPSET, f"opdiff writes no opset below {LOWEST_FIX_OPSET}."
    return given, ""


def _usable_up_to(opset: int, choice: Choice) -> list[Attempt]:
    return [a for a in choice.attempts if a.usable and a.trial.export.opset <= opset]


def without_later(
    prober: Prober, choices: Mapping[int, Choice], exact: Collection[int] = ()
) -> dict[int, Choice]:
    """The choices, with another attempt or none wherever the chosen one needs a later opset."""
    own = prober.recipe.opset

    def best(op: int) -> Attempt | None:
        usable = _usable_up_to(own, choices[op])
        return choose(usable, prober.targets, op in exact, prober.deployed)

    return dict(choices) | {
        op: replace(choice, chosen=best(op))
        for op, choice in choices.items()
        if choice.chosen and choice.chosen.trial.export.opset > own
    }


def later_opsets(prober: Prober, choices: Mapping[int, Choice]) -> dict[int, int]:
    """For ops that have no fragment, the first later opset at which probes find a better one."""
    own = prober.recipe.opset
    stuck = {op: choice for op, choice in choices.items() if choice.chosen is None}
    seen = (a.trial.export.opset for choice in stuck.values() for a in choice.attempts if a.usable)
    highest = max((FIX_OPSET, *seen))

    def improved(opset: int, ops: Collection[int]) -> list[int]:
        later = replace(prober, recipe=Recipe(opset))
        return [
            op
            for op, choice in search(later, ops).items()
            if _best_grade(opset, choice) < _best_grade(own, stuck[op])
        ]

    hopeful = {op for op, c in stuck.items() if _best_grade(highest, c) < _best_grade(own, c)}
    if own < FIX_OPSET:
        hopeful.update(improved(FIX_OPSET, stuck.keys() - hopeful))
    found: dict[int, int] = {}
    for opset in range(own + 1, highest + 1):
        found |= dict.fromkeys(improved(opset, sorted(hopeful - found.keys())), opset)
    return found


def _best_grade(opset: int, choice: Choice) -> Grade:
    return min((a.grade for a in _usable_up_to(opset, choice)), default=Grade.WRONG)


def say_needs(prober: Prober, needs: Mapping[int, int]) -> str:
    """Name the ops that need each opset, the latest first."""
    return " ".join(
        f"No form below opset {opset} is right for "
        f"{named(prober, sorted(op for op in needs if needs[op] == opset))}."
        for opset in sorted(set(needs.values()), reverse=True)
    )
