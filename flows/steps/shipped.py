"""Check an existing ONNX file, region by region, on Paddle's own operands."""

from dataclasses import replace
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.flows.steps import blame
from opdiff.flows.steps.assess import assess
from opdiff.flows.steps.case import Case, Finding
from opdiff.flows.steps.whole import Whole
from opdiff.program.graph import Graph
from opdiff.program.locate import head
from opdiff.program.names import export_names
from opdiff.program.trace import ARRAY
from opdiff.report.schema import Matching
from opdiff.runtimes.failure import Failure
from opdiff.tasks import infer_onnx, load
from opdiff.tasks.export import Export, read_export

# Two values count as one up to this error. Whether that error is a fault is judged afterwards.
_SAME, _SAME_IN_FLOAT16 = 1e-4, 5e-3
_ADVICE = "Give the ONNX file that was exported from this model."


def open_file(case: Case, path: Path) -> Whole:
    """Take the file in, and pair its inputs and outputs with the model's, by name or order."""
    head(path, "the ONNX file")
    export = read_export(case.engine.run([load.import_onnx(path)], "reading the ONNX file")[0])
    if isinstance(export, Failure):
        raise OpdiffError(f"Cannot read {path}: {export.message} {_ADVICE}")
    program = case.graph.program
    paired = []
    for what, ops, names in (
        ("inputs", program.inputs, export.inputs),
        ("outputs", program.outputs, export.outputs),
    ):
        own = [op.attributes["name"] for op in ops]
        if len(own) != len(names):
            raise OpdiffError(
                f"{path} is an export of a different model: it has the {what} {names}, and the "
                f"Paddle model has {own}. {_ADVICE}"
            )
        paired.append(list(zip(ops, own if set(own) == set(names) else names, strict=True)))
    if export.float16 and all(declared.dtype != "float16" for declared in program.types.values()):
        case.options = case.options.model_copy(update={"fp16": True})
        case.notes.append("The file was converted to float16, so that type's tolerance applies.")
    inputs = {name: op.results[0] for op, name in paired[0]}
    return Whole(case, export, {}, inputs, {op.id: name for op, name in paired[1]})


def _hints(case: Case, export: Export) -> dict[str, int]:
    graph = case.graph
    hints = {name: leaf for leaf, name in export_names(graph).items()}
    ops = {(op.name, op.occurrence): op for op in graph.program.body.ops}
    for name, op_name, occurrence, position in case.model.labels:
        if (op := ops.get((op_name, occurrence))) and position < len(op.results):
            hints[name] = op.results[position]
    present = set(export.values)
    return {name: leaf for name, leaf in hints.items() if name in present}


def match(case: Case, bare: Whole) -> tuple[Whole, Matching]:
    graph, trace = case.graph, case.traces[0]
    hints = _hints(case, bare.export)
    ends = {name: graph.reads[fetch][0] for fetch, name in bare.outputs.items()}
    values = [
        (leaf, ref)
        for leaf, ref in trace.first.items()
        if ref.dtype != ARRAY and graph.ops[graph.definer[leaf]].parent is None
        if graph.definer[leaf] not in graph.fixed
    ]
    trial = case.trial(replace(bare.ends(0, ()), runtime=replace(case.runtime, optimise=False)))
    same = _SAME_IN_FLOAT16 if case.options.fp16 else _SAME
    job = infer_onnx.align(trial, case.model.program, values, hints | bare.inputs | ends, same)
    (result,) = case.engine.run([job], "matching the ONNX file's values")
    if failure := Failure.of(result):
        case.doubts.append(f"The file's values could not be matched: {failure.message}")
    names: dict[int, str] = {}
    for name, leaf in result.get("matches", {}).items():
        if leaf not in names or hints.get(name) == leaf:
            names[leaf] = name
    names |= {leaf: name for name, leaf in ends.items()}
    whole = Whole(case, bare.export, names, bare.inputs, bare.outputs)
    ops = [op.id for op in graph.program.body.ops if graph.is_computation(op)]
    tapped = [op for op in ops if whole.taps(op)]
    named = sum(any(hints.get(p.name) == p.leaf for p in whole.taps(op)) for op in tapped)
    merged = len({k for op in tapped for k in whole.region([op])}.intersection(ops)) - len(tapped)
    return whole, Matching(ops=len(ops), by_name=named, by_value=len(tapped) - named, merged=merged)


def _principal(graph: Graph, members: list[int]) -> int:
    """The op that answers for a region: its first with weights, as fusions fold into that one."""
    own = [k for k in members if k not in graph.fixed and k not in graph.from_shapes] or members
    weighted = (
        k
        for k in own
        if any(
            graph.ops[a].is_weight for a in graph.ancestors(set(graph.producers[k]) & graph.fixed)
        )
    )
    return next(weighted, own[-1])


def _as_member(case: Case, op: int, end: int, region: Finding) -> Finding:
    member = Finding(op, "passed", note=f"It was checked in the region that ends in op {end}.")
    if not case.steps(op):
        member.status = "not_executed"
    elif region.status in ("culprit", "unchecked"):
        member.status = "beside_culprit" if region.status == "culprit" else "unchecked"
    return member


def check_regions(case: Case, whole: Whole, path: Path) -> None:
    graph, samples = case.graph, range(len(case.traces))
    ends = [op.id for op in graph.program.body.ops if whole.taps(op.id)]
    subjects = [whole.alone(sample, op) for op in ends for sample in samples]
    outcomes = iter(assess(case, subjects, "running regions", show=True))
    for op in ends:
        finding = blame.summarise(case, op, [next(outcomes) for _ in samples])
        members = sorted(k for k in whole.region([op]) if graph.is_computation(graph.ops[k]))
        bad = finding.status in ("culprit", "warning")
        if bad:
            finding.op, finding.subgraph = _principal(graph, members), members
        for k in (inner.id for member in members for inner in graph.ops[member].walk()):
            if graph.is_computation(graph.ops[k]):
                case.findings.setdefault(k, _as_member(case, k, op, finding))
        if case.findings[finding.op].status != "culprit":
            case.findings[finding.op] = finding
    _refuse_a_stranger(case, path)


def _refuse_a_stranger(case: Case, path: Path) -> None:
    """A file in which most weighted ops are wrong, or nothing matches, is another model's."""
    graph = case.graph
    ops = [
        op.id
        for op in graph.program.body.ops
        if op.id in case.findings and op.id not in graph.fixed
    ]
    weighted = [k for k in ops if any(graph.ops[p].is_weight for p in graph.producers[k])]
    for group, what in ((weighted, "ops with weights"), (ops, "ops")):
        wrong = sum(case.findings[k].status in ("culprit", "beside_culprit") for k in group)
        if wrong >= 3 and wrong > 0.6 * len(group):
            raise OpdiffError(
                f"{path} is an export of a different model, or of other weights: only "
                f"{len(group) - wrong} of the Paddle model's {len(group)} {what} have a "
                f"counterpart in it that agrees. {_ADVICE}"
            )
