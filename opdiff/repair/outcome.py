"""Put a repair, or the dry run of one, into the report."""

import shlex
from dataclasses import replace
from pathlib import Path

from opdiff.diagnose import assemble
from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.diagnose.effects import effects_of
from opdiff.diagnose.request import Request
from opdiff.jobs.export import Recipe
from opdiff.options import FIX_OPSET, LOWEST_FIX_OPSET
from opdiff.program.model import Json
from opdiff.repair import describe, retype
from opdiff.repair.mend import obstacles, strict
from opdiff.repair.mended import Mended
from opdiff.repair.search import needing_fragments, search
from opdiff.report import schema


def _fix_command(request: Request) -> str:
    words = ["opdiff", "fix", request.as_given(request.model), "--output", "model.onnx"]
    for source in (source for source in request.sources if isinstance(source, str | Path)):
        words += ["--inputs", request.as_given(source)]
    if (opset := request.options.opset) >= LOWEST_FIX_OPSET and opset != FIX_OPSET:
        words += ["--opset", str(opset)]
    if (provider := request.options.provider) != "cpu":
        words += ["--provider", provider]
    return shlex.join(words)


def dry_run(diagnosis: Diagnosis) -> Json:
    """The report's fields for a check: what `fix` would use for each culprit, on these samples."""
    checked, request = strict(diagnosis.first.prober), diagnosis.request
    fields: Json = {"fix_command": _fix_command(request)}
    wanted = diagnosis.culprits and request.options.remedies and not request.onnx
    if not (wanted and checked.recording.complete):
        return fields
    asked = request.options.opset
    recipe = Recipe(asked if asked >= LOWEST_FIX_OPSET else FIX_OPSET)
    types = retype.true_types(checked.recording, pinned=False)
    prober = retype.retyped(replace(checked, recipe=recipe), checked.recording, types)
    ops = sorted(set(diagnosis.having("culprit")).intersection(needing_fragments(prober.graph)))
    choices = search(prober, ops, exact=ops)
    stuck = [describe.obstacle(op, why) for op, why in obstacles(prober.graph)]
    stuck += [
        describe.unmended(prober.graph.ops[op], choice.attempts)
        for op, choice in choices.items()
        if choice.chosen is None
    ]
    repairs = [r for r in describe.repairs(diagnosis, choices) if all(r.id != s.id for s in stuck)]
    return fields | {"repairs": repairs, "unmended": stuck}


def fix_fields(mended: Mended, written: list[Path], given: int) -> Json:
    """The effects are those on the user's samples, which are the first ``given`` of the proof."""
    recording = mended.prober.recording
    fix = schema.Fix(
        status=mended.status, message=mended.message, files=list(map(str, written)),
        opset=mended.prober.recipe.opset, opset_reason=mended.opset_reason,
        samples=assemble.inputs(recording), unvaried_axes=assemble.unvaried_axes(recording),
        outputs=assemble.outputs(mended.ends), notes=mended.notes,
        effects=effects_of(mended.prober, mended.ends[:given], mended.screened),
        screening=assemble.screening(recording, mended.screened),
        float16_ops=mended.float16_ops, float32_ops=mended.float32_ops,
    )  # fmt: skip
    return {"fix": fix, "repairs": mended.repairs, "unmended": mended.unmended}
