"""What is said about a culprit or a run, in the same words on every surface."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from opdiff.report import deployment, groups, precision, text
from opdiff.report.schema import (
    Axis,
    Counts,
    Culprit,
    Effect,
    Fix,
    Limit,
    Repair,
    Report,
    Rerun,
    Screening,
    Unmended,
)

COMPONENTS = {
    "paddle_shape": "Paddle's declared shape",
    "converter": "the converter's mapping (paddle2onnx)",
    "optimizer": "the export's optimiser",
    "float16": "the conversion to float16",
    "runtime_optimizer": "ONNX Runtime's graph optimisation",
    "provider": "the runtime, not the export (onnx.reference or ONNX Runtime's CPU gets it right)",
    "onnx_file": "this ONNX file (a fresh export of the op does not have this fault)",
}


def culprit_facts(culprit: Culprit) -> Iterator[tuple[str, str]]:
    """Labelled lines, most telling first."""
    c = culprit
    when = f", first at iteration {'.'.join(map(str, c.iteration))}" if c.iteration else ""
    operands = ", ".join(f"{operand.type} from {operand.source}" for operand in c.operands[:6])
    trips = c.trips and "Loop {loop} makes {paddle} trips in Paddle, {onnx} in ONNX.".format(
        **c.trips
    )
    reach = {True: "It reaches the outputs", False: "It does not reach the outputs here", None: ""}
    share = f" and causes {c.output_share:.0%} of their error" if c.output_share else ""
    remedy = c.remedy and c.remedy.change + ("" if c.remedy.complete else " Other culprits remain.")
    lines = [
        ("problem", " ".join(filter(None, [c.message, c.signal and f"({c.signal})", c.note]))),
        ("layer", c.layer),
        ("block", " > ".join(c.block) + when),
        ("trips", trips),
        ("attributes", text.attributes(c.attributes)),
        ("operands", operands + (" and more" if c.operands[6:] else "")),
        ("results", text.some(c.results)),
        ("subgraph", f"ops {text.some(c.subgraph, 12)}" if c.subgraph[1:] else ""),
        ("ONNX nodes", text.some(c.onnx_nodes, 12)),
        ("effect", reach[c.reaches_output] and f"{reach[c.reaches_output]}{share}."),
        ("fault of", COMPONENTS.get(c.component or "")),
        ("lost", c.behaves_as),
        ("converter", " ".join(c.converter_warnings)),
        ("remedy", remedy),
        ("command", c.remedy and c.remedy.command),
    ]
    return ((label, value) for label, value in lines if value)


def group_facts(culprits: Sequence[Culprit]) -> Iterator[tuple[str, str]]:
    """The facts of the first of some equal culprits, and what sets the others apart."""
    first, *others = culprits
    if others:
        apart = [
            k
            for k in first.attributes
            if any(c.attributes.get(k) != first.attributes[k] for c in others)
        ]
        differ = f"; others have another {text.some(apart)}" if apart else ""
        yield "shown", f"op {first.id}, of {len(culprits)} with this fault{differ}"
    yield from culprit_facts(first)


def without_converter(why: str) -> str:
    return f"{why}, so opdiff converts every op itself."


def headline(report: Report) -> tuple[str, str]:
    """The verdict and its summary or, after `fix`, what became of the file."""
    if (fix := report.fix) is None:
        return report.verdict, report.summary
    alone = f" {without_converter(fix.no_converter)}" if fix.no_converter else ""
    if fix.status != "proved":
        return fix.status, f"No file was written. {fix.message}{alone}"
    repaired = text.count(len(report.repairs), "repair") if report.repairs else "no repair needed"
    wrote = f"Wrote {' and '.join(fix.files)}" + (f".{alone}" if alone else f": {repaired}.")
    wrote += f" {precision.verdict(fix.precision)}" if fix.precision else ""
    return fix.status, f"{wrote} {deployment.not_run(fix)}".rstrip()


def errors(repairs: Sequence[Repair]) -> tuple[str, str]:
    """The largest relative error before these repairs, and after. Either may be empty.

    An op that did not run, or gave another shape, had no error to measure.
    """
    before = [repair.error_before for repair in repairs if repair.error_before]
    after = [repair.error_after for repair in repairs if repair.error_after is not None]
    return text.error(max(before)) if before else "", text.error(max(after)) if after else ""


def tried(op: Unmended) -> list[tuple[str, str]]:
    """The candidates that failed in one way, and that way."""
    alike = groups.grouped(op.tried, lambda each: each.problem)
    return [("; ".join(each.by for each in own), own[0].problem) for own in alike]


def proof(fix: Fix) -> str:
    """What the file was run on, and how near it came."""
    if fix.status != "proved":
        return ""
    run = [fix.samples[output.sample] for output in fix.outputs]
    samples = {repr(sample.arrays): sample for sample in run}.values()
    shapes = {repr([array.shape for array in sample.arrays.values()]) for sample in samples}
    errors = [output.error or 0 for output in fix.outputs if output.agrees]
    where = f" in {fix.runtime}" if fix.runtime else ""
    tried = f"{text.count(len(samples), 'sample')} in {text.count(len(shapes), 'input shape')}"
    lead = (
        f"It passes ONNX's checker, and was run{where} against Paddle on the inputs and variations "
        f"of them: {tried}."
    )
    if fix.precision and fix.precision.ops:
        return lead
    largest = f"their largest relative error is {text.error(max(errors, default=0))}"
    if len(errors) == len(fix.outputs):
        return f"{lead} The outputs agree on all; {largest}."
    if errors:
        return f"{lead} The outputs agree except as noted; elsewhere {largest}."
    return f"{lead} The outputs differ only as noted." if fix.notes else lead


def opset(fix: Fix) -> str:
    return f"{fix.opset}. {fix.opset_reason}" if fix.opset_reason else str(fix.opset)


def loosened_tolerance(fix: Fix) -> list[str]:
    """One sentence, if the proof allowed more than by default."""
    if fix.status != "proved" or (found := fix.loosened_tolerance) is None:
        return []
    each = {"the outputs": found.outputs, "each op": found.ops, **found.op_types}
    allowed = ", ".join(f"{text.error(value)} for {what}" for what, value in each.items())
    return [f"The proof allowed larger errors than by default: {allowed}."]


def limits(fix: Fix) -> list[str]:
    """Ops of one type share a sentence for their first limits, another for their second."""
    alike, earlier = defaultdict[tuple[str, int], list[Limit]](list), Counter[int]()
    for limit in fix.limits:
        alike[limit.op, earlier[limit.id]].append(limit)
        earlier[limit.id] += 1
    return [
        f"{name} ({groups.ids(own)}) differs from Paddle on {own[0].case}. {own[0].problem}"
        for (name, _), own in alike.items()
    ]


def caveats(fix: Fix) -> list[str]:
    stuck = f"{unvaried(fix.unvaried_axes, 'The file')} Paddle refused the other sizes."
    return [stuck, *fix.notes] if fix.unvaried_axes and fix.status == "proved" else fix.notes


def outlook(report: Report) -> str:
    """What `opdiff fix` would do, as far as a check has tried it."""
    if report.fix_command is None or report.verdict == "inconclusive":
        return ""
    lead = "To get a proved file"
    if report.unmended:
        ops = text.some((f"op {op.id} ({op.op})" for op in report.unmended), 3)
        lead = f"No repair passes for {ops}. To see what was tried, and the ways out"
    elif report.repairs:
        lead = "There is a repair for every culprit. To write the file and prove it"
    return f"{lead}: {report.fix_command}"


def meaning(effect: Effect) -> str:
    """What an output's differences come to and, of several samples, which differ most."""
    told = f"{effect.output}, on {text.count(effect.samples, 'input sample')}: {effect.message}."
    if effect.samples < 2 or not effect.worst:
        return told
    worst = text.some(sample.source for sample in effect.worst)
    return (
        f"{told} {effect.samples_differing:,} of {effect.samples:,} samples differ, most: {worst}."
    )


