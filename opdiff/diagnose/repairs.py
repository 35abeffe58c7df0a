"""Put a conversion, or the dry run of one, into the report, beside the diagnosis."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from opdiff.command_line import command_line
from opdiff.diagnose import assemble
from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.diagnose.effects import effects_of
from opdiff.diagnose.request import Request
from opdiff.diagnose.summary import summarise_file
from opdiff.jobs.export import Recipe
from opdiff.options import FIX_OPSET, LOWEST_FIX_OPSET, Options
from opdiff.program.model import Json, Op, op_type
from opdiff.repair import deployed, opsets, retype, tables
from opdiff.repair.assembly import BY_INT8, FilePlan, loosened_tolerance, proving_runtime
from opdiff.repair.attempts import BULK_ELEMENTS, Grade
from opdiff.repair.candidates import PLAIN, USERS
from opdiff.repair.convert import Converted, obstacles, strict
from opdiff.repair.search import Choice, needing_fragments, search
from opdiff.report import schema
from opdiff.report.target_schema import Shortfall, Suitability, WayOut
from opdiff.targets import DEPLOYED, Target

_BY_STITCHING = "stitching"


def _identity(op: Op) -> Json:
    return {"id": op.id, "op": op.name, "occurrence": op.occurrence, "layer": op.layer}


def _account(
    diagnosis: Diagnosis,
    choices: Mapping[int, Choice],
    unwritable: Iterable[tuple[Op, str]],
    plan: FilePlan | None = None,
) -> Json:
    """The report's ``repairs`` and ``unmended``.

    A culprit that needs no other fragment is mended by stitching: by the wiring, by true types, or
    by being exported alone. One whose inexact fragment was accepted is not mended at all.
    """
    graph, target = diagnosis.recording.graph, diagnosis.first.prober.target
    named = [DEPLOYED[name] for name in diagnosis.request.fix.targets]
    chosen = {op: choice.chosen for op, choice in choices.items() if choice.chosen}
    accepted = {op for op, attempt in chosen.items() if attempt.inexact}
    culprits = (culprit for culprit in diagnosis.culprits if culprit.id not in accepted)
    found = {c.id: (_BY_STITCHING, c.message, c.error) for c in culprits}
    for op, by in (plan or FilePlan(chosen, {})).repairs(diagnosis.first.prober).items():
        first = choices[op].attempts[0]
        # The error of the finite elements says nothing of a NaN.
        nonfinite = any(
            d.issue == "nonfinite" for o in first.outcomes for d in o.differences.values()
        )
        found[op] = (
            by,
            first.problem,
            None if first.grade == Grade.RIGHT or nonfinite else first.error,
        )
        if first.misses and first.grade <= Grade.APPROXIMATE:
            found[op] = by, str(first.misses[0]), None
        elif first.grade <= Grade.APPROXIMATE and not first.suits([target]):
            found[op] = by, f"Older releases of {target.runtime} cannot run its export.", None
        elif first.grade == Grade.RIGHT and first.stored_elements > BULK_ELEMENTS:
            found[op] = by, f"Its export adds {first.stored_elements:,} numbers to the file.", None
        elif by == USERS.name and first.candidate is PLAIN and not first.problem:
            found[op] = by, "Its export is right too, and your lowering comes first.", None
        for other in (t for t in named if t != target and first.usable and not first.suits([t])):
            found[op] = by, first.objection(other), None
    stuck = {op.id: [schema.Tried(by=_BY_STITCHING, problem=why)] for op, why in unwritable}
    for op in sorted(choices.keys() - chosen.keys()):
        stuck[op] = [
            schema.Tried(by=a.candidate.name, problem=a.problem) for a in choices[op].attempts
        ]
    repairs = [
        schema.Repair(
            **_identity(graph.ops[op]), by=by, problem=problem, error_before=before,
            error_after=chosen[op].error if op in chosen and by != BY_INT8 else None,
        )
        for op, (by, problem, before) in sorted(found.items())
        if op not in stuck
    ]  # fmt: skip
    unmended = [schema.Unmended(**_identity(graph.ops[op]), tried=t) for op, t in stuck.items()]
    return {"repairs": repairs, "unmended": unmended}


def _opset_to_keep(request: Request) -> int | None:
    """A check's opset, unless `fix` cannot write it or starts there anyway."""
    opset = request.options.opset
    return opset if opset >= LOWEST_FIX_OPSET and opset != FIX_OPSET else None


def _generating_flags(options: Options) -> list[str]:
    """The flags that shape generated inputs."""
    words = ["--seed", str(options.seed)] if options.seed else []
    for flag, given in (("--shape", options.shapes), ("--range", options.ranges)):
        for name, numbers in given.items():
            listed = ",".join(map(str, numbers))
            words += [flag, f"{name}={listed}" if name else listed]
    return words


def _fix_command(request: Request) -> str:
    words = ["opdiff", "fix", request.as_given(request.model), "--output", "model.onnx"]
    words += ["--weights", str(request.weights)] if request.weights else []
    for source in (source for source in request.sources if isinstance(source, str | Path)):
        words += ["--inputs", request.as_given(source)]
    words += _generating_flags(request.options)
    for library in request.options.op_libraries:
        words += ["--op-library", str(library)]
    if opset := _opset_to_keep(request):
        words += ["--opset", str(opset)]
    if (provider := request.options.provider) != "cpu":
        words += ["--provider", provider]
    return command_line(words)


