"""Compare the outputs alone on many samples, to find those on which every op is worth probing."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs

from opdiff.engine.engine import Engine
from opdiff.errors import MachineError, OpdiffError
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import Measure, Measured, OnnxRun
from opdiff.jobs.infer_paddle import RunModel
from opdiff.judge import rules
from opdiff.judge.meaning import Meaning
from opdiff.judge.measure import Difference
from opdiff.probe.model import Model
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import add_sample, supply_inputs
from opdiff.probe.recording import Answer, Recording
from opdiff.probe.refusals import Refusal
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.program.inputs import Sample
from opdiff.store import evidence
from opdiff.store.keys import array_key

# This many samples are in memory at a time.
_CHUNK = 16
# Another sample may keep a loop going for longer than the first did.
_LOOP_ROOM = 64


class Severity(NamedTuple):
    """The ways in which outputs can be off, the gravest first. One does not imply another."""

    failed: bool
    nonfinite: bool
    dtype: bool
    shape: bool
    share_changed: float
    values: bool
    error: float


# No sample may go unprobed that is alone in being off in one of these ways.
_GRAVE = ("failed", "nonfinite", "dtype", "shape")


@dataclass(frozen=True)
class Comparison:
    """The outputs on one sample. ``maps`` show where the image-shaped ones differ."""

    source: str
    failure: Failure | None = None
    differences: dict[str, Difference] = field(default_factory=dict)
    meanings: dict[str, Meaning] = field(default_factory=dict)
    maps: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, source: str, found: Outcome | Measured | Failure) -> "Comparison":
        if isinstance(found, Failure):
            return cls(source, found)
        failure = found.failure if isinstance(found, Outcome) else None
        return cls(source, failure, found.differences, found.meanings, found.maps)

    def severity(self, names: Iterable[str] | None = None) -> Severity:
        """How far some outputs, or all, are from Paddle's."""
        chosen = {
            k: self.differences[k] for k in names or self.differences if k in self.differences
        }
        issues = {found.issue for found in chosen.values()}
        return Severity(
            self.failure is not None, "nonfinite" in issues, "dtype" in issues, "shape" in issues,
            max((self.meanings[k].share for k in chosen if k in self.meanings), default=0),
            "values" in issues,
            max((found.error for found in chosen.values() if found.issue is None), default=0),
        )  # fmt: skip

    def agrees(self, tolerance: float) -> bool:
        within = (rules.passes(found, tolerance) for found in self.differences.values())
        return self.failure is None and all(within)


def _read_again(read: Callable[[], Sample], keys: dict[str, str]) -> Sample:
    sample = read()
    if {name: array_key(array) for name, array in sample.arrays.items()} != keys:
        raise evidence.changed_error(sample.source)
    return sample


def _store_again(engine: Engine, read: Callable[[], Sample], name: str, key: str) -> None:
    engine.store.put_value(key, read().arrays[name])


def run_paddle(
    engine: Engine, model: Model, readers: Sequence[Callable[[], Sample]]
) -> tuple[Answer, ...]:
    """Paddle's outputs on each sample. Nothing in between is kept."""
    answers = []
    for start in range(0, len(readers), _CHUNK):
        chunk, jobs = [(read, read()) for read in readers[start : start + _CHUNK]], []
        for _, sample in chunk:
            keys = supply_inputs(engine, sample)
            job = RunModel(model.program, model.weights_file, model.weights, keys)
            jobs.append(job)
        results = engine.run(jobs, "running Paddle on every sample")
        for (read, sample), job, result in zip(chunk, jobs, results, strict=True):
            if isinstance(result, Failure):
                error = MachineError if result.is_undecided else OpdiffError
                raise error(
                    f"Paddle cannot run the model on {sample.source}. {result.message} The export "
                    "is not at fault. Leave that sample out."
                )
            again = functools.partial(_read_again, read, job.inputs)
            for name, key in job.inputs.items():
                engine.supplies([key], functools.partial(_store_again, engine, again, name, key))
            outputs = {leaf: row[0] for leaf, row in zip(result.leaves, result.refs, strict=True)}
            engine.supplies(outputs.values(), job)
            rows = zip(result.leaves, result.refs, strict=True)
            filled = frozenset(leaf for leaf, (_, _, shape, _) in rows if 0 not in shape)
            answers.append(Answer(sample.source, again, job.inputs, outputs, filled))
    return tuple(answers)


def runs_of_answers(prober: Prober, whole: Whole) -> list[OnnxRun]:
    """The export's run on each of the recording's answers."""
    recording, first = prober.recording, whole.ends(0, ())
    names = {op.results[0]: op.attributes["name"] for op in prober.graph.program.inputs}
    run = recording.onnx_run(first)
    runs = [
        structs.replace(
            run,
            feeds={port.name: answer.inputs[names[port.leaf]] for port in first.inputs},
            expect={port.name: answer.outputs[port.leaf] for port in first.outputs},
            bound=run.bound and run.bound * _LOOP_ROOM,
        )
        for answer in recording.answers
    ]
    return whole.completed(runs)


def compare_all(prober: Prober, whole: Whole) -> list[Comparison]:
    """The export's outputs against each of the recording's answers."""
    recording = prober.recording
    jobs = [Measure(run, one_of_many=True) for run in runs_of_answers(prober, whole)]
    results = prober.engine.run(jobs, "comparing the outputs on every sample")
    return [Comparison.of(a.source, r) for a, r in zip(recording.answers, results, strict=True)]


def worse_than_probed(
    compared: Mapping[int, Comparison],
    probed: Collection[int],
    ways: Iterable[str] = Severity._fields,
) -> list[int]:
    """For each way of being off, the worst sample, unless one that is probed is as bad."""
    severities = {k: compared[k].severity() for k in (*probed, *compared)}
    worst = (max(severities, key=lambda k: getattr(severities[k], way)) for way in ways)
    return [k for k in dict.fromkeys(worst) if k not in probed]


def with_samples(prober: Prober, numbers: Iterable[int]) -> Prober:
    """A prober whose recording has these of its answers in full."""
    recording = prober.recording
    for number in numbers:
        answer = recording.answers[number]
        added = add_sample(prober.engine, recording, answer.read(), prober.options.iterations)
        if isinstance(added, Refusal):
            raise OpdiffError(f"Paddle cannot run the model on {answer.source}. {added.where}")
        recording = replace(added, probed=(*recording.probed, number))
    return replace(prober, recording=recording)


def samples_to_probe(recording: Recording, compared: Sequence[Comparison], count: int) -> list[int]:
    """More answers to probe: the worst, or an even spread where the outputs cannot be compared.

    The worst by what changed alternate with the worst by error, which a tie cannot crowd out.
    """
    total, room = len(recording.answers), count - len(recording.probed)
    if not compared:
        return [k * total // count for k in range(1, count)]
    severities = [each.severity() for each in compared]
    by_change = sorted(range(total), key=severities.__getitem__, reverse=True)
    by_error = sorted(range(total), key=lambda k: severities[k].error, reverse=True)
    ranked = dict.fromkeys(itertools.chain(*zip(by_change, by_error, strict=True)))
    chosen = [k for k in ranked if k not in recording.probed][: max(room, 1)]
    probed = [*recording.probed, *chosen]
    return chosen + worse_than_probed(dict(enumerate(compared)), probed, _GRAVE)
