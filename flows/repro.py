"""Write a folder for a bug report: a culprit as a model of its own, verified to still fail."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from opdiff.errors import LostError, OpdiffError
from opdiff.flows.check import RUN_FILE, Request, check_model, open_case
from opdiff.flows.engine import Engine
from opdiff.flows.local import direct_engine
from opdiff.flows.steps import loading, probes, remedies
from opdiff.flows.steps.case import Case, Finding
from opdiff.flows.steps.whole import Whole, start_export
from opdiff.judge.rules import tolerance_for
from opdiff.options import Options
from opdiff.program import generate, synthetic
from opdiff.program.cut import Facts, cut
from opdiff.program.graph import parse_graph
from opdiff.program.inputs import Sample, read_samples
from opdiff.program.model import Type
from opdiff.program.weights import Array, write_weights
from opdiff.report import bug_report
from opdiff.report.files import read_report, write_files, writing_to
from opdiff.report.schema import Culprit, Report
from opdiff.runtimes.host import Host
from opdiff.store.keys import array_key
from opdiff.store.store import Store

_SHRINK_ATTEMPTS = 40
_CARRIED_OVER = {"optimize", "fp16", "provider", "tf32", "tolerance", "op_tolerances"}
# A synthetic operand may keep a loop from ending.
_TIMEOUT_S = 10


@dataclass(frozen=True)
class _Candidate:
    """A program, and an array for each of its inputs and weights, by name."""

    text: str
    inputs: dict[str, Array]
    weights: dict[str, Array]

    @property
    def arrays(self) -> dict[str, Array]:
        return self.inputs | self.weights

    def save(self, folder: Path) -> None:
        with writing_to(folder):
            (folder / "model.json").write_text(self.text)
            (folder / "model.pdiparams").unlink(missing_ok=True)
            if self.weights:
                write_weights(folder / "model.pdiparams", self.weights.values())
            np.savez(folder / "inputs.npz", allow_pickle=False, **self.inputs)


def _places(out_dir: Path) -> dict[str, Path]:
    try:
        run = json.loads((out_dir / RUN_FILE).read_bytes())
        return {name: Path(run[name]) for name in ("store", "model", "cwd")}
    except (OSError, ValueError, KeyError, TypeError):
        raise OpdiffError(
            f"{out_dir / RUN_FILE} is missing or damaged. Run the check again."
        ) from None


def _sample(case: Case, report: Report, number: int, cwd: Path) -> Sample:
    """The check's inputs again: from the store, their file or their seed."""
    wanted, signature = report.inputs[number], case.graph.program.signature
    keys = {name: array.digest for name, array in wanted.arrays.items()}
    try:
        return Sample(
            wanted.source, {n: case.engine.store.get_value(k)[0] for n, k in keys.items()}
        )
    except LostError:
        first = cwd / report.inputs[0 if wanted.source.startswith("resized") else number].source
    found = (
        read_samples(first, signature)
        if first.exists()
        else generate.generate(case.graph, case.options)
    )
    for base in found:
        for sample in (base, *generate.vary(base, signature)):
            if {name: array_key(array) for name, array in sample.arrays.items()} == keys:
                return sample
    raise OpdiffError(f"The inputs ({wanted.source}) have changed since the check. Run it again.")


def _isolate(case: Case, culprit: Culprit) -> tuple[_Candidate, set[str]]:
    """The culprit with its real operands, and the names of those that only describe shapes."""
    finding = Finding(
        culprit.id,
        "culprit",
        kind=culprit.kind,
        subgraph=culprit.subgraph,
        baked=culprit.constants_baked,
    )
    plan, trace, graph = remedies.plan_of(case, finding), case.traces[0], case.graph
    step = trace.step(plan.op, tuple(culprit.iteration))
    probe = probes.cut_for(case, plan, step)
    known = case.sources(plan.ops, 0, tuple(culprit.iteration)) if step else {}
    arrays, shapes_only = {}, set()
    for name, leaf, item in (*probe.inputs, *probe.weights):
        if ref := known.get(graph.home(leaf)) or trace.first.get(leaf):
            case.engine.provide("values", [ref.pick(item).key])
            arrays[name] = case.engine.store.get_value(ref.pick(item).key)[0]
        else:
            declared = graph.types[leaf]
            arrays[name] = synthetic.draw(
                1, declared.dtype, tuple(n if n >= 0 else 2 for n in declared.shape), 0
            )
        if graph.definer.get(leaf) in graph.from_shapes:
            shapes_only.add(name)
    inputs, weights = (
        {port.name: arrays[port.name] for port in ports} for ports in (probe.inputs, probe.weights)
    )
    return _Candidate(probe.text, inputs, weights), shapes_only


