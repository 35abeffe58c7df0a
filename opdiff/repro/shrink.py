"""Make a reproducer as small as it can be while it still shows the fault."""

from dataclasses import replace
from pathlib import Path

from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import diagnose
from opdiff.diagnose.work import report_of
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.options import Options
from opdiff.probe.model import load_model
from opdiff.probe.recorder import record
from opdiff.program import synthetic
from opdiff.program.cut import Facts, cut
from opdiff.program.graph import parse_graph
from opdiff.program.inputs import Sample
from opdiff.program.model import Type
from opdiff.report.schema import Culprit, Report
from opdiff.repro.candidate import Candidate, synthesise
from opdiff.store.store import Store

_SHRINK_ATTEMPTS = 40


class Bench:
    """Checks candidates, with opdiff's own referees, in a store that is thrown away."""

    def __init__(self, host: Host, scratch: Path, options: Options, culprit: Culprit) -> None:
        self.host, self.folder, self.culprit = host, scratch / "model", culprit
        self.store, self.options = Store.open(scratch / "store"), options

    def fails(self, candidate: Candidate, remedies: bool = False) -> Report | None:
        """The candidate's report, if it shows the same fault."""
        candidate.save(self.folder)
        options = self.options.model_copy(update={"remedies": remedies})
        request = Request(self.folder / "model.json", options, [candidate.inputs])
        try:
            with Engine(self.store, self.host) as engine:
                report = engine.retrying(lambda: report_of(diagnose(engine, request)))
        except OpdiffError:
            return None
        # The script sees outputs only, so the fault must show there.
        visible = report.verdict != "mismatch" or not all(
            output.agrees for output in report.outputs
        )
        return report if visible and self.twin(report) else None

    def twin(self, report: Report) -> Culprit | None:
        return next(
            (c for c in report.culprits if (c.op, c.kind) == (self.culprit.op, self.culprit.kind)),
            None,
        )

    def resized(
        self, candidate: Candidate, sizes: dict[int, int], style: int, kept: set[str]
    ) -> Candidate | None:
        """The candidate with other sizes. Paddle is run to learn the new types of its results."""
        graph = parse_graph(candidate.text)

        def shrink(shape: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(sizes.get(size, size) for size in shape)

        shapes = {name: shrink(array.shape) for name, array in candidate.arrays.items()}
        fresh = synthesise(candidate, style, kept, shapes)
        ops = [op for op in graph.program.body.ops if graph.is_computation(op)]
        outputs = [leaf for fetch in graph.program.outputs for leaf in graph.reads[fetch.id]]

        def rebuilt(types: dict[int, Type]) -> Candidate:
            return replace(
                fresh, text=cut(graph, ops, outputs, bake="weights", facts=Facts(types)).text
            )

        types = {
            leaf: replace(declared, shape=shrink(declared.shape))
            for leaf, declared in graph.types.items()
            if declared.kind == "tensor" and leaf in graph.definer
            if not graph.is_literal(graph.ops[graph.definer[leaf]])
        }
        rebuilt(types).save(self.folder)
        try:
            with Engine(self.store, self.host) as engine:
                engine.timeout = self.options.timeout
                model = load_model(engine, self.folder / "model.json")
                (trace,) = record(engine, model, [Sample("", fresh.inputs)], self.options).traces
        except OpdiffError:
            return None
        ran = [op for op in model.graph.program.body.ops if model.graph.is_computation(op)]
        for op, twin in zip(ops, ran, strict=True):
            for leaf, new in zip(graph.writes[op.id], model.graph.writes[twin.id], strict=True):
                ref, declared = trace.first.get(new), types.get(leaf)
                if ref and declared and len(ref.shape) == len(declared.shape):
                    shape = (
                        -1 if n < 0 else size
                        for n, size in zip(declared.shape, ref.shape, strict=True)
                    )
                    types[leaf] = replace(declared, shape=tuple(shape))
        return rebuilt(types)

    def shrink(self, candidate: Candidate, style: int, kept: set[str]) -> Candidate:
        """Sizes stay as they are where they are also given by values, or inside a block."""
        graph = parse_graph(candidate.text)
        if (
            kept
            or any(op.blocks for op in graph.ops)
            or any(t.kind == "array" for t in graph.types.values())
        ):
            return candidate
        tried: list[dict[int, int]] = []
        while len(tried) < _SHRINK_ATTEMPTS:
            shapes = [array.shape for array in candidate.arrays.values()]
            sizes = next((s for s in synthetic.shrinkings(shapes) if s not in tried), None)
            if sizes is None:
                break
            tried.append(sizes)
            smaller = self.resized(candidate, sizes, style, kept)
            if smaller and self.fails(smaller):
                candidate = smaller
        return candidate
