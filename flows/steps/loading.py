"""Load a model, choose its inputs and record Paddle's values."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.flows.engine import Engine
from opdiff.flows.local import direct_engine
from opdiff.flows.steps.case import Case, Model
from opdiff.program import generate
from opdiff.program.graph import Graph, parse_graph
from opdiff.program.inputs import Sample, Source, read_samples
from opdiff.program.locate import locate
from opdiff.program.model import Json
from opdiff.program.trace import Trace
from opdiff.runtimes.failure import Failure
from opdiff.runtimes.host import Host
from opdiff.store.keys import array_key
from opdiff.tasks import infer_paddle, load


def load_model(engine: Engine, path: Path) -> Model:
    files, store = locate(path), engine.store
    program, weights, labels = files.program, files.weights, []
    if files.legacy:
        (translated,) = engine.run([load.translate(files)], "translating the legacy model")
        if failure := Failure.of(translated):
            raise OpdiffError(
                f"Paddle cannot translate {program}: {failure.message} It may be damaged: "
                "copy or save it again."
            )
        engine.provide("objects", translated["objects"])
        program, *rest = map(store.object_path, translated["objects"])
        weights, labels = next(iter(rest), None), translated["labels"]
    job = load.load(store, program, weights, files.program)
    (loaded,) = engine.run([job], "loading", show=True)
    (name,) = loaded["objects"]
    engine.provide("objects", [name])
    graph = parse_graph(store.get_object(name), files.program)
    weights = weights if loaded["weights"] else None
    return Model(files, graph, name, weights, loaded["weights"], loaded["weights_digest"], labels)


def read_graph(path: Path, store: Path) -> Graph:
    """A model's program alone. Only a legacy model needs Paddle, its weights and the store."""
    files = locate(path)
    if not files.legacy:
        return parse_graph(files.program.read_bytes(), files.program)
    with Host(1) as host, direct_engine(store, host) as engine:
        engine.restart()
        return load_model(engine, path).graph


def choose_samples(case: Case, inputs: Source | Sequence[Source] | None) -> list[Sample] | None:
    """The user's samples, checked against the model, or None if they are to be generated."""
    program = case.graph.program
    if not program.outputs:
        raise OpdiffError(
            f"{case.model.files.program} has no outputs. Save an inference model with "
            "paddle.jit.save, and give that."
        )
    if inputs is None or (isinstance(inputs, list | tuple) and not inputs):
        next(generate.generate(case.graph, case.options))
        return None
    if case.options.shapes or case.options.ranges:
        case.notes.append("Shapes and ranges apply to generated inputs only, and were not used.")
    return read_samples(inputs, program.signature)


def record(case: Case, given: list[Sample] | None) -> None:
    """Trace every sample. Inputs that Paddle refuses are the user's error, never the export's."""
    if given is None:
        _record_generated(case, generate.generate(case.graph, case.options))
    for sample in given or ():
        if refusal := _add(case, sample):
            raise OpdiffError(
                f"Paddle cannot run the model on {sample.source}. {refusal} The export is not at "
                "fault: give inputs of sizes and values that the model accepts."
            )
    if case.options.vary_shapes:
        varied = list(generate.vary(case.samples[0], case.graph.program.signature))
        if not varied:
            case.notes.append("No shape was varied: the inputs have no dynamic axis.")
        for sample in varied:
            if refusal := _add(case, sample):
                case.notes.append(f"Paddle refuses the inputs {sample.source}. {refusal}")
    case.notes += dict.fromkeys(note for sample in case.samples for note in sample.notes)


def _record_generated(case: Case, candidates: Iterable[Sample]) -> None:
    refusals = []
    for sample in candidates:
        if not (refusal := _add(case, sample)):
            return
        shapes = ", ".join(f"{name} {list(a.shape)}" for name, a in sample.arrays.items())
        refusals.append(f"({shapes}). {refusal}")
    raise OpdiffError(
        f"Paddle cannot run the model on generated inputs {refusals[0]} Give real ones with "
        "--inputs, or settle them with --shape and --range."
    )


def _add(case: Case, sample: Sample) -> str | None:
    """Trace a sample and keep it, or return why Paddle refuses it."""
    trace = trace_sample(case, sample, len(case.samples), case.options.iterations)
    if stopped := trace.stopped:
        text = f"Op {stopped['op']} ({case.graph.ops[stopped['op']].name}): {stopped['message']}"
        if sample.optional or not stopped["incapable"]:
            return text
        case.doubts.append(f"Paddle itself could not finish the model. {text}")
    case.samples.append(sample)
    case.traces.append(trace)
    return None


def trace_sample(case: Case, sample: Sample, number: int, iterations: int) -> Trace:
    engine, model = case.engine, case.model
    keys = {name: array_key(array) for name, array in sample.arrays.items()}
    for name, key in keys.items():
        engine.supplies([key], functools.partial(engine.store.put_value, key, sample.arrays[name]))
    stopped: Json | None = None
    while True:
        job = infer_paddle.trace(
            model.program, model.weights_file, model.weights, keys, iterations, stopped
        )
        (result,) = engine.run([job], "running Paddle", show=True)
        if (failure := Failure.of(result)) is None:
            break
        # The process died. Record what comes before the op that it died in.
        at = failure.at or 0
        if (stopped and at >= stopped["op"]) or failure.at is None:
            raise OpdiffError(f"Paddle cannot run {model.files.program}: {failure.message}")
        stopped = {"op": at, "message": failure.message, "incapable": True}
    trace = Trace(result, number)
    engine.supplies({ref.key for ref in trace.refs} - set(keys.values()), job)
    return trace