def images(report: Report) -> str:
    if (found := report.images) is None:
        return ""
    by = f"as {Path(found.config).name} says" if found.config else "by default, with no config"
    unknown = f" Not understood, and left out: {text.some(found.not_understood)}."
    steps = "; ".join(found.steps) or "as they are"
    return f"Images were prepared {by}: {steps}.{unknown * bool(found.not_understood)}"


def screening(found: Screening | None) -> str:
    if found is None:
        return ""
    if not found.compared:
        return f"Ops were probed on {found.probed} of the {found.samples:,} samples, evenly spread."
    lead = f"The outputs were compared on all {found.compared:,} samples, and ops were probed on"
    return f"{lead} {found.probed}, the worst among them."


def coverage(report: Report) -> str:
    counts = report.counts
    apart = {
        "could not be checked": counts.unchecked,
        "left idle by the inputs": counts.idle,
        "not executed": counts.not_executed,
        "not chosen": counts.skipped,
    }
    parts = [f"Checked {text.count(counts.checked, 'op')}"]
    return ", ".join(parts + [f"{n} {what}" for what, n in apart.items() if n]) + "."


def unvaried(axes: Sequence[Axis], subject: str = "The export") -> str:
    listed = text.some((f"axis {a.axis} of {a.input} at {a.size}" for a in axes), 4)
    return f"{subject} was tried at one size only on these dynamic axes: {listed}." if axes else ""


