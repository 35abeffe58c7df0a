"""Find the ops that the inputs left idle: on zeros or NaN, a wrong export agrees as well."""

from opdiff.probe.recording import Recording
from opdiff.program.trace import Ref
from opdiff.report.text import count


def _is_float(ref: Ref) -> bool:
    return "float" in ref.dtype or "complex" in ref.dtype


def too_many_idle(idle: int, total: int) -> list[str]:
    """A doubt, if most of the ops were not tested."""
    doubt = (
        f"On these inputs {idle} of {count(total, 'op')} saw nothing but zeros, NaN or empty "
        "tensors, on which a wrong export agrees too. Give inputs with real values."
    )
    return [doubt] if 2 * idle > total else []


def empty_outputs(recording: Recording) -> list[str]:
    """The outputs that have no element on any sample, but for those that never can have one."""
    graph, empty = recording.graph, dict[str, int]()
    filled = {leaf for answer in recording.answers for leaf in answer.filled}
    for op in graph.program.outputs if recording.complete else ():
        read = [pair for step in recording.steps(op.id) for pair in step.reads.items()]
        if read and all(0 in ref.shape and leaf not in filled for leaf, ref in read):
            empty[op.attributes["name"]] = read[0][0]
    nothing = len(empty) == len(graph.program.outputs)
    return [
        name
        for name, leaf in empty.items()
        if nothing or not (0 in graph.types[leaf].shape or graph.is_constant(leaf))
    ]


def empty_output_doubts(recording: Recording) -> list[str]:
    return [
        f"The output {name} is empty on every sample, so its values were never compared. Give "
        "inputs on which it is not."
        for name in empty_outputs(recording)
    ]


def activity(recording: Recording) -> dict[int, bool]:
    """For each op that computes on floats from the inputs, whether any step really tested it."""
    graph, active = recording.graph, dict[int, bool]()
    fixed = graph.constant_ops | graph.from_shapes
    for trace in recording.traces:
        for step in trace.steps:
            op = graph.ops[step.op]
            if active.get(op.id) or op.id in fixed or op.blocks or not graph.is_computation(op):
                continue
            operands = [
                ref.key in trace.blank
                for leaf, ref in step.reads.items()
                if _is_float(ref) and 0 not in graph.types[leaf].shape
                if graph.sources[op.id].get(leaf) not in fixed
            ]
            results = [ref.key in trace.blank for ref in step.writes.values()]
            if operands:
                active[op.id] = not (all(operands) or (any(operands) and all(results)))
    return active
