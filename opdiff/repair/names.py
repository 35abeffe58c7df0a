"""The names of a file's inputs, outputs and dynamic axes.

A dynamic axis is named after its tensor, as ``x_0``. All axes of one batch share the name that it
has in the first input. A user's ``rename`` applies to these names.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from opdiff.errors import OpdiffError
from opdiff.options import suggest
from opdiff.probe.model import Model
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import relations_between_inputs
from opdiff.program.images.tensors import DESCRIBING
from opdiff.report.text import some

# An input or output, by the id of its op, and one of its axes.
_Axis = tuple[int, int]
_Sizes = tuple[int | None, ...]


@dataclass(frozen=True)
class FileNames:
    """The name of each input and output by its op's id, and those of their axes by that name."""

    tensors: Mapping[int, str] = field(default_factory=dict)
    axes: Mapping[str, dict[int, str]] = field(default_factory=dict)


def _tensor_names(model: Model) -> dict[int, str]:
    """Like paddle2onnx, opdiff lengthens an output's name that another value has."""
    graph = model.graph
    names = {op.id: op.attributes["name"] for op in graph.program.inputs}
    taken: dict[str, int | None] = {name: op for op, name in names.items()}
    for op in graph.program.outputs:
        name, (source,) = op.attributes["name"], graph.sources[op.id].values()
        name = name if model.translated_names else model.output_names.get(name, name)
        names[op.id] = (
            name if taken.get(name, source) == source else f"{name}.p2o.{op.name}.{op.occurrence}"
        )
        taken[name] = None
    return names


def _declared_sizes(model: Model) -> dict[_Axis, int]:
    graph, program = model.graph, model.graph.program
    leaves = {op.id: op.results[0] for op in program.inputs}
    leaves |= {op.id: graph.reads[op.id][0] for op in program.outputs}
    return {
        (op, axis): size
        for op, leaf in leaves.items()
        for axis, size in enumerate(graph.types[leaf].shape)
    }


def _require_known(rename: Collection[str], tensors: list[str], axes: list[str]) -> None:
    for old in (old for old in rename if old not in (*tensors, *axes)):
        raise OpdiffError(
            f"There is no input, output or dynamic axis {old!r} to rename."
            f"{suggest(old, [*tensors, *axes])} The inputs and outputs are {some(tensors, 12)}. "
            "An axis is named after its tensor: axis 0 of x is x_0."
        )


def require_renamable(model: Model, rename: Mapping[str, str]) -> None:
    """Refuse what can be refused before the model runs. Any axis of an output may turn dynamic."""
    tensors, outputs = _tensor_names(model), {op.id for op in model.graph.program.outputs}
    sizes = _declared_sizes(model)
    axes = [f"{tensors[op]}_{k}" for (op, k), size in sizes.items() if size < 0 or op in outputs]
    _require_known(rename, list(tensors.values()), axes)
    owners: dict[str, str] = {}
    for old in tensors.values():
        if (other := owners.setdefault(new := rename.get(old, old), old)) != old:
            raise OpdiffError(
                f"{other!r} and {old!r} would both be named {new!r}. Give each a name of its own."
            )


def _sizes_on_samples(prober: Prober, op: int, axis: int) -> _Sizes:
    steps = (trace.step(op) for trace in prober.recording.traces)
    refs = (step and next(iter((step.reads or step.writes).values())) for step in steps)
    return tuple(ref.shape[axis] if ref and axis < len(ref.shape) else None for ref in refs)


def _batches(prober: Prober, sizes: Mapping[_Axis, _Sizes]) -> dict[_Axis, _Axis]:
    """For each axis of a batch, the first axis of the first input that has this batch.

    Samples often have equal sizes by chance. So inputs share a batch only if the model needs that.
    An output's axis must have changed with the batch, and with nothing else that it depends on.
    """
    graph, recording = prober.graph, prober.recording
    inputs = {op.id: op.attributes["name"] for op in graph.program.inputs}
    relations = relations_between_inputs(prober.engine, recording.model)
    arrays, batches = recording.samples[0].arrays, dict[_Axis, _Axis]()
    for first in ((op, 0) for op in inputs if (op, 0) in sizes and (op, 0) not in batches):
        name = inputs[first[0]]
        larger = len(arrays[name]) + 1
        moved = relations().moved(arrays, {(name, 0): larger})
        for op, axis in (at for at in sizes if at[0] in inputs and sizes[at] == sizes[first]):
            describes = axis == 0 and not {name, inputs[op]}.isdisjoint(DESCRIBING)
            if describes or moved.get((inputs[op], axis)) == larger:
                batches.setdefault((op, axis), first)
    firsts = set(batches.values())
    for at in (at for at in sizes if at[0] not in inputs and len(set(sizes[at])) > 1):
        read = graph.ancestors([at[0]]) & inputs.keys()
        alike = {batches.get(k, k) for k in sizes if k[0] in read and sizes[k] == sizes[at]}
        if len(alike) == 1 and alike <= firsts:
            batches[at] = alike.pop()
    return batches


def file_names(prober: Prober, rename: Mapping[str, str]) -> FileNames:
    """Runtimes take axes of one name to be equal, so a name that a sample disproves is refused."""
    tensors, declared = (
        _tensor_names(prober.recording.model),
        _declared_sizes(prober.recording.model),
    )
    sizes = {at: _sizes_on_samples(prober, *at) for at, size in declared.items() if size < 0}
    own = {(op, axis): f"{tensors[op]}_{axis}" for op, axis in sizes}
    _require_known(rename, list(tensors.values()), list(own.values()))
    of_axes = {old: new for old, new in rename.items() if old not in tensors.values()}
    renamed = {op: rename.get(name, name) for op, name in tensors.items()}
    batches, owners = _batches(prober, sizes), dict[str, _Axis]()
    axes = defaultdict[str, dict[int, str]](dict)
    for at in sizes:
        shared = own[batches.get(at, at)]
        name = axes[renamed[at[0]]][at[1]] = of_axes.get(own[at], of_axes.get(shared, shared))
        other = owners.setdefault(name, at)
        for sample, a, b in zip(prober.recording.samples, sizes[other], sizes[at], strict=True):
            if a != b:
                raise OpdiffError(
                    f"The axes {own[other]} and {own[at]} cannot both be named {name!r}: they "
                    f"are {a} and {b} long on {sample.source}. Give each a name of its own."
                )
    return FileNames(renamed, dict(axes))