def reasons(reruns: Sequence[Rerun]) -> str:
    """A reason may list several changes, and reasons may share some."""
    parts = (part for rerun in reruns for part in re.split(", |(?<=changed): ", rerun.reason))
    return text.some(dict.fromkeys(parts), 3)


def setting(report: Report) -> str:
    export = report.export
    raised = (
        f" (raised from {export.opset_requested})" if export.opset != export.opset_requested else ""
    )
    optimiser = "optimiser off" if export.optimize == "none" else f"optimised by {export.optimize}"
    if export.optimize != "none" and not export.optimized:
        optimiser = f"{export.optimize} {'did not run' if export.optimized is None else 'skipped'}"
    source = (
        f"{export.onnx}, opset {export.opset}"
        if export.onnx
        else f"Opset {export.opset}{raised}, {optimiser}"
    )
    providers = " and ".join(report.runtime.providers_used) or "no provider"
    inputs = text.some((sample.source for sample in report.inputs), 2)
    return f"{source}{', float16' * export.fp16}; ran on {providers}; inputs: {inputs}."


def work(counts: Counts) -> str:
    ran = f"{text.count(counts.exports_run, 'export')} and {text.count(counts.probes_run, 'probe')}"
    return f"Ran {ran}; {text.count(counts.probes_cached, 'probe')} came from the store."


def matching(report: Report) -> str:
    if (found := report.matching) is None:
        return ""
    return (
        f"Matched {found.by_name + found.by_value + found.merged} of {found.ops} ops: "
        f"{found.by_name} by name, {found.by_value} by structure and value, "
        f"{found.merged} inside their regions."
    )


def path_to_output(report: Report, start: int) -> list[int]:
    """A shortest path from an op to an output, through diverging ops where there is one."""
    for strict in (True, False):
        before: dict[int, int | None] = {start: None}
        pending = deque([start])
        while pending:
            at: int | None = pending.popleft()
            assert at is not None
            if report.ops[at].op == "pd_op.fetch":
                path = []
                while at is not None:
                    path.append(at)
                    at = before[at]
                return path[::-1]
            for k in report.ops[at].consumers:
                if k not in before and (
                    not strict or report.ops[k].role or report.ops[k].status == "plumbing"
                ):
                    before[k] = at
                    pending.append(k)
    return []
