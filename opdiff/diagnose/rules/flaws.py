"""Rules for ops whose probe passes without showing that their export is right."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.diagnose.findings import Findings, rule, summarise
from opdiff.jobs.export import Export, ExportCut
from opdiff.jobs.synthetic import CasesTried
from opdiff.probe.flaws import find_flaws, try_with_flaws
from opdiff.probe.idle import activity, empty_output_doubts, too_many_idle
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe, baked, can_bake
from opdiff.probe.synthetic import try_synthetic
from opdiff.probe.trial import Outcome
from opdiff.program.narrow import has_doubles


@rule
def blame_flaws(prober: Prober, findings: Findings, tried: Mapping[int, Sequence[Outcome]]) -> None:
    """An export that ignores an operand, or reads uninitialised memory, is always wrong."""
    plain = [
        op
        for op, outcomes in tried.items()
        if findings[op].status in ("passed", "warning", "culprit")
        and findings[op].outcome in outcomes
    ]
    flaws = find_flaws(prober, [Probe(op) for op in plain], [tried[op] for op in plain])
    doubted = {op for op, flaw in zip(plain, flaws, strict=True) if flaw}
    doubted |= {op for op in tried if findings[op].baked}
    # The converter may need the constants that it has in the model.
    probes = [baked(prober.graph, op) for op in sorted(doubted)]
    probes = [probe if can_bake(prober.recording, probe) else Probe(probe.op) for probe in probes]
    for probe, outcomes in zip(probes, try_with_flaws(prober, probes), strict=True):
        if any(outcome.flaw for outcome in outcomes):
            finding = summarise(prober.recording, probe.op, outcomes)
            findings.record(replace(finding, baked=probe.bake == "weights"))


@rule
def warn_of_misread_attributes(prober: Prober, findings: Findings) -> None:
    """An export that changes when doubles are stored as floats has misread them."""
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
    misread = [
        first
        for (first, export, _), result in zip(tried.values(), results, strict=True)
        if isinstance(result, Export) and result.objects != export.objects
    ]
    for first, cases in _on_synthetic_cases(prober, findings, misread).items():
        harm = "These inputs show no harm, but other inputs, or another export, may."
        harm = f"It is right on these inputs. {cases.distinct[0]}" if cases.misses else harm
        text = f"The converter misreads the float64 attributes of this type of op. {harm}"
        findings.warn(first, "misread", text)


def _on_synthetic_cases(
    prober: Prober, findings: Findings, ops: list[int]
) -> dict[int, CasesTried]:
    """How the export that each op passed with fares."""
    probes = [baked(prober.graph, op) if findings[op].baked else Probe(op) for op in ops]
    tried = list(zip(probes, prober.try_probes(probes), strict=True))
    usable = [(probe, () if any(o.bad for o in own) else own) for probe, own in tried]
    return dict(zip(ops, try_synthetic(prober, usable), strict=True))


@rule
def warn_of_synthetic_cases(prober: Prober, findings: Findings) -> None:
    """An op that passed may still be wrong on operands that no sample gives it."""
    ops = [op for op in findings.having("passed") if not prober.graph.ops[op].blocks]
    for op, cases in _on_synthetic_cases(prober, findings, ops).items():
        if cases.misses:
            findings.warn(op, "synthetic", f"It is right on these inputs. {cases.distinct[0]}")


@rule
def mark_idle(prober: Prober, findings: Findings) -> None:
    """An op that saw only zeros or NaN was not tested. If most were not, nothing is known."""
    active = {op: tested for op, tested in activity(prober.recording).items() if op in findings}
    idle = [op for op, tested in active.items() if not tested and findings.has(op, "passed")]
    for op in idle:
        note = "It saw nothing but zeros, NaN or empty tensors, so it was not tested."
        findings.record(replace(findings[op], status="idle", note=note))
    findings.doubts += too_many_idle(len(idle), len(active))
    findings.doubts += empty_output_doubts(prober.recording)
