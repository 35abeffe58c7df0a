"""The copy of a file that takes Paddle's random draws, and gives the operands of its own."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from opdiff.errors import MachineError, OpdiffError
from opdiff.jobs.draws import DrawsRecorded, RecordDraws
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import OnnxRun
from opdiff.jobs.repair import Stitched
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import supply_inputs
from opdiff.probe.trial import Trial
from opdiff.probe.whole import Whole
from opdiff.program.cut import Port
from opdiff.program.draws import DrawPort
from opdiff.program.trace import Ref


class WholeOnDraws(Whole):
    """Its trials feed the draws, and compare all else. It is a copy of the ``file``."""

    def __init__(
        self,
        prober: Prober,
        export: Stitched,
        inputs: dict[str, int],
        outputs: dict[int, str],
        ports: Sequence[DrawPort],
        file: Whole | None,
    ) -> None:
        super().__init__(prober, export, dict(export.names), inputs, outputs)
        self._engine, self._file, self._all_ports = prober.engine, file, tuple(ports)
        # The file has no port of a draw that nothing reads, or of an operand that it needs not.
        self._ports = [p for p in ports if p.name in (*export.inputs, *export.outputs)]
        self._values = self._on_samples()

    @property
    def finished(self) -> Whole:
        assert self._file is not None
        return self._file.on(self.target)

    def _on_samples(self) -> list[dict[str, Ref]]:
        """A trace has only some trips of a loop, and also branches that were forced."""
        if any(port.nested for port in self._ports):
            inputs = [supply_inputs(self._engine, sample) for sample in self.recording.samples]
            return [found.ports for found in self._record(inputs)]
        return [
            {
                port.name: (step.writes if port.is_drawn else step.reads)[port.leaf]
                for port in self._ports
                for step in trace.by_op[port.op]
            }
            for trace in self.recording.traces
        ]

    def _record(self, inputs: Sequence[Mapping[str, str]]) -> list[DrawsRecorded]:
        model, found = self.recording.model, []
        jobs = [
            RecordDraws(
                model.program, model.weights_file, model.weights,
                dict(keys), self._all_ports,
            )
            for keys in inputs
        ]  # fmt: skip
        for job, result in zip(jobs, self._engine.run(jobs, "recording the draws"), strict=True):
            if isinstance(result, Failure):
                error = MachineError if result.is_undecided else OpdiffError
                raise error(f"Paddle's random draws could not be recorded. {result.message}")
            keys = [ref.key for ref in result.ports.values()] + [k for _, k in result.outputs]
            self._engine.supplies(keys, job)
            found.append(result)
        return found

    def _draws(self, values: Mapping[str, Ref]) -> dict[str, Ref]:
        return {port.name: values[port.name] for port in self._ports if port.is_drawn}

    def _operands(self, values: Mapping[str, Ref]) -> dict[DrawPort, Ref]:
        """Those of the ops that ran. One that runs only in the file finds no draw, and stops it."""
        found = {port: values[port.name] for port in self._ports if not port.is_drawn}
        return {port: ref for port, ref in found.items() if 0 not in ref.shape}

    def _top(self, port: DrawPort) -> int:
        return self.graph.program.top(self.graph.ops[port.op]).id

    def behind(self, names: Collection[str] | None) -> set[int]:
        ops = super().behind(names)
        for port in self._ports:
            if not port.is_drawn and (names is None or port.name in names):
                ops |= {self._top(port)} if port.nested else set(self.graph.producers[port.op])
        return ops

    def trial(
        self, sample: int, expect: dict[Port, Ref], members: Collection[int], op: int | None = None
    ) -> Trial:
        trial = super().trial(sample, expect, members, op)
        return replace(trial, feeds=trial.feeds | self._draws(self._values[sample]), loose=())

    def ends(self, sample: int, replaced: Collection[int]) -> Trial:
        """The operands of the random ops count as outputs."""
        plain, found = super().ends(sample, replaced), self._operands(self._values[sample])
        operands = {port: ref for port, ref in found.items() if self._top(port) not in replaced}
        members = self.graph.ancestors([*plain.ops, *map(self._top, operands)], replaced)
        trial = self.trial(sample, {p: plain.expect[p.name] for p in plain.outputs}, members)
        expect = trial.expect | {port.name: ref for port, ref in operands.items()}
        return replace(trial, expect=expect, carve=plain.carve, watched=tuple(operands))

    def completed(self, runs: Sequence[OnnxRun]) -> list[OnnxRun]:
        outputs = self.ends(0, ()).outputs
        in_paddle = dict(zip(self.graph.program.signature, self.inputs, strict=True))
        inputs = [{name: run.feeds[own] for name, own in in_paddle.items()} for run in runs]
        return [
            structs.replace(
                run,
                feeds=run.feeds | {name: ref.key for name, ref in self._draws(found.ports).items()},
                expect={port.name: dict(found.outputs)[port.leaf] for port in outputs}
                | {port.name: ref.key for port, ref in self._operands(found.ports).items()},
            )
            for run, found in zip(runs, self._record(inputs), strict=True)
        ]
