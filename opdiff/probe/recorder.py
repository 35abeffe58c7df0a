"""Make a Recording: choose the samples, and have Paddle run them."""

import functools
from collections.abc import Iterable
from dataclasses import replace

from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import RecordTrace, value_salt
from opdiff.options import Options
from opdiff.probe.model import Model
from opdiff.probe.recording import Recording
from opdiff.program import generate
from opdiff.program.inputs import Sample
from opdiff.program.trace import Stop, Trace
from opdiff.store.keys import array_key


def record(
    engine: Engine, model: Model, given: Iterable[Sample] | None, options: Options
) -> Recording:
    """Trace the given samples, or a generated one. What Paddle refuses is the user's error."""
    recording = Recording(model) if given else _record_generated(engine, model, options)
    for sample in given or ():
        added = add_sample(engine, recording, sample, options.iterations)
        if isinstance(added, Stop):
            raise OpdiffError(
                f"Paddle cannot run the model on {sample.source}. {_where(model, added)} The "
                "export is not at fault: give inputs of sizes and values that the model accepts."
            )
        recording = added
    if options.vary_shapes:
        recording = _add_other_sizes(engine, recording, options.iterations)
    conversions = (note for sample in recording.samples for note in sample.notes)
    return replace(recording, notes=(*recording.notes, *conversions))


def _where(model: Model, stop: Stop) -> str:
    return f"Op {stop.op} ({model.graph.ops[stop.op].name}): {stop.message}"


def _record_generated(engine: Engine, model: Model, options: Options) -> Recording:
    refusals = []
    for sample in generate.generate(model.graph, options):
        added = add_sample(engine, Recording(model), sample, options.iterations)
        if isinstance(added, Recording):
            return added
        shapes = ", ".join(f"{name} {list(a.shape)}" for name, a in sample.arrays.items())
        refusals.append(f"({shapes}). {_where(model, added)}")
    raise OpdiffError(
        f"Paddle cannot run the model on generated inputs {refusals[0]} Give real ones with "
        "--inputs, or settle them with --shape and --range."
    )


def _add_other_sizes(engine: Engine, recording: Recording, iterations: int) -> Recording:
    varied = list(generate.vary(recording.samples[0], recording.graph.program.signature))
    notes = [] if varied else ["No shape was varied: the inputs have no dynamic axis."]
    for sample in varied:
        added = add_sample(engine, recording, sample, iterations)
        if isinstance(added, Stop):
            where = _where(recording.model, added)
            notes.append(f"Paddle refuses the inputs {sample.source}. {where}")
        else:
            recording = added
    return replace(recording, notes=(*recording.notes, *notes))


def add_sample(
    engine: Engine, recording: Recording, sample: Sample, iterations: int
) -> Recording | Stop:
    """The recording with one more sample, or where Paddle refuses that."""
    model, doubts = recording.model, recording.doubts
    trace = trace_sample(engine, model, sample, len(recording.samples), iterations)
    if stop := trace.stopped:
        if sample.optional or not stop.incapable:
            return stop
        doubts = (*doubts, f"Paddle itself could not finish the model. {_where(model, stop)}")
    samples, traces = (*recording.samples, sample), (*recording.traces, trace)
    return replace(recording, samples=samples, traces=traces, doubts=doubts)


def trace_sample(
    engine: Engine, model: Model, sample: Sample, number: int, iterations: int
) -> Trace:
    keys = {name: array_key(array) for name, array in sample.arrays.items()}
    for name, key in keys.items():
        engine.supplies([key], functools.partial(engine.store.put_value, key, sample.arrays[name]))
    stop: Stop | None = None
    while True:
        job = RecordTrace(
            model.program, model.weights_file, model.weights, keys, value_salt(), iterations, stop
        )
        result = engine.one(job, "running Paddle")
        if not isinstance(result, Failure):
            break
        # The process died. Record what comes before the op that it died in.
        if result.at is None or (stop and result.at >= stop.op):
            raise OpdiffError(f"Paddle cannot run {model.files.program}: {result.message}")
        stop = Stop(result.at, result.message, incapable=True)
    trace = Trace(result, number)
    engine.supplies({ref.key for ref in trace.refs} - set(keys.values()), job)
    return trace
