"""Cut a culprit of an earlier check out of its model, with the operands that it failed on."""

from pathlib import Path

from opdiff.diagnose.explain.changes import probe_of
from opdiff.diagnose.findings import Finding
from opdiff.engine.engine import Engine
from opdiff.errors import LostError, OpdiffError
from opdiff.options import Options
from opdiff.probe.model import Model, load_model
from opdiff.probe.probes import cut_for
from opdiff.probe.recorder import record
from opdiff.program import generate, synthetic
from opdiff.program.given import read_given
from opdiff.program.inputs import Sample
from opdiff.report.schema import Culprit, Report
from opdiff.repro.candidate import Candidate
from opdiff.store.keys import array_key
from opdiff.store.store import Store


def _sample(store: Store, model: Model, report: Report, number: int, cwd: Path) -> Sample:
    """The check's inputs again: from the store, their file or their seed, perhaps resized."""
    wanted, signature = report.inputs[number], model.graph.program.signature
    keys = {name: array.digest for name, array in wanted.arrays.items()}
    try:
        return Sample(wanted.source, {name: store.get_value(k)[0] for name, k in keys.items()})
    except LostError:
        files = [cwd / report.inputs[k].source for k in (number, 0)]
    file = next(filter(Path.exists, files), None)
    options = Options(**report.options)
    config = [cwd / report.images.config] if report.images and report.images.config else []
    given = read_given(
        [*filter(None, [file]), *config], model.files.program, signature, options.shapes
    )
    pictures = given.preparation if report.images else None
    read = (sample() for sample in given.samples)
    for base in read if file else generate.generate(model.graph, options, pictures):
        for sample in (base, *generate.vary(base, signature)):
            if {name: array_key(array) for name, array in sample.arrays.items()} == keys:
                return sample
    raise OpdiffError(f"The inputs ({wanted.source}) have changed since the check. Run it again.")


def isolate(
    engine: Engine, report: Report, culprit: Culprit, path: Path, cwd: Path
) -> tuple[Candidate, set[str]]:
    """The culprit with its real operands, and the names of those that only describe shapes."""
    checked, iteration = Options(**report.options), tuple(culprit.iteration)
    engine.timeout = checked.timeout
    model = load_model(engine, path)
    if model.digest != report.model.digest:
        raise OpdiffError(f"{path} has changed since the check. Run it again.")
    graph, sample = model.graph, _sample(engine.store, model, report, culprit.sample or 0, cwd)
    iterations = max([checked.iterations, *(k + 1 for k in iteration)])
    recording = record(engine, model, [sample], Options(iterations=iterations))
    finding = Finding(
        culprit.id, "culprit", kind=culprit.kind, subgraph=tuple(culprit.subgraph),
        baked=culprit.constants_baked,
    )  # fmt: skip
    probe, trace = probe_of(recording, finding), recording.traces[0]
    step = trace.step(probe.op, iteration)
    alone = cut_for(recording, probe, step)
    known = recording.sources(probe.ops, 0, iteration) if step else {}
    arrays, shapes_only = {}, set()
    for name, leaf, item in (*alone.inputs, *alone.weights):
        if ref := known.get(graph.home(leaf)) or trace.first.get(leaf):
            engine.provide("values", [ref.pick(item).key])
            arrays[name] = engine.store.get_value(ref.pick(item).key)[0]
        else:
            declared = graph.types[leaf]
            shape = tuple(n if n >= 0 else 2 for n in declared.shape)
            arrays[name] = synthetic.draw(1, declared.dtype, shape, 0)
        if graph.definer.get(leaf) in graph.from_shapes:
            shapes_only.add(name)
    inputs, weights = (
        {port.name: arrays[port.name] for port in ports} for ports in (alone.inputs, alone.weights)
    )
    return Candidate(alone.text, inputs, weights), shapes_only
