"""The six stages of a check, the one that `fix` adds, and their order.

The first five make a fixed first pass, and `compare` does the adaptive rest. `repair` needs nothing
of those last two, and runs beside them. A Prefect flow wraps each stage in a task.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from opdiff.diagnose import strategies
from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.diagnose.first_pass import FirstPass, measure_export, measure_file
from opdiff.diagnose.investigate import investigate
from opdiff.diagnose.remarks import remarks
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.engine.threads import side_by_side
from opdiff.errors import OpdiffError
from opdiff.jobs.builds import build, builds
from opdiff.jobs.export import Export, ExportCut, Recipe
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import FindGpu
from opdiff.jobs.load import Index
from opdiff.jobs.repair import PrepareStitching
from opdiff.limits import PROBED_PHOTOGRAPHS
from opdiff.options import Options
from opdiff.probe import screening, user_code
from opdiff.probe.converter import converter_needed, require_opset, why_no_converter
from opdiff.probe.exports import as_whole, export_model
from opdiff.probe.model import Model, load_model, with_program
from opdiff.probe.onnx_file import match_file, open_file
from opdiff.probe.prober import Prober
from opdiff.probe.recorder import record, symbolic_shapes
from opdiff.probe.recording import Recording
from opdiff.program import generate, trim
from opdiff.program.arrays import touches_array
from opdiff.program.cut import Cut
from opdiff.program.given import Given, read_given
from opdiff.program.inputs import Sample
from opdiff.program.metadata import CHARACTER, read_dictionary
from opdiff.repair.convert import Converted, convert
from opdiff.repair.names import require_renamable
from opdiff.repair.opsets import first_opset
from opdiff.targets import TARGETS, Target, runnable


@dataclass(frozen=True, eq=False)
class Intake:
    """A sound request, with what it names. ``samples`` are the given ones to trace."""

    request: Request
    model: Model
    target: Target
    given: Given
    samples: list[Sample]
    chosen: list[int]


def _probed(given: Given, options: Options) -> int:
    """On how many of the given samples every op is probed."""
    return options.probe_samples or len(given.samples) - given.photographs + PROBED_PHOTOGRAPHS


@dataclass(frozen=True, eq=False)
class Cuts:
    """Each op's plain cut. ``no_converter`` says why paddle2onnx cannot export any, if so."""

    intake: Intake
    by_op: dict[int, Cut]
    no_converter: str


@dataclass(frozen=True, eq=False)
class Exported:
    """The whole export, with the recipe and the options that it turned out to need.

    There is no export if `fix` was told to leave the diagnosis out, or has no paddle2onnx.
    """

    cuts: Cuts
    export: Export | Failure | None
    recipe: Recipe
    options: Options
    notes: tuple[str, ...] = ()


def load(engine: Engine, request: Request) -> Intake:
    """Read the model and the inputs, and refuse whatever is wrong with the request."""
    options = request.options
    engine.timeout, engine.redo = options.timeout, request.redo
    user_code.use_libraries(engine, options.op_libraries)
    lowerings = user_code.read_lowerings(engine, request.fix.lowerings)
    model = load_model(engine, request.model, request.weights)
    model = replace(model, translated_names=request.translated_names, user_lowerings=lowerings)
    target = find_target(engine, options)
    builds(*(each.library for each in runnable(request.fix.targets)))
    if not model.graph.program.outputs:
        raise OpdiffError(
            f"{model.files.program} has no outputs. Save an inference model with "
            "paddle.jit.save, and give that."
        )
    if request.fix.end_before:
        ends = strategies.select(model.graph, request.fix.end_before)
        model = with_program(engine, model, trim.end_before(model.graph, ends))
    if request.fix.pin:
        model = with_program(engine, model, trim.pin(model.graph, request.fix.pin))
    if request.fix.rename:
        require_renamable(model, request.fix.rename)
    if request.output:
        request = _with_dictionary(request)
    signature = model.graph.program.signature
    given = read_given(request.sources, model.files.program, signature, options.shapes)
    if not given.samples:
        next(generate.generate(model.graph, options))
    # Of too many, the others are chosen once their outputs have been compared.
    traced = given.samples[: 1 if len(given.samples) > _probed(given, options) else None]
    samples = [read() for read in traced]
    chosen = strategies.select(model.graph, options.ops)
    if request.onnx and (chosen or options.strategy != "all"):
        raise OpdiffError("--onnx checks every region of the file. Drop --ops and --strategy.")
    return Intake(request, model, target, given, samples, chosen)


