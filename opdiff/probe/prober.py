"""The one door to measurements, for every rule and every repair."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from opdiff.engine.engine import Engine
from opdiff.jobs.export import Conversion, Export, ExportCut, Recipe
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import Alter
from opdiff.jobs.infer_paddle import Differences
from opdiff.jobs.job import Job
from opdiff.judge import rules
from opdiff.options import Options
from opdiff.probe import probes
from opdiff.probe.cases import OpCase
from opdiff.probe.probes import Probe
from opdiff.probe.recorder import trace_sample
from opdiff.probe.recording import Recording
from opdiff.probe.referees import Referees
from opdiff.probe.trial import Outcome, Trial
from opdiff.program.cut import Cut
from opdiff.program.graph import Graph
from opdiff.targets import Target


@dataclass(frozen=True, eq=False)
class Prober:
    """Tries ops, or the whole model, under a recipe on a target. It draws no conclusions.

    ``index`` holds each op's plain cut. ``deployed`` are the targets named by `--for`,
    and ``doubted`` the ops that one of them got wrong in a finished file. ``no_converter`` says
    why paddle2onnx cannot be used, if it cannot.
    """

    engine: Engine
    recording: Recording
    index: Mapping[int, Cut]
    recipe: Recipe
    target: Target
    options: Options
    deployed: tuple[Target, ...] = ()
    doubted: frozenset[int] = frozenset()
    no_converter: str = ""

    @property
    def graph(self) -> Graph:
        return self.recording.graph

    @property
    def targets(self) -> tuple[Target, ...]:
        """All that a file must suit."""
        return tuple(dict.fromkeys([self.target, *self.deployed]))

    @property
    def other_runtimes(self) -> list[Target]:
        """The deployed targets that can run here, less the prober's own runtime."""
        return [t for t in self.deployed if t.runner and t.library != self.target.library]

    @property
    def samples(self) -> range:
        return range(len(self.recording.traces))

    @functools.cached_property
    def referees(self) -> Referees:
        return Referees(self.engine, self.recording, self.options)

    def start(self, trials: Sequence[Trial], label: str) -> Callable[[], list[Outcome]]:
        """Begin trials, and return a function that waits for their outcomes."""
        return self.referees.start(trials, label)

    def assess(self, trials: Sequence[Trial], label: str) -> list[Outcome]:
        return self.start(trials, label)()

    def assess_one(self, trial: Trial, label: str) -> Outcome:
        return self.assess([trial], label)[0]

    def try_ops(self, ops: Iterable[int]) -> dict[int, list[Outcome]]:
        """The outcomes of each op's plain probe."""
        ops = sorted(set(ops))
        return dict(zip(ops, self.try_probes([Probe(op) for op in ops]), strict=True))

    def try_probes(self, wanted: Sequence[Probe]) -> list[list[Outcome]]:
        """For each probe, an outcome for each of its recorded steps."""
        return self.try_cases(
            [(probe, probes.recorded_cases(self.recording, probe, self.index)) for probe in wanted]
        )

    def try_cases(self, wanted: Sequence[tuple[Probe, Sequence[OpCase]]]) -> list[list[Outcome]]:
        """For each probe, an outcome for each of the cases beside it."""
        exports = self._export(wanted)
        trials = [
            probes.trial_for(self.graph, probe, case, export, probe.target or self.target)
            for (probe, cases), own in zip(wanted, exports, strict=True)
            for case, export in zip(cases, own, strict=True)
            if isinstance(export, Export)
        ]
        outcomes = iter(self.assess(trials, "running probes"))
        return [
            [next(outcomes) if isinstance(e, Export) else Outcome.of_failure(e) for e in own]
            for own in exports
        ]

    def export_job(
        self, alone: Cut, ops: tuple[int, ...], recipe: Recipe | None = None
    ) -> ExportCut:
        """``ops`` are those that the cut is about; with none, it counts as a whole model."""
        weights = (self.recording.first_value(port.leaf) for port in alone.weights)
        keys = tuple(ref.key for ref in weights if ref)
        return ExportCut(alone.text, keys, recipe or self.recipe, ops=ops)

    def agrees(self, job: Alter, tolerance: float, label: str) -> bool:
        """Whether Paddle, altered as the job says, gives what it is measured against."""
        return all_pass(self.engine.one(job, label), tolerance)

    def with_every_iteration(self) -> "Prober":
        """A prober whose recording samples no loop."""
        traces = tuple(
            trace_sample(self.engine, self.recording.model, sample, number, sys.maxsize)
            for number, sample in enumerate(self.recording.samples)
        )
        return replace(self, recording=replace(self.recording, traces=traces))

    def _export(
        self, wanted: Sequence[tuple[Probe, Sequence[OpCase]]]
    ) -> list[list[Export | Failure]]:
        """The export of each case's cut. Most cases of one probe share theirs."""
        jobs: dict[tuple[int, str], Job[Export]] = {}
        for number, (probe, cases) in enumerate(wanted):
            recipe = probe.recipe or self.recipe
            recipe = replace(recipe, paired=True) if probe.paired else recipe
            for case in (case for case in cases if (number, case.cut.text) not in jobs):
                weights = (case.operands.get(port.name) for port in case.cut.weights)
                keys = tuple(ref.key for ref in weights if ref)
                job = ExportCut(case.cut.text, keys, recipe, ops=(probe.op,))
                jobs[number, case.cut.text] = probe.job(case.cut, job) if probe.job else job
        # The failures of a converter that fails on everything say nothing about an op.
        exports: dict[tuple[int, str], Export | Failure] = {}
        if self.no_converter:
            exports = dict.fromkeys(jobs, Failure("internal", f"{self.no_converter}."))
            jobs = {k: job for k, job in jobs.items() if not isinstance(job, Conversion)}
        results = self.engine.run(list(jobs.values()), "exporting probes")
        exports.update(zip(jobs, results, strict=True))
        return [[exports[k, case.cut.text] for case in own] for k, (_, own) in enumerate(wanted)]


def all_pass(result: Differences | Failure, tolerance: float) -> bool:
    """Whether something was measured, and all of it lies within the tolerance."""
    found = [] if isinstance(result, Failure) else list(result.differences.values())
    return bool(found) and all(rules.passes(difference, tolerance) for difference in found)
