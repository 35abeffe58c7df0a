"""Say why anything was rerun, by comparing the parts of its key with the previous run's."""

import time
from collections.abc import Iterator, Mapping

from opdiff.flows.steps.case import Case
from opdiff.program.model import INPUTS, Json
from opdiff.report.schema import Rerun
from opdiff.runtimes.builds import builds
from opdiff.store.keys import key
from opdiff.tasks.export import EXPORT
from opdiff.tasks.infer_onnx import INFER_ONNX
from opdiff.tasks.job import Job

_SHORT = 12
_OF_EXPORTS = ("paddle2onnx", "paddle", "onnx", "opset", "optimize", "fp16")
_OF_PROBES = ("onnxruntime", "paddle", "provider", "device", "tf32")


def _snapshot(case: Case) -> Json:
    parts = {name: list(build) for name, build in builds().items()}
    settings = vars(case.settings) | vars(case.runtime) | {"tolerance": case.options.tolerance}
    parts |= {
        name: [str(settings[name])]
        for name in (*_OF_EXPORTS, *_OF_PROBES, "tolerance")
        if name in settings
    }
    values = {ref.key[:_SHORT] for trace in case.traces for ref in trace.refs}
    return {"parts": parts, "program": case.model.program, "values": sorted(values)}


def _changes(names: tuple[str, ...], old: Json, new: Json) -> Iterator[str]:
    for name in names:
        before, now = old["parts"].get(name), new["parts"][name]
        if before and before != now:
            same = before[0] == now[0]
            yield f"{name} {now[0]} rebuilt" if same else f"{name} {before[0]} to {now[0]}"


def _causes(case: Case, known: set[str]) -> dict[int, str]:
    """For each op with a new value, the nearest change that accounts for it."""
    graph, causes = case.graph, dict[int, str]()
    for trace in case.traces:
        for step in trace.steps:
            op = graph.ops[step.op]
            if op.id in causes or all(ref.key[:_SHORT] in known for ref in step.writes.values()):
                continue
            changed = [k for k in graph.producers[op.id] if k in causes]
            changed.sort(key=lambda k: k not in graph.fixed)
            inner = [causes[k.id] for k in op.walk() if k.id in causes]
            if op.is_weight:
                name = op.attributes["name"]
                causes[op.id] = f"weights of {name.rpartition('.')[0] or name}"
            elif op.name in INPUTS:
                causes[op.id] = f"input {op.attributes['name']}"
            elif changed and not graph.is_literal(graph.ops[changed[0]]):
                causes[op.id] = causes[changed[0]]
            else:
                causes[op.id] = next(iter(inner), f"op {op.id} ({op.name}) is new or edited")
    return {op: cause for op, cause in causes.items() if not graph.is_literal(graph.ops[op])}


def _reason(job: Job, old: Json | None, new: Json, causes: Mapping[int, str]) -> str:
    if old is None:
        return "first check of this model in this store"
    exporting = job.stage is EXPORT
    if changes := list(_changes(_OF_EXPORTS if exporting else _OF_PROBES, old, new)):
        return ", ".join(changes)
    own = [causes[op] for op in job.ops if op in causes] if job.ops else list(causes.values())
    edited = new["program"] != old["program"]
    if exporting and job.ops and not job.values and edited:
        return next(
            (c for c in own if c.startswith(f"op {job.ops[0]} ")),
            f"op {job.ops[0]} is new or edited",
        )
    if own:
        return next(
            (cause for cause in own if not (exporting and cause.startswith("input "))), own[0]
        )
    if changes := list(_changes(_OF_EXPORTS, old, new)):
        return f"the exported bytes changed: {', '.join(changes)}"
    if changes := list(_changes(("tolerance",), old, new)):
        return f"newly needed: {changes[0]}"
    return (
        "the program changed" if edited else "not in the store: new options, or pruned or damaged"
    )


def explain_reruns(case: Case, name: str) -> list[Rerun]:
    store, slot = case.engine.store, key("model", name)
    old, new = store.get("latest", slot), _snapshot(case)
    if old is None or any(old.get(part) != new[part] for part in new):
        store.put("latest", slot, {**new, "time": time.time()})
    jobs = [job for job in case.engine.ran.values() if job.stage in (EXPORT, INFER_ONNX)]
    causes = _causes(case, set(old["values"])) if old and jobs else {}
    found: dict[str, Rerun] = {}
    for job in jobs:
        reason = "repeated on request" if job.area is None else _reason(job, old, new, causes)
        rerun = found.setdefault(reason, Rerun(reason=reason))
        rerun.exports += job.stage is EXPORT
        rerun.probes += job.stage is INFER_ONNX
        rerun.ops += job.ops
    for rerun in found.values():
        rerun.ops = sorted(set(rerun.ops))
    return sorted(found.values(), key=lambda rerun: (-rerun.exports - rerun.probes, rerun.reason))
