"""Check one model. The order of the stages is written here, once, for every engine."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opdiff import __version__
from opdiff.errors import LostError, OpdiffError, StoreError
from opdiff.flows.engine import Engine
from opdiff.flows.steps import (
    assemble,
    assess,
    blame,
    context,
    control,
    declarations,
    impact,
    instability,
    loading,
    lost,
    probes,
    remedies,
    reruns,
    shipped,
    strategies,
    unexportable,
)  # fmt: skip
from opdiff.flows.steps.case import BAD, Case, Outcome
from opdiff.flows.steps.whole import Whole, start_export, start_taps
from opdiff.judge.rules import describe, worst
from opdiff.judge.shapes import broken_declarations, broken_symbolic
from opdiff.options import Options
from opdiff.program.inputs import Source
from opdiff.program.model import FETCH
from opdiff.report import schema
from opdiff.report.files import prepare_out, write_report
from opdiff.runtimes.builds import builds, cpu_device
from opdiff.runtimes.failure import Failure
from opdiff.tasks import index, infer_onnx, infer_paddle
from opdiff.tasks.export import Export, Settings

RUN_FILE = "run.json"
_ATTEMPTS = 4


@dataclass(frozen=True)
class Request:
    """One check. ``name`` identifies the model from run to run; its path does by default."""

    model: Path
    options: Options
    inputs: Source | Sequence[Source] | None = None
    onnx: Path | None = None
    out: Path | None = None
    name: str | None = None
    keep_exports: Path | None = None


@dataclass
class _Run:
    """What the stages found about the model as a whole."""

    whole: Whole | None = None
    export_failure: Failure | None = None
    ends: list[Outcome] = field(default_factory=list)
    proof: schema.Proof | None = None
    search: schema.Search | None = None
    matching: schema.Matching | None = None
    unstable: list[schema.Instability] = field(default_factory=list)


def check_model(engine: Engine, request: Request) -> schema.Report:
    """Check a model, and write its reports if the request names a folder for them."""
    with _logging(engine, request.out):
        for _ in range(_ATTEMPTS):
            try:
                report = _check(engine, request)
                break
            except LostError:
                engine.restart()
        else:
            raise StoreError(
                f"Content keeps vanishing from the store {engine.store.root}. Is it being pruned, "
                "or is its disk failing? Give another folder with --store."
            )
    if request.out:
        places = {"store": engine.store.root, "model": request.model.absolute(), "cwd": Path.cwd()}
        run = {"format": schema.FORMAT, **{name: str(path) for name, path in places.items()}}
        write_report(report, request.out, {RUN_FILE: json.dumps(run)})
    return report


@contextlib.contextmanager
def _logging(engine: Engine, out: Path | None) -> Iterator[None]:
    """Send the libraries' own output to a file."""
    if out is None:
        yield
        return
    lock = threading.Lock()
    with prepare_out(out) as file:

        def log(text: str) -> None:
            with lock, contextlib.suppress(OSError, ValueError):
                file.write(text.encode(errors="replace"))

        engine.log = log
        yield


def open_case(engine: Engine, model_path: Path, options: Options) -> Case:
    """The load and index stages."""
    engine.timeout = options.timeout
    model = loading.load_model(engine, model_path)
    (indexed,) = engine.run([index.index(model.graph, model.program)], "indexing", show=True)
    device = cpu_device()
    if options.provider == "cuda":
        (found,) = engine.run([infer_onnx.gpu()], "looking for a GPU")
        if failure := Failure.of(found):
            raise OpdiffError(f"The GPU is not usable: {failure.message} Use --provider cpu.")
        device = found["device"]
    settings = Settings(options.opset, options.optimize, options.fp16)
    runtime = infer_onnx.Runtime(
        options.provider, device, options.tf32 and options.provider == "cuda"
    )
    return Case(engine, options, model, index.read_probes(indexed), settings, runtime)


def _check(engine: Engine, request: Request) -> schema.Report:
    case, run = open_case(engine, request.model, request.options), _Run()
    given = loading.choose_samples(case, request.inputs)
    chosen = strategies.select(case.graph, case.options.ops)
    if request.onnx:
        if chosen or case.options.strategy != "all":
            raise OpdiffError("--onnx checks every region of the file. Drop --ops and --strategy.")
        run.whole = shipped.open_file(case, request.onnx)
        loading.record(case, given)
        _check_file(case, run, request.onnx)
    else:
        exporting = start_export(case, case.settings)
        loading.record(case, given)
        _check_export(case, run, exporting(), chosen)
    if case.options.repeat > 1:
        run.unstable = instability.find_unstable(case, request.onnx is not None)
    culprits = _explain(case, run, request)
    if request.keep_exports:
        probes.save_exports(case, run.whole.export if run.whole else None, request.keep_exports)
    return _report(case, run, request, culprits)