def _with_dictionary(request: Request) -> Request:
    """The request with the dictionary of a recogniser's config in its metadata."""
    fix, config = request.fix, request.config()
    if config is None or CHARACTER in fix.metadata:
        return request
    try:
        entries = read_dictionary(config) | fix.metadata
    except OpdiffError as error:
        note = f"The file's metadata has no dictionary from the model's config. {error}"
        return replace(request, file_notes=(note,))
    return replace(request, fix=fix.model_copy(update={"metadata": entries}))


def find_target(engine: Engine, options: Options) -> Target:
    target = TARGETS[options.provider]
    if not target.gpu:
        build(target.library)
        return target
    found = engine.one(FindGpu(), "looking for a GPU")
    if isinstance(found, Failure):
        raise OpdiffError(f"The GPU is not usable: {found.message}")
    return target.on(found.name, options.tf32)


def index(engine: Engine, intake: Intake) -> Cuts:
    """Cut every op out alone, so that equal ops share one probe. See if paddle2onnx works."""
    indexed = engine.one(Index(intake.model.program, intake.model.graph), "indexing")
    assert not isinstance(indexed, Failure)
    by_op, why_none = indexed.cuts(), why_no_converter(engine, intake.model.graph)
    if why_none and not (intake.request.output or intake.request.onnx):
        raise converter_needed(why_none, "check")
    return Cuts(intake, by_op, why_none)


def export(engine: Engine, cuts: Cuts) -> Exported:
    """Convert the whole model, then each op's cut at the opset that the whole has."""
    intake = cuts.intake
    options, graph = intake.request.options, intake.model.graph
    recipe = Recipe(options.opset, options.optimize, options.fp16)

    def export_cuts(recipe: Recipe) -> list[Export | Failure]:
        # The cut of an op on tensor arrays depends on their length, which only a run shows.
        jobs = [
            ExportCut(cuts.by_op[op].text, (), recipe, ops=(op,))
            for op in intake.chosen or cuts.by_op
            if not touches_array(graph, graph.ops[op])
        ]
        return engine.run(jobs, "exporting probes")

    if cuts.no_converter and not intake.request.onnx:
        return Exported(cuts, None, recipe, options)
    if not intake.request.fix.diagnosis:
        # `repair` starts with these, and Paddle's first run leaves a worker free for them.
        export_cuts(Recipe(first_opset(graph, options.opset)[0]))
        return Exported(cuts, None, recipe, options)
    if intake.request.onnx:
        given = open_file(engine, intake.model, intake.request.onnx)
        exported = Exported(cuts, given, replace(recipe, opset=given.opset), options)
        if cuts.no_converter:
            note = f"{cuts.no_converter}, so the file is not compared with a fresh export."
            exported = replace(exported, notes=(note,))
        if not given.float16 or any(t.dtype == "float16" for t in graph.program.types.values()):
            return exported
        note = "The file was converted to float16, so that type's tolerance applies."
        halved = options.model_copy(update={"fp16": True})
        return replace(exported, options=halved, notes=(*exported.notes, note))

    whole = export_model(engine, intake.model, recipe)
    if isinstance(whole, Failure):
        require_opset(engine, graph, recipe.opset)
    found = [whole, *(export_cuts(recipe) if isinstance(whole, Failure) else ())]
    recipe = replace(recipe, opset=max(export.opset or recipe.opset for export in found))
    if options.strategy == "all":
        export_cuts(recipe)
    notes = remarks(engine, intake.model, whole, recipe, intake.request.out)
    return Exported(cuts, whole, recipe, options, tuple(notes))


