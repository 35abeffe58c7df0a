"""Find exports that passed their probe only by luck."""

from dataclasses import replace

from opdiff.diagnose.findings import Findings, rule
from opdiff.jobs.export import Export, ExportCut
from opdiff.probe.prober import Prober
from opdiff.program.narrow import has_doubles


@rule
def warn_of_misread_attributes(prober: Prober, findings: Findings) -> None:
    """An export that changes when doubles are stored as floats was right only by luck."""
    graph = prober.graph
    tried: dict[str, tuple[int, Export, ExportCut]] = {}
    for op in map(graph.ops.__getitem__, findings.having("passed")):
        trial = findings[op.id].trial
        wide = any(graph.types[leaf].dtype == "float64" for leaf in graph.writes[op.id])
        if op.name in tried or op.blocks or wide or not has_doubles(op.raw):
            continue
        if trial and trial.cut:
            recipe = replace(prober.recipe, narrowed=(op.name,))
            tried[op.name] = op.id, trial.export, prober.export_job(trial.cut, (op.id,), recipe)
    results = prober.engine.run([job for _, _, job in tried.values()], "exporting with floats")
    for (first, export, _), result in zip(tried.values(), results, strict=True):
        if isinstance(result, Export) and result.objects != export.objects:
            text = (
                "The converter misreads the float64 attributes of this type of op. That does no "
                "harm in this export, but another export of the model may be wrong."
            )
            findings.warn(first, "misread", text)