def _check_export(case: Case, run: _Run, exported: Whole | Failure, chosen: list[int]) -> None:
    """Check the converter's export: whole, and op by op."""
    engine, strategy = case.engine, case.options.strategy
    symbolic = engine.start([infer_paddle.symbolic_shapes(case.model.program)], "inferring shapes")
    complete = not any(trace.stopped for trace in case.traces)
    whole = exported if isinstance(exported, Whole) else None
    if strategy != "all" and not (whole and complete):
        case.notes.append(
            f"The model cannot run whole, so probes stood in for the {strategy} search."
        )
        if strategy == "traverse":
            chosen = strategies.upstream_of(case.graph, chosen)
        strategy = "all"
    ops = chosen or strategies.computations(case.graph)
    if isinstance(exported, Failure):
        run.export_failure = exported
        tried = probes.export_plans(case, [probes.Plan(op) for op in ops])
        opsets = [e.opset for found in tried for _, _, e in found if isinstance(e, Export)]
        case.settings = replace(case.settings, opset=max([case.settings.opset, *opsets]))
    else:
        case.settings = replace(case.settings, opset=exported.export.opset)
        if exported.export.objects[1:]:
            case.notes.append(
                "The weights are too large for paddle2onnx to write itself, so they were exported "
                "as inputs and attached as ONNX external data."
            )
    waits = _start_whole(case, whole, taps=strategy == "all") if whole and complete else None
    if strategy == "all":
        declarations.probe_and_settle(case, ops, show=True)
        control.settle(case)
        blame.warn_of_misread_attributes(case)
    control.confirm_stepping(case)
    _check_symbolic(case, symbolic()[0].get("texts", []))
    if waits:
        run.ends = waits()
    elif run.export_failure and complete and not chosen:
        whole = unexportable.export_the_rest(case, run.export_failure)
        if whole:
            start_taps(case, whole)()
    run.whole = whole
    if whole is None or not complete:
        return
    context.confirm(case, whole)
    if any(outcome.status == "failed" for outcome in run.ends):
        context.check_fetches(case, whole)
    context.inspect_jumps(case, whole)
    run.search = schema.Search(strategy=strategy)
    if strategy == "linear":
        strategies.linear(case, whole)
    elif strategy == "traverse":
        run.search = strategies.traverse(case, whole, chosen)
    _prove(case, run, whole, search=not chosen)


def _start_whole(case: Case, whole: Whole, *, taps: bool) -> Callable[[], list[Outcome]]:
    """Run the export untouched, and with every value tapped, while the probes go on."""
    subjects = [whole.ends(sample, ()) for sample in range(len(case.traces))]
    untouched = assess.begin(case, subjects, "running the model")
    tapped = start_taps(case, whole) if taps else None

    def wait() -> list[Outcome]:
        if tapped:
            tapped()
        return untouched()

    return wait


def _check_file(case: Case, run: _Run, path: Path) -> None:
    """Check an ONNX file that the user brought."""
    assert run.whole is not None
    case.settings = replace(case.settings, opset=run.whole.export.opset)
    if any(trace.stopped for trace in case.traces):
        return
    run.whole, run.matching = shipped.match(case, run.whole)
    wait = _start_whole(case, run.whole, taps=True)
    shipped.check_regions(case, run.whole, path)
    run.ends = wait()
    _prove(case, run, run.whole, search=True)


def _prove(case: Case, run: _Run, whole: Whole, *, search: bool) -> None:
    """Account for every difference at the outputs, or say that some is left."""
    agree = bool(run.ends) and all(outcome.good for outcome in run.ends) and not case.random_ops()
    outcomes = run.ends
    if not agree or case.with_status("culprit"):
        outcomes, aside = context.hunt(case, whole, allowed=search)
        if not agree and all(outcome.good for outcome in outcomes):
            context.weigh_warnings(case, whole, aside)
    if case.with_status("culprit") or not all(outcome.good for outcome in outcomes):
        run.proof = context.proof(case, outcomes)
    _note_rounding(case, outcomes)
    if run.search:
        run.search.taps = list(dict.fromkeys(case.tapped))


