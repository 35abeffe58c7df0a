"""Loops and branches that do not keep to one shape. A graph does not show that, but a run does."""

from opdiff.probe.recording import Recording
from opdiff.program.model import WHILE, YIELD, Op
from opdiff.targets import forms


def _state_changes(recording: Recording, op: Op) -> bool:
    graph = recording.graph
    (_, *initial), writes = graph.flat(op.operands), graph.writes[op.id]
    pairs = [(initial[k], writes[k]) for k in graph.carried(op)]
    pairs += [(capture, capture) for capture in writes[len(initial) :]]
    return any(
        step.reads[before].shape != step.writes[after].shape
        for step in recording.steps(op.id)
        for before, after in pairs
        if before in step.reads and after in step.writes
    )


def _ranks_differ(recording: Recording, op: Op) -> bool:
    graph = recording.graph
    ends = (block.ops[-1] for block in op.blocks if block.ops and block.ops[-1].name == YIELD)
    return len({tuple(len(graph.types[k].shape) for k in graph.flat(e.operands)) for e in ends}) > 1


def varying(recording: Recording) -> dict[str, tuple[int, ...]]:
    """The ops of each such form that the model has."""
    ops = [op for op in recording.graph.ops if op.blocks]
    found = {
        forms.CHANGING_STATE: [
            o.id for o in ops if o.name == WHILE and _state_changes(recording, o)
        ],
        forms.UNEQUAL_BRANCHES: [o.id for o in ops if _ranks_differ(recording, o)],
    }
    return {form: tuple(ids) for form, ids in found.items() if ids}
