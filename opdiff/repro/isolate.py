"""Cut a culprit of an earlier check out of its model, with the operands that it failed on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from opdiff.diagnose.explain.changes import probe_of
from opdiff.diagnose.findings import Finding
from opdiff.diagnose.stages import find_target
from opdiff.engine.engine import Engine
from opdiff.errors import LostError, OpdiffError
from opdiff.jobs.export import Recipe
from opdiff.options import Options
from opdiff.probe.cases import OpCase, store_operands
from opdiff.probe.converter import converter_needed, why_no_converter
from opdiff.probe.model import Model, load_model
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe, recorded_cases
from opdiff.probe.recorder import lazy_relations, record, relations_between_inputs
from opdiff.program import generate
from opdiff.program.given import read_given
from opdiff.program.inputs import Sample
from opdiff.program.trace import Ref
from opdiff.program.weights import Array
from opdiff.report.schema import Culprit, Report
from opdiff.repro import stand_ins
from opdiff.store.keys import array_key


@dataclass(frozen=True)
class Isolated:
    """A culprit's probe, and its real case. ``sizes`` are the operands that describe shapes."""

    prober: Prober
    probe: Probe
    case: OpCase
    sizes: dict[str, Array]


def arrays_of(engine: Engine, operands: Mapping[str, Ref]) -> dict[str, Array]:
    engine.provide("values", [ref.key for ref in operands.values()])
    return {name: engine.store.get_value(ref.key)[0] for name, ref in operands.items()}


def _sample(engine: Engine, model: Model, report: Report, number: int, cwd: Path) -> Sample:
    """The check's inputs again: from the store, their file or their seed, perhaps resized."""
    store = engine.store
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
    generated = generate.generate(model.graph, options, pictures, lazy_relations(engine, model))
    relations = relations_between_inputs(engine, model)
    for base in read if file else generated:
        for sample in (base, *generate.vary(base, signature, relations())):
            if {name: array_key(array) for name, array in sample.arrays.items()} == keys:
                return sample
    raise OpdiffError(f"The inputs ({wanted.source}) have changed since the check. Run it again.")


def isolate(
    engine: Engine, report: Report, culprit: Culprit, places: dict[str, Path], options: Options
) -> Isolated:
    """``places`` are those of the check. The culprit is to be tried under the ``options``."""
    path, cwd = places["model"], places["cwd"]
    checked, iteration = Options(**report.options), tuple(culprit.iteration)
    engine.timeout = checked.timeout
    model = load_model(engine, path, places.get("weights"))
    if model.digest != report.model.digest:
        raise OpdiffError(f"{path} has changed since the check. Run it again.")
    if why_none := why_no_converter(engine, model.graph):
        raise converter_needed(why_none, "repro")
    graph, sample = model.graph, _sample(engine, model, report, culprit.sample or 0, cwd)
    iterations = max([checked.iterations, *(k + 1 for k in iteration)])
    recording = record(engine, model, [sample], Options(iterations=iterations))
    finding = Finding(
        culprit.id, "culprit", kind=culprit.kind, subgraph=tuple(culprit.subgraph),
        baked=culprit.constants_baked,
    )  # fmt: skip
    probe, trace = probe_of(recording, finding), recording.traces[0]
    probe = replace(probe, only=trace.step(probe.op, iteration) or probe.only)
    (case,) = recorded_cases(recording, probe, {})
    ports = (*case.cut.inputs, *case.cut.weights)
    # An op that never ran has no real operands.
    missing = {
        name: stand_ins.draw(1, t.dtype, tuple(n if n >= 0 else 2 for n in t.shape), 0)
        for name, t in ((port.name, graph.types[port.leaf]) for port in ports)
        if name not in case.operands
    }
    case = replace(case, operands=case.operands | store_operands(engine, missing))
    sizes = {
        p.name: case.operands[p.name]
        for p in ports
        if graph.definer.get(p.leaf) in graph.from_shapes
    }
    recipe = Recipe(options.opset, options.optimize, options.fp16)
    prober = Prober(engine, recording, {}, recipe, find_target(engine, options), options)
    return Isolated(prober, probe, case, arrays_of(engine, sizes))