def _note_rounding(case: Case, outcomes: list[Outcome]) -> None:
    rounded = (d for o in outcomes if o.status == "rounding" for d in o.differences.values())
    if difference := worst(rounded):
        case.notes.append(
            f"At the outputs {describe(difference)}. That is rounding: Paddle's own result is "
            "about as far from a float64 run."
        )


def _check_symbolic(case: Case, texts: list[str]) -> None:
    if len(texts) != len(case.graph.ops):
        case.notes.append(
            "Paddle's symbolic shape inference failed, so its shapes were not compared."
        )
        return
    declared = broken_declarations(case.graph, case.traces)
    for trace in case.traces:
        for op, broken in broken_symbolic(case.graph, trace, dict(enumerate(texts))).items():
            if op not in declared:
                case.warn(op, "shape", f"{broken}.")


def _explain(case: Case, run: _Run, request: Request) -> list[schema.Culprit]:
    culprits = assemble.culprits(case)
    if not culprits:
        return []
    impact.detail(case, culprits)
    if run.whole and run.ends:
        impact.weigh(case, run.whole, run.ends, culprits)
    lasting = {
        op: culprit
        for op, culprit in culprits.items()
        if culprit.kind != "timeout" and culprit.op != FETCH
    }
    remedies.name_components(case, lasting, request.onnx is not None)
    if case.options.remedies and not any(trace.stopped for trace in case.traces):
        if request.onnx:
            remedies.refresh(case, lasting)
        else:
            remedies.find_remedies(case, lasting, request.out)
        lost.find_lost(case, lasting)
    return list(culprits.values())


def _verdict(case: Case, run: _Run, counts: schema.Counts) -> tuple[schema.Verdict, str]:
    number = len(case.with_status("culprit"))
    named = f"{number} culprit{'s' * (number != 1)}" if number else "no cause was found"
    failure = run.export_failure
    if failure and (number or failure.kind not in assess.NO_EVIDENCE):
        return "export_failure", f"The model does not export: {named}."
    if any(outcome.status == "failed" for outcome in run.ends):
        return "runtime_failure", f"ONNX Runtime cannot run the export: {named}."
    if number:
        return "mismatch", f"The export disagrees with Paddle: {named}."
    if run.proof and run.proof.outputs_agree is False:
        return "mismatch", "The outputs differ, and no cause was found."
    unknown = [assess.explain(o) for o in run.ends if o.status == "unknown"]
    case.doubts += [f"The whole model could not be checked. {text}" for text in unknown]
    case.doubts += [f"The export did not finish. {failure.message}"] if failure else []
    compared = any(outcome.differences for outcome in run.ends)
    undecided = run.proof is not None and run.proof.outputs_agree is None
    if counts.unchecked or case.doubts or undecided or not compared:
        return "inconclusive", "No fault was found, but not everything could be checked."
    if any(outcome.status in BAD for outcome in run.ends):
        return "match", "The export is right; its outputs differ only as the warnings explain."
    return "match", "The export is right."


def _report(
    case: Case, run: _Run, request: Request, culprits: list[schema.Culprit]
) -> schema.Report:
    roots = assemble.roots(case)
    rows = assemble.op_results(case, roots, bool(case.accumulated))
    counts = assemble.counts(case, rows)
    verdict, summary = _verdict(case, run, counts)
    model, options = case.model, case.options
    kind = "legacy" if model.files.legacy else f"PIR {case.graph.program.header['version']}"
    return schema.Report(
        verdict=verdict, summary=summary, culprits=culprits, warnings=assemble.warnings(case),
        counts=counts, ops=rows, roots=roots, inputs=assemble.inputs(case),
        model=schema.ModelInfo(path=str(model.files.program), format=kind, digest=model.digest),
        export=schema.ExportInfo(
            opset_requested=options.opset, opset=case.settings.opset, optimize=options.optimize,
            fp16=options.fp16, onnx=str(request.onnx) if request.onnx else None,
            failure=run.export_failure.message if run.export_failure else None,
        ),
        runtime=schema.RuntimeInfo(
            provider=options.provider, providers_used=sorted(case.providers),
            device=case.runtime.device, tf32=case.runtime.tf32,
            failure=assemble.first_failure(run.ends),
        ),
        versions={"opdiff": __version__, **{name: b.version for name, b in builds().items()}},
        options=options.model_dump(mode="json"), outputs=assemble.outputs(run.ends),
        proof=run.proof, search=run.search, matching=run.matching, instability=run.unstable,
        reruns=reruns.explain_reruns(case, request.name or str(model.files.program.resolve())),
        notes=assemble.notes(case),
    )  # fmt: skip
