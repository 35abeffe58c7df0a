"""Find a setting under which paddle2onnx itself gets a culprit right, and print its command."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opdiff.diagnose.explain.changes import Change, cures, groups, switches
from opdiff.diagnose.explain.commands import paddle2onnx_command
from opdiff.diagnose.findings import Findings
from opdiff.diagnose.rules import context, unexportable
from opdiff.jobs.export import Recipe
from opdiff.limits import MAX_REMEDY_EXPORTS
from opdiff.options import OPSETS
from opdiff.probe.exports import export_whole, removable, stand_in
from opdiff.probe.prober import Prober
from opdiff.probe.whole import Whole
from opdiff.program.narrow import has_doubles
from opdiff.report.schema import Culprit, Remedy


def _other_opsets(prober: Prober) -> Iterator[Change]:
    recipe = prober.recipe
    for opset in sorted(OPSETS, key=lambda n: (abs(n - recipe.opset), -n))[1:]:
        yield Change(f"Export at opset {opset}.", replace(recipe, opset=opset), prober.target)


def find_remedies(
    prober: Prober, findings: Findings, culprits: Mapping[int, Culprit], out: Path | None
) -> None:
    """Offer the change that cures most culprits, after trying it on the whole model."""
    graph, found = prober.graph, groups(culprits)
    changes = [*switches(prober.recipe, prober.target), *_other_opsets(prober)]
    doubles = {c.op for c in culprits.values() if out and has_doubles(graph.ops[c.id].raw)}
    tried = [culprits[first] for first, *_ in found if culprits[first].op in doubles]
    narrowable = sorted(
        {c.op for c in tried if cures(prober, findings[c.id], [_narrowing(prober, [c.op])])}
    )
    changes += [_narrowing(prober, narrowable)] if narrowable else []
    cured: dict[Change, list[int]] = defaultdict(list)
    for first, *others in found:
        for change in cures(prober, findings[first], changes):
            cured[change] += [first, *(k for k in others if cures(prober, findings[k], [change]))]
    if narrowable:
        cured |= _combined(_narrowing(prober, narrowable), cured)
    changes += [change for change in cured if change not in changes]
    ranked = sorted(cured, key=lambda change: (-len(cured[change]), changes.index(change)))
    attempts = 0
    for change in ranked:
        waiting = [op for op in cured[change] if culprits[op].remedy is None]
        if not waiting or attempts == MAX_REMEDY_EXPORTS:
            continue
        attempts += 1
        if _passes_whole(prober, findings, change, set(cured[change])):
            complete = len(cured[change]) == len(culprits)
            remedy = Remedy(
                change=change.text, command=_command(prober, change.recipe, out), complete=complete
            )
            for op in waiting:
                culprits[op].remedy = remedy


def _combined(narrowing: Change, cured: Mapping[Change, list[int]]) -> dict[Change, list[int]]:
    """Narrowing together with each other change that cures what narrowing does not."""
    own, names = cured.get(narrowing, []), narrowing.recipe.narrowed
    return {
        replace(
            change,
            text=f"{change.text} {narrowing.text}",
            recipe=replace(change.recipe, narrowed=names),
        ): sorted({*ops, *own})
        for change, ops in cured.items()
        if set(ops) - set(own) and set(own) - set(ops)
    }


def _narrowing(prober: Prober, names: Sequence[str]) -> Change:
    text = f"Store the attributes of {', '.join(names)} as float32; the converter misreads float64."
    return Change(text, replace(prober.recipe, narrowed=tuple(names)), prober.target)


def _passes_whole(prober: Prober, findings: Findings, change: Change, cured: set[int]) -> bool:
    """Export and run the whole model with the change, setting aside only what it does not cure."""
    left = [op for op in unexportable.refused(findings) if op not in cured]
    whole = (
        stand_in(prober, removable(prober.graph, left), change.recipe)
        if left
        else export_whole(prober, change.recipe)
    )
    if not isinstance(whole, Whole) or whole.export.opset != change.recipe.opset:
        return False
    ends = {max(findings[op].subgraph or [op]) for op in cured}
    amplified = findings.warned("amplified")
    replaced = whole.replacing((context.set_aside(prober, findings) | amplified) - cured - ends)
    trials = [
        replace(whole.ends(sample, replaced), target=change.target) for sample in prober.samples
    ]
    return all(outcome.good for outcome in prober.assess(trials, "trying a remedy"))


def try_fresh_export(prober: Prober, findings: Findings, culprits: Mapping[int, Culprit]) -> None:
    """For a user's file, the remedy to try is a fresh export."""
    change = Change("Export the model again.", prober.recipe, prober.target)
    whole = export_whole(prober, change.recipe)
    if isinstance(whole, Whole):
        change = replace(change, recipe=replace(prober.recipe, opset=whole.export.opset))
        if _passes_whole(prober, findings, change, set(culprits)):
            for culprit in culprits.values():
                text = _command(prober, change.recipe, None)
                culprit.remedy = Remedy(change=change.text, command=text, complete=True)


def _command(prober: Prober, recipe: Recipe, out: Path | None) -> str:
    return paddle2onnx_command(prober.engine.store, prober.recording.model, recipe, out)