class _Bench:
    """Checks candidates, with opdiff's own referees, in a store that is thrown away."""

    def __init__(self, host: Host, scratch: Path, options: Options, culprit: Culprit) -> None:
        self.host, self.folder, self.culprit = host, scratch / "model", culprit
        self.store, self.options = Store.open(scratch / "store"), options

    def fails(self, candidate: _Candidate, remedies: bool = False) -> Report | None:
        """The candidate's report, if it shows the same fault."""
        candidate.save(self.folder)
        options = self.options.model_copy(update={"remedies": remedies})
        engine = Engine(self.store, self.host)
        try:
            report = check_model(
                engine, Request(self.folder / "model.json", options, [candidate.inputs])
            )
        except OpdiffError:
            return None
        finally:
            engine.close()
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
        self, candidate: _Candidate, sizes: dict[int, int], style: int, kept: set[str]
    ) -> _Candidate | None:
        """The candidate with other sizes. Paddle is run to learn the new types of its results."""
        graph = parse_graph(candidate.text)

        def shrink(shape: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(sizes.get(size, size) for size in shape)

        shapes = {name: shrink(array.shape) for name, array in candidate.arrays.items()}
        fresh = _synthesise(candidate, style, kept, shapes)
        ops = [op for op in graph.program.body.ops if graph.is_computation(op)]
        outputs = [leaf for fetch in graph.program.outputs for leaf in graph.reads[fetch.id]]

        def rebuilt(types: dict[int, Type]) -> _Candidate:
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
        engine = Engine(self.store, self.host)
        try:
            case = open_case(engine, self.folder / "model.json", self.options)
            loading.record(case, [Sample("", fresh.inputs)])
        except OpdiffError:
            return None
        finally:
            engine.close()
        ran = [op for op in case.graph.program.body.ops if case.graph.is_computation(op)]
        for op, twin in zip(ops, ran, strict=True):
            for leaf, new in zip(graph.writes[op.id], case.graph.writes[twin.id], strict=True):
                ref, declared = case.traces[0].first.get(new), types.get(leaf)
                if ref and declared and len(ref.shape) == len(declared.shape):
                    shape = (
                        -1 if n < 0 else size
                        for n, size in zip(declared.shape, ref.shape, strict=True)
                    )
                    types[leaf] = replace(declared, shape=tuple(shape))
        return rebuilt(types)

    def shrink(self, candidate: _Candidate, style: int, kept: set[str]) -> _Candidate:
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


def _synthesise(
    real: _Candidate, style: int, kept: set[str], shapes: dict[str, tuple[int, ...]] | None = None
) -> _Candidate:
    arrays = {
        name: array
        if name in kept
        else synthetic.draw(style, array.dtype.name, shapes[name] if shapes else array.shape, k)
        for k, (name, array) in enumerate(real.arrays.items())
    }
    return _Candidate(
        real.text, {n: arrays[n] for n in real.inputs}, {n: arrays[n] for n in real.weights}
    )


def _candidates(
    bench: _Bench, real: _Candidate, kept: set[str], real_data: bool
) -> Iterator[_Candidate]:
    if real_data:
        yield real
        return
    for style in range(synthetic.STYLES):
        if bench.fails(candidate := _synthesise(real, style, kept)):
            yield bench.shrink(candidate, style, kept)
            yield candidate


def _package(bench: _Bench, candidate: _Candidate, folder: Path, real_data: bool) -> bool:
    """Write the reproducer, and say whether its own script finds the fault."""
    report = bench.fails(candidate, remedies=True)
    if report is None or (twin := bench.twin(report)) is None:
        return False
    candidate.save(folder)
    options = bench.options
    settings = {
        "opset": report.export.opset, "optimize": options.optimize, "fp16": options.fp16,
        "provider": options.provider, "tf32": options.tf32, "timeout": 120,
        "tolerance": tolerance_for(options, twin.op),
    }  # fmt: skip
    write_files(
        folder, {"settings.json": json.dumps(settings, indent=1), "repro.py": bug_report.script()}
    )
    done = subprocess.run(
        [sys.executable, "-B", "repro.py"], cwd=folder, capture_output=True, text=True, check=False,
        env={**os.environ, "FLAGS_print_ir": "0"},
    )  # fmt: skip
    if done.returncode != 1 or "FAULT" not in done.stdout:
        return False
    engine = Engine(bench.store, bench.host)
    case = open_case(engine, folder / "model.json", options)
    if isinstance(whole := start_export(case, case.settings)(), Whole):
        probes.save_exports(case, whole.export, folder)
    engine.close()
    write_files(folder, {"README.md": bug_report.bug_report(report, twin, real_data, done.stdout)})
    return True


def write_repro(
    out_dir: Path, op_id: int, out: Path, *, real_data: bool, store: Path | None
) -> str:
    """Returns what to tell the user. Nothing is written unless the fault was reproduced."""
    report, places = read_report(out_dir), _places(out_dir)
    culprit = next((c for c in report.culprits if c.id == op_id), None)
    if culprit is None:
        ids = ", ".join(str(c.id) for c in report.culprits) or "none"
        raise OpdiffError(f"Op {op_id} is not a culprit. The culprits of {out_dir} are: {ids}.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise OpdiffError(f"{out} exists and is not an empty folder. Give a new one.")
    if culprit.component == "onnx_file":
        raise OpdiffError(
            f"A fresh export of op {op_id} does not have this fault, so it cannot be reproduced: "
            "it lies in the ONNX file alone. Export the model again."
        )
    checked = Options(**report.options)
    options = Options(
        **checked.model_dump(include=_CARRIED_OVER),
        opset=min(max(report.export.opset, 7), 23), timeout=min(checked.timeout, _TIMEOUT_S),
    )  # fmt: skip
    with Host() as host, tempfile.TemporaryDirectory(prefix="opdiff-repro-") as scratch:
        with direct_engine(store or places["store"], host) as engine:
            engine.restart()
            iterations = max([checked.iterations, *(k + 1 for k in culprit.iteration)])
            changes = {"vary_shapes": False, "iterations": iterations}
            case = open_case(engine, places["model"], checked.model_copy(update=changes))
            if case.model.digest != report.model.digest:
                raise OpdiffError(f"{places['model']} has changed since the check. Run it again.")
            loading.record(case, [_sample(case, report, culprit.sample or 0, places["cwd"])])
            real, kept = _isolate(case, culprit)
        bench = _Bench(host, Path(scratch), options, culprit)
        for number, candidate in enumerate(_candidates(bench, real, kept, real_data)):
            if _package(bench, candidate, folder := Path(scratch, str(number)), real_data):
                with writing_to(out):
                    shutil.copytree(folder, out, dirs_exist_ok=True)
                data = "YOUR REAL operands and weights" if real_data else "synthetic data only"
                return f"Wrote {out}, with {data}. Its repro.py fails while the fault exists."
        if not real_data and bench.fails(real):
            raise OpdiffError(
                f"Only your real data makes op {op_id} fail; no synthetic data did. "
                "Add --real-data to put its operands and weights in the reproducer."
            )
    raise OpdiffError(f"Op {op_id} does not fail as a model of its own, so there is no reproducer.")