def dry_run(diagnosis: Diagnosis) -> Json:
    """The report's fields for a check: what `fix` would use for each culprit, on these samples."""
    checked, request = deployed.with_targets(strict(diagnosis.first.prober), ()), diagnosis.request
    fields: Json = {"fix_command": _fix_command(request)}
    wanted = diagnosis.culprits and request.options.remedies and not request.onnx
    if not (wanted and checked.recording.complete):
        return fields
    kept = _opset_to_keep(request)
    recipe = Recipe(kept or FIX_OPSET)
    types = retype.true_types(checked.recording, pinned=False)
    prober = retype.retyped(replace(checked, recipe=recipe), checked.recording, types)
    ops = sorted(set(diagnosis.having("culprit")).intersection(needing_fragments(prober.graph)))
    prober = replace(prober, doubted=frozenset(ops))
    choices = search(prober, ops, exact=ops)
    choices = opsets.without_later(prober, choices, ops) if kept else choices
    return fields | _account(diagnosis, choices, obstacles(prober.graph, kept))


def _suitability(converted: Converted, name: str, target: Target) -> Suitability:
    prober, proof, file = converted.prober, converted.proof, converted.file
    row = functools.partial(
        Suitability, target=name, runtime=target.runtime, named=target in prober.deployed
    )
    if target.library in {t.library for t in (prober.target, *prober.other_runtimes)} and file:
        return row(status="agreed")
    found = converted.conclusion.lacks if converted.conclusion.against == target else ()
    if proof and file:
        found = tuple(tables.lacks(prober.recording, proof.plan, file.export, target))
    lacks = [
        Shortfall(what=lack.what, ops=[_name(prober.graph.ops[op]) for op in lack.ops])
        for lack in found
    ]
    return row(status="no_file" if not file else "needs_for" if lacks else "not_run", lacks=lacks)


def _lacking(converted: Converted) -> Iterator[schema.Unmended]:
    """The ops that a table refuses. Each candidate that is right for one was held against it."""
    found, graph = converted.conclusion, converted.prober.graph
    if not (target := found.against):
        return
    for op, what in {op: lack.what for lack in found.lacks for op in lack.ops}.items():
        attempts = converted.choices[op].attempts if op in converted.choices else []
        lack = f"{target.runtime} lacks {what}."
        tried = [
            schema.Tried(by=a.candidate.name, problem=a.objection(target) or lack) for a in attempts
        ] or [schema.Tried(by=_BY_STITCHING, problem=lack)]
        yield schema.Unmended(**_identity(graph.ops[op]), tried=tried)


def _on_user_lowerings(converted: Converted) -> Iterator[str]:
    """A note for each lowering of the user's that was passed over, or that met no op."""
    graph, given = converted.prober.graph, converted.prober.recording.model.user_lowerings
    passed_over = {}
    for op, choice in sorted(converted.choices.items(), reverse=True):
        own = next((a for a in choice.attempts if a.candidate is USERS), None)
        if own and choice.chosen and choice.chosen is not own:
            why = own.problem or next(map(str, own.misses), "Another one suits the targets better.")
            passed_over[graph.ops[op].name] = f"op {op}. {why}"
    for name, reason in sorted(passed_over.items()):
        yield f"Your lowering of {name} is not used for {reason}"
    met = {op_type(graph.ops[op].name) for op in needing_fragments(graph)}
    if unmet := sorted(given.keys() - met):
        yield f"The model has no op that your lowering of {', '.join(unmet)} could replace."


def _name(op: Op) -> schema.OpName:
    return schema.OpName(id=op.id, op=op.name, occurrence=op.occurrence)


def fix_fields(
    diagnosis: Diagnosis,
    converted: Converted,
    written: Mapping[Path, str],
    ways_out: list[WayOut],
) -> Json:
    """The effects are those on the user's samples, which come first among those of the proof."""
    prober, proof, recording = converted.prober, converted.proof, converted.prober.recording
    ends, plan = (proof.ends, proof.plan) if proof else ([], FilePlan({}, {}))
    kept_in_float32 = [
        schema.KeptWide(**_identity(prober.graph.ops[op]), reason=reason)
        for op, reason in sorted(plan.kept_in_float32.items())
    ]
    limits = [
        schema.Limit(**_identity(prober.graph.ops[op]), case=miss.case, problem=miss.problem)
        for op, miss in (plan.limits if converted.file else ())
    ]
    options = prober.options.model_copy(update={"fp16": bool(plan.float16_ops)})
    summary = None
    if (file := converted.file) and not diagnosis.request.file_only:
        objects = tuple(written.values())[: len(file.export.objects)]
        summary = summarise_file(diagnosis, prober, file, objects)
    fix = schema.Fix(
        status=converted.conclusion.status, message=converted.conclusion.message,
        files=list(map(str, written)), opset=prober.recipe.opset, summary=summary,
        opset_reason=converted.opset_reason, samples=assemble.inputs(recording),
        unvaried_axes=assemble.unvaried_axes(recording), outputs=assemble.outputs(ends),
        effects=effects_of(prober, ends[: len(diagnosis.recording.samples)], converted.screened),
        screening=assemble.screening(recording, converted.screened),
        notes=[*converted.notes, *_on_user_lowerings(converted), *diagnosis.request.file_notes],
        precision=plan.precision,
        float16_ops=len(plan.float16_ops), float32_ops=kept_in_float32, limits=limits,
        runtime=proving_runtime(prober), loosened_tolerance=loosened_tolerance(options),
        targets=[_suitability(converted, *each) for each in DEPLOYED.items()], ways_out=ways_out,
        no_converter=prober.no_converter,
    )  # fmt: skip
    fields = _account(
        diagnosis, converted.choices, converted.obstacles, plan if converted.file else None
    )
    fields["unmended"] += _lacking(converted)
    # Without a search, nothing is known of what would mend the culprits.
    searched = recording.complete and not converted.obstacles
    return {"fix": fix, **fields} | ({} if searched else {"repairs": []})
