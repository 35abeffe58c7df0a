"""Judge a finished file by a target's table, and find the ops behind all that the table lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from opdiff.jobs.export import Export
from opdiff.probe.recording import Recording
from opdiff.program.arrays import touches_array
from opdiff.program.graph import Graph
from opdiff.program.model import WHILE, Op
from opdiff.repair.assembly import FilePlan
from opdiff.repair.control_shapes import varying
from opdiff.targets import Target, forms


@dataclass(frozen=True)
class Lack:
    """Something that a file uses and a target does not have, with the ops that are written so."""

    what: str
    ops: tuple[int, ...] = ()


def _stitched_with(graph: Graph, plan: FilePlan, op: Op) -> Iterator[str]:
    """What an op brings into the file apart from its fragment."""
    if op.blocks:
        yield "Loop" if op.name == WHILE else "If"
    if touches_array(graph, op):
        yield from ("SequenceAt", "SequenceEmpty", "SequenceErase", "SequenceInsert")
        yield from ("SequenceLength", "ConcatFromSequence")
    if op in graph.program.inputs:
        yield graph.types[op.results[0]].dtype
    if any(quantiser.op == op.id for quantiser in plan.quantisers):
        yield from ("QuantizeLinear", "DequantizeLinear", forms.ZERO_POINT, forms.BYTES)


def _behind(graph: Graph, plan: FilePlan, target: Target) -> dict[str, list[int]]:
    """For each entry of the table, the ops that it applies to, less those that are folded."""
    found: dict[str, list[int]] = {}
    for op in graph.ops:
        fragment = plan.chosen[op.id].trial.export.uses if op.id in plan.chosen else ()
        for entry in target.lacking([*fragment, *_stitched_with(graph, plan, op)]):
            found.setdefault(entry, []).append(op.id)

    def is_computed(op: int) -> bool:
        return not all(graph.is_constant(k) or graph.is_static_size(k) for k in graph.writes[op])

    return {entry: list(filter(is_computed, ops)) or ops for entry, ops in found.items()}


def lacks(recording: Recording, plan: FilePlan, file: Export, target: Target) -> list[Lack]:
    """All that the table has against a file. Fragments may use more, which the passes removed."""
    if target.needs_constants:
        # A size that is still read after folding is not constant.
        target = replace(target, lacks=target.lacks | {"Shape"})
    graph, entries = recording.graph, target.lacking(file.uses)
    behind = _behind(graph, plan, target) if entries else {}
    # An entry of several words, such as "Cos float64", applies only where one op uses them all.
    found = [
        Lack(entry, tuple(behind.get(entry, ())))
        for entry in entries
        if entry in behind or entry in file.uses
    ]
    found += [Lack(form, ops) for form, ops in varying(recording).items() if form in target.lacks]
    if not target.accepts(file.opset, ()):
        found.append(Lack(f"opset {file.opset}"))
    if target.needs_static_inputs and (dynamic := dynamic_inputs(graph)):
        found.append(Lack(f"dynamic axes (of {', '.join(dynamic)})"))
    return found


def dynamic_inputs(graph: Graph) -> list[str]:
    return [name for name, declared in graph.program.signature.items() if -1 in declared.shape]
