"""Make a Recording: choose the samples, and have Paddle run them."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from msgspec import structs

from opdiff.engine.engine import Engine
from opdiff.errors import MachineError, OpdiffError
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import InferShapes, RecordTrace
from opdiff.limits import MAX_CONVERTED_WEIGHT_BYTES
from opdiff.options import Options
from opdiff.probe import refusals
from opdiff.probe.idle import empty_outputs
from opdiff.probe.model import Model
from opdiff.probe.recording import Recording
from opdiff.probe.refusals import Refusal
from opdiff.program import generate
from opdiff.program.images.steps import Preparation
from opdiff.program.images.tensors import DESCRIBING
from opdiff.program.inputs import Sample
from opdiff.program.read_relations import read_relations
from opdiff.program.relations import Relations
from opdiff.program.trace import Stop, Trace, TraceRecord
from opdiff.store.keys import array_key

# A made-up sample may take this much memory, and more for each element that the first one had.
_VARIANT_BYTES, _BYTES_PER_ELEMENT = 2**29, 128


class _RefusedInputsError(OpdiffError):
    """Paddle accepts none of the generated inputs."""


def record(
    engine: Engine,
    model: Model,
    given: Sequence[Sample],
    options: Options,
    preparation: Preparation | None = None,
) -> Recording:
    """Trace the given samples, or a generated one. What Paddle refuses is the user's error."""
    recording = (
        Recording(model) if given else _record_generated(engine, model, options, preparation)
    )
    for sample in given:
        added = add_sample(engine, recording, sample, options.iterations)
        if isinstance(added, Refusal):
            advice = refusals.cause(model.graph, added) or _advice(engine, model, options)
            raise OpdiffError(
                f"Paddle cannot run the model on {sample.source}. {added.where} "
                f"The export is not at fault. {advice}"
            )
        recording = added
    if options.vary_shapes:
        recording = _add_other_sizes(engine, recording, options.iterations)
    conversions = (note for sample in recording.samples for note in sample.notes)
    return replace(recording, notes=(*recording.notes, *conversions))


def symbolic_shapes(engine: Engine, model: Model) -> tuple[str, ...]:
    """Paddle's text for each op, or none if its inference fails."""
    shapes = engine.one(InferShapes(model.program), "inferring shapes")
    return () if isinstance(shapes, Failure) else tuple(shapes.texts)


def lazy_relations(engine: Engine, model: Model) -> Callable[[], Relations]:
    """Most models never need them, so Paddle is asked only on the first call."""
    return functools.cache(lambda: read_relations(model.graph, symbolic_shapes(engine, model)))


def relations_between_inputs(engine: Engine, model: Model) -> Callable[[], Relations]:
    """None for a model with one input, or with an image and the inputs that describe it."""
    several = len(model.graph.program.signature.keys() - DESCRIBING) > 1
    return lazy_relations(engine, model) if several else Relations


def _advice(engine: Engine, model: Model, options: Options) -> str:
    """Whether other inputs would help is found out by trying some."""
    try:
        _record_generated(engine, model, options)
    except OpdiffError:
        return "Paddle refuses generated inputs too, so the cause may lie in the model."
    return "Paddle accepts generated inputs: give yours the sizes and values that the model takes."


def _record_generated(
    engine: Engine, model: Model, options: Options, preparation: Preparation | None = None
) -> Recording:
    """The first candidate that Paddle accepts. One that leaves an output empty is a last resort."""
    messages, accepted = [], []
    relations = lazy_relations(engine, model)
    for sample in generate.generate(model.graph, options, preparation, relations):
        added = add_sample(engine, Recording(model), sample, options.iterations)
        if isinstance(added, Recording):
            if not empty_outputs(added):
                return added
            accepted.append(added)
            continue
        shapes = ", ".join(f"{name} {list(a.shape)}" for name, a in sample.arrays.items())
        if not accepted and (cause := refusals.cause(model.graph, added)):
            raise OpdiffError(f"Paddle cannot run the model. {added.where} {cause}")
        messages.append(f"({shapes}). {added.where}")
    if accepted:
        return accepted[0]
    with contextlib.suppress(_RefusedInputsError):
        if not options.shapes and (caches := generate.returned_caches(model.graph)):
            return _record_second_chunk(engine, model, options, caches)
    raise _RefusedInputsError(
        f"Paddle cannot run the model on generated inputs {messages[0]} Try real ones with "
        "--inputs, or settle them with --shape and --range."
    )


def _record_second_chunk(
    engine: Engine, model: Model, options: Options, caches: dict[str, int]
) -> Recording:
    """A stream starts with empty caches, and the model's outputs then show their shapes.

    A lone integer may be an offset, which must be no less than a cache's length.
    """
    signature = model.graph.program.signature
    lone = [n for n, t in signature.items() if "int" in t.dtype and t.shape in ((), (1,))]

    def record_with(shapes: generate.Shapes) -> Recording:
        offset = max(map(max, shapes.values()))
        ranges = options.ranges or dict.fromkeys(lone, (offset, offset))
        chosen = options.model_copy(update={"shapes": shapes, "ranges": ranges})
        return _record_generated(engine, model, chosen)

    first = record_with({name: (0,) * len(signature[name].shape) for name in caches})
    return record_with({name: first.traces[0].first[leaf].shape for name, leaf in caches.items()})