def infer_paddle(engine: Engine, intake: Intake) -> Recording:
    """Run the model in Paddle, and record every value."""
    options, given = intake.request.options, intake.given
    recording = record(engine, intake.model, intake.samples, options, given.preparation)
    notes = [*intake.request.notes, *given.notes]
    if intake.samples and (options.ranges or (options.shapes and not given.photographs)):
        notes.append("Shapes and ranges apply to generated inputs only, and were not used.")
    pictures = given.photographs or recording.samples[0].painted
    recording = replace(
        recording,
        notes=(*notes, *recording.notes),
        preparation=given.preparation if pictures else None,
    )
    if len(given.samples) > len(intake.samples) and recording.complete:
        answers = screening.run_paddle(engine, intake.model, given.samples)
        recording = replace(recording, answers=answers, probed=(0,))
    if intake.request.onnx or not (intake.request.fix.diagnosis or intake.request.fix.pin):
        return recording
    return replace(recording, symbolic_shapes=symbolic_shapes(engine, intake.model))


def _prober(
    engine: Engine, recording: Recording, exported: Exported
) -> tuple[Prober, list[screening.Comparison]]:
    """Of many samples, it has those on which the export is worst. Their comparison comes too."""
    cuts, intake = exported.cuts, exported.cuts.intake
    prober = Prober(
        engine, recording, cuts.by_op, exported.recipe, intake.target, exported.options,
        no_converter=cuts.no_converter,
    )  # fmt: skip
    export, screened = exported.export, []
    if not recording.answers:
        return prober, []
    if isinstance(export, Export):
        whole = match_file(prober, export)[0] if intake.request.onnx else as_whole(prober, export)
        screened = screening.compare_all(prober, whole)
    count = _probed(intake.given, intake.request.options)
    chosen = screening.samples_to_probe(recording, screened, count)
    return screening.with_samples(prober, chosen), screened


def infer_onnx(engine: Engine, recording: Recording, exported: Exported) -> FirstPass:
    """Run the whole export, and each op alone on Paddle's operands."""
    intake, export = exported.cuts.intake, exported.export
    prober, screened = _prober(engine, recording, exported)
    if intake.request.onnx and isinstance(export, Export):
        first = measure_file(prober, export)
    else:
        first = measure_export(prober, export, intake.chosen)
    return replace(first, screened=tuple(screened))


def compare(engine: Engine, exported: Exported, first: FirstPass) -> Diagnosis:
    """Judge the measurements, follow up whatever differs, and name the culprits."""
    diagnosis = investigate(exported.cuts.intake.request, first, exported.notes)
    for op, finding in diagnosis.findings.items():
        if finding.status != "passed":
            engine.log(f"opdiff: op {op} is {finding.status}, by the rule {finding.rule}\n")
    return diagnosis


def repair(engine: Engine, recording: Recording, exported: Exported) -> Converted:
    """Make a file of the model, and prove it."""
    prober, _ = _prober(engine, recording, exported)
    return convert(prober, exported.cuts.intake.request.fix)


@dataclass(frozen=True)
class Stages:
    load: Callable[[Engine, Request], Intake] = load
    index: Callable[[Engine, Intake], Cuts] = index
    export: Callable[[Engine, Cuts], Exported] = export
    infer_paddle: Callable[[Engine, Intake], Recording] = infer_paddle
    infer_onnx: Callable[[Engine, Recording, Exported], FirstPass] = infer_onnx
    compare: Callable[[Engine, Exported, FirstPass], Diagnosis] = compare
    repair: Callable[[Engine, Recording, Exported], Converted] = repair


PLAIN_STAGES = Stages()


def run_stages(
    engine: Engine, request: Request, stages: Stages = PLAIN_STAGES
) -> tuple[Diagnosis, Converted | None]:
    """The model is converted only if the request has an output."""
    intake = stages.load(engine, request)
    preparing = [PrepareStitching(intake.model.digest)] if request.output else []
    prepared = engine.start(preparing, "preparing to stitch")
    recording, exported = side_by_side(
        lambda: stages.infer_paddle(engine, intake),
        lambda: stages.export(engine, stages.index(engine, intake)),
    )
    results = side_by_side(
        lambda: stages.compare(engine, exported, stages.infer_onnx(engine, recording, exported)),
        lambda: stages.repair(engine, recording, exported) if request.output else None,
    )
    prepared()
    return results
