"""Say why anything was rerun, by comparing the parts of its key with the previous run's."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from opdiff import __version__
from opdiff.jobs.builds import builds
from opdiff.jobs.job import Job
from opdiff.probe.prober import Prober
from opdiff.probe.recording import Recording
from opdiff.program.model import INPUTS, Json
from opdiff.report.schema import Rerun
from opdiff.store.keys import key
from opdiff.targets import TARGETS

_SHORT = 12
_OF_EXPORTS = ("paddle2onnx", "paddle", "onnx", "opset", "optimize", "fp16")
_RUNTIMES = dict.fromkeys(target.library for target in TARGETS.values() if target.offered)
_OF_PROBES = (*_RUNTIMES, "paddle", "provider", "device", "tf32")


class _Cause(NamedTuple):
    """A change that gave ops new values. ``op`` is where it was made."""

    kind: Literal["weights", "input", "edit"]
    op: int
    text: str


def _snapshot(prober: Prober) -> Json:
    recipe, target, recording = prober.recipe, prober.target, prober.recording
    settings = {
        "opset": recipe.opset, "optimize": recipe.optimizer, "fp16": recipe.fp16,
        "provider": target.provider, "device": target.device, "tf32": target.tf32,
        "tolerance": prober.options.tolerance,
    }  # fmt: skip
    parts = {name: list(build) for name, build in builds(target.library).items()}
    parts |= {name: [str(value)] for name, value in settings.items()}
    values = {ref.key[:_SHORT] for trace in recording.traces for ref in trace.refs}
    program = recording.model.program
    return {"opdiff": __version__, "parts": parts, "program": program, "values": sorted(values)}


def _changes(names: tuple[str, ...], old: Json, new: Json) -> Iterator[str]:
    for name in names:
        before, now = old["parts"].get(name), new["parts"].get(name)
        if before and now and before != now:
            same = before[0] == now[0]
            yield f"{name} {now[0]} rebuilt" if same else f"{name} {before[0]} to {now[0]}"


def _causes(recording: Recording, known: set[str]) -> dict[int, _Cause]:
    """For each op with a new value, the nearest change that accounts for it."""
    graph, causes = recording.graph, dict[int, _Cause]()
    for trace in recording.traces:
        for step in trace.steps:
            op = graph.ops[step.op]
            if op.id in causes or all(ref.key[:_SHORT] in known for ref in step.writes.values()):
                continue
            changed = [k for k in graph.producers[op.id] if k in causes]
            changed.sort(key=lambda k: k not in graph.constant_ops)
            inner = [causes[k.id] for k in op.walk() if k.id in causes]
            if op.is_weight:
                name = op.attributes["name"]
                causes[op.id] = _Cause(
                    "weights", op.id, f"weights of {name.rpartition('.')[0] or name}"
                )
            elif op.name in INPUTS:
                causes[op.id] = _Cause("input", op.id, f"input {op.attributes['name']}")
            elif changed and not graph.is_literal(graph.ops[changed[0]]):
                causes[op.id] = causes[changed[0]]
            else:
                edit = _Cause("edit", op.id, f"op {op.id} ({op.name}) is new or edited")
                causes[op.id] = next(iter(inner), edit)
    return {op: cause for op, cause in causes.items() if not graph.is_literal(graph.ops[op])}


def _reason(job: Job[Any], old: Json | None, new: Json, causes: Mapping[int, _Cause]) -> str:
    if old is None:
        return "first check of this model in this store"
    if old.get("opdiff") != new["opdiff"]:
        return f"first check of this model with opdiff {new['opdiff']}"
    exporting = job.COUNTED_AS == "export"
    if changes := list(_changes(_OF_EXPORTS if exporting else _OF_PROBES, old, new)):
        return ", ".join(changes)
    own = [causes[op] for op in job.ops if op in causes] if job.ops else list(causes.values())
    edited = new["program"] != old["program"]
    if exporting and job.ops and not job.values and edited:
        return next(
            (cause.text for cause in own if cause.op == job.ops[0]),
            f"op {job.ops[0]} is new or edited",
        )
    if own:
        return next((c for c in own if not (exporting and c.kind == "input")), own[0]).text
    if changes := list(_changes(_OF_EXPORTS, old, new)):
        return f"the exported bytes changed: {', '.join(changes)}"
    if changes := list(_changes(("tolerance",), old, new)):
        return f"newly needed: {changes[0]}"
    return (
        "the program changed" if edited else "not in the store: new options, or pruned or damaged"
    )


def explain_reruns(prober: Prober, name: str) -> list[Rerun]:
    store, slot = prober.engine.store, key("model", name)
    old, new = store.get("latest", slot), _snapshot(prober)
    if old is None or any(old.get(part) != new[part] for part in new):
        store.put("latest", slot, {**new, "time": time.time()})
    jobs = [job for job in prober.engine.ran.values() if job.COUNTED_AS]
    causes = _causes(prober.recording, set(old["values"])) if old and jobs else {}
    found: dict[str, Rerun] = {}
    for job in jobs:
        reason = "repeated on request" if job.area is None else _reason(job, old, new, causes)
        rerun = found.setdefault(reason, Rerun(reason=reason))
        rerun.exports += job.COUNTED_AS == "export"
        rerun.probes += job.COUNTED_AS == "probe"
        rerun.ops += job.ops
    for rerun in found.values():
        rerun.ops = sorted(set(rerun.ops))
    return sorted(found.values(), key=lambda rerun: (-rerun.exports - rerun.probes, rerun.reason))