def _add_other_sizes(engine: Engine, recording: Recording, iterations: int) -> Recording:
    relations = relations_between_inputs(engine, recording.model)()
    varied = list(generate.vary(recording.samples[0], recording.graph.program.signature, relations))
    notes = [] if varied else ["No shape was varied: the inputs have no dynamic axis."]
    for sample in varied:
        added = add_sample(engine, recording, sample, iterations)
        if isinstance(added, Refusal):
            notes.append(f"Paddle refuses the inputs {sample.source}. {added.where}")
        else:
            recording = added
    return replace(recording, notes=(*recording.notes, *notes))


def _memory_for_variant(recording: Recording) -> int:
    """Paddle may take all memory on a made-up sample, as `roi_align` does on inverted boxes."""
    elements = sum(math.prod(ref.shape) for ref in recording.traces[0].refs)
    return _VARIANT_BYTES + _BYTES_PER_ELEMENT * elements + 4 * recording.model.weight_bytes


def add_sample(
    engine: Engine, recording: Recording, sample: Sample, iterations: int
) -> Recording | Refusal:
    """The recording with one more sample, or where Paddle refuses that."""
    model, doubts = recording.model, recording.doubts
    memory = _memory_for_variant(recording) if sample.variant and recording.traces else None
    trace = trace_sample(engine, model, sample, len(recording.samples), iterations, memory)
    if stop := trace.stopped:
        refusal = Refusal(model.graph.ops[stop.op], stop.message, trace)
        if sample.optional or not stop.paddles_fault:
            return refusal
        doubts = (*doubts, f"Paddle itself could not finish the model. {refusal.where}")
    samples, traces = (*recording.samples, sample), (*recording.traces, trace)
    return replace(recording, samples=samples, traces=traces, doubts=doubts)


def supply_inputs(engine: Engine, sample: Sample) -> dict[str, str]:
    """Each input's key. Its array is stored when a job needs it."""
    keys = {name: array_key(array) for name, array in sample.arrays.items()}
    for name, key in keys.items():
        engine.supplies([key], functools.partial(engine.store.put_value, key, sample.arrays[name]))
    return keys


def _job(
    engine: Engine, model: Model, sample: Sample, iterations: int, memory: int | None = None
) -> RecordTrace:
    keys = supply_inputs(engine, sample)
    return RecordTrace(
        model.program, model.weights_file, model.weights, keys, iterations, reuse=not engine.redo,
        memory=memory,
        fresh=sample.doubtful,  # Paddle may write out of bounds on it, and spoil its process.
    )  # fmt: skip


def _trace(engine: Engine, job: RecordTrace, result: TraceRecord, number: int) -> Trace:
    trace = Trace(result, number)
    engine.supplies({ref.key for ref in trace.refs} - set(job.inputs.values()), job)
    return trace


def trace_sample(
    engine: Engine,
    model: Model,
    sample: Sample,
    number: int,
    iterations: int,
    memory: int | None = None,
) -> Trace:
    job = _job(engine, model, sample, iterations, memory)
    while isinstance(result := engine.one(job, "running Paddle"), Failure):
        # The process died. Record what comes before the op that it died in.
        if result.at is None or (job.stop and result.at >= job.stop.op):
            error = MachineError if result.is_undecided else OpdiffError
            raise error(f"Paddle cannot run {model.files.program}: {result.message}")
        job = structs.replace(job, stop=Stop(result.at, result.message, paddles_fault=True))
    return _trace(engine, job, result, number)


def trace_ahead(
    engine: Engine, recording: Recording, samples: Iterable[Sample], iterations: int
) -> None:
    """Run samples side by side, so that `add_sample` finds them done, and reports what failed."""
    model, memory = recording.model, _memory_for_variant(recording)
    # Each process holds the weights, so a large model takes its samples in turn.
    if model.weight_bytes <= MAX_CONVERTED_WEIGHT_BYTES:
        with contextlib.suppress(OpdiffError):
            jobs = [_job(engine, model, sample, iterations, memory) for sample in samples]
            engine.run(jobs, "running Paddle")


def untaken_blocks(recording: Recording) -> list[tuple[int, int]]:
    """The op and the branch of each block in which some op has never run."""
    graph = recording.graph
    return [
        (op.id, branch)
        for op in graph.ops
        for branch, block in enumerate(op.blocks)
        if any(graph.is_computation(k) and not recording.steps(k.id) for k in block.ops)
    ]


def explore(
    engine: Engine,
    model: Model,
    sample: Sample,
    number: int,
    iterations: int,
    blocks: Iterable[tuple[int, int]],
) -> Trace | None:
    """A sample's trace with steps for blocks that it does not take, unless Paddle dies of that."""
    job = structs.replace(_job(engine, model, sample, iterations), forced=tuple(blocks))
    result = engine.one(job, "running untaken branches")
    return (
        None
        if isinstance(result, Failure) or result.stopped
        else _trace(engine, job, result, number)
    )
