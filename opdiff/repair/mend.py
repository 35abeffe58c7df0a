"""The repair stage: search, stitch and prove, and search again if the proof shows more."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.engine.engine import Engine
from opdiff.jobs.export import Export, Recipe
from opdiff.jobs.failure import Failure
from opdiff.limits import MAX_REPAIR_ROUNDS
from opdiff.options import LOWEST_FIX_OPSET
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.program.arrays import WIRED_ARRAY_OPS, touches_array
from opdiff.program.graph import Graph
from opdiff.program.model import Op
from opdiff.repair import assembly, describe, proof, retype, samples
from opdiff.repair.search import Attempt, Choice, needing_fragments, search
from opdiff.report.schema import FixStatus, Repair, Unmended

# ONNX's Identity takes a sequence from this opset on.
_SEQUENCE_OPSET = 14


@dataclass(frozen=True, eq=False)
class Mended:
    """What came of a repair. There is a ``file`` only if it is proved."""

    prober: Prober
    status: FixStatus = "inconclusive"
    message: str = ""
    opset_reason: str = ""
    file: Export | None = None
    repairs: list[Repair] = field(default_factory=list)
    unmended: list[Unmended] = field(default_factory=list)
    ends: list[Outcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def obstacles(graph: Graph) -> Iterator[tuple[Op, str]]:
    """The ops that stitching cannot write, and why."""
    for op in graph.ops:
        if op.blocks and op.name not in ("pd_op.while", "pd_op.if"):
            yield op, "opdiff knows no control flow other than while and if."
        known = op.blocks or op.name in WIRED_ARRAY_OPS
        if not known and graph.is_computation(op) and touches_array(graph, op):
            yield op, "opdiff cannot write this op on tensor arrays."
    for op in (*graph.program.inputs, *graph.program.outputs):
        if not (declared := graph.types[(op.operands or op.results)[0]]).is_portable:
            yield op, f"It is {declared}, and a file's inputs and outputs must be real tensors."


def _starting_opset(graph: Graph, requested: int) -> tuple[int, str]:
    if requested < _SEQUENCE_OPSET and any(touches_array(graph, op) for op in graph.ops):
        return _SEQUENCE_OPSET, f"Tensor arrays need opset {_SEQUENCE_OPSET}."
    if requested < LOWEST_FIX_OPSET:
        return LOWEST_FIX_OPSET, f"opdiff writes no opset below {LOWEST_FIX_OPSET}."
    return requested, ""


def _searched(
    state: Mended, barred: dict[int, set[str]], exact: set[int]
) -> tuple[Mended, dict[int, Choice]]:
    """Search at the state's opset, and again at a later one for as long as some op needs that."""
    while True:
        prober = state.prober
        choices = search(prober, needing_fragments(prober.graph), barred, exact)
        needs = {op: c.chosen.trial.export.opset for op, c in choices.items() if c.chosen}
        op = max(needs, key=needs.__getitem__, default=None)
        if op is None or needs[op] <= prober.recipe.opset:
            return state, choices
        reason = f"No candidate for {proof.named(prober, [op])} passes below opset {needs[op]}."
        state = replace(
            state, prober=replace(prober, recipe=Recipe(needs[op])), opset_reason=reason
        )


def _unsolved(state: Mended, choices: dict[int, Choice]) -> Mended | None:
    prober = state.prober
    stuck = {op: choice for op, choice in choices.items() if choice.chosen is None}
    if not stuck:
        return None
    unsure = all(any(a.grade == "unknown" for a in c.attempts) for c in stuck.values())
    unmended = [describe.unmended(prober.graph.ops[op], c.attempts) for op, c in stuck.items()]
    message = f"No candidate {'could be confirmed' if unsure else 'passes'} for "
    return replace(
        state, status="inconclusive" if unsure else "unmendable", unmended=unmended,
        message=f"{message}{proof.named(prober, stuck)}.",
    )  # fmt: skip


def _caveats(prober: Prober, chosen: dict[int, Attempt]) -> Iterator[str]:
    for grade, caveat in (("ties", "breaks ties otherwise than Paddle"), ("warned", "")):
        for op in (op for op, attempt in chosen.items() if attempt.grade == grade):
            said = f"{caveat}." if caveat else f"passed, but {chosen[op].problem}"
            yield f"The fragment of {proof.named(prober, [op])} {said}"


def repair(engine: Engine, diagnosis: Diagnosis) -> Mended:
    """Mend every op that needs it on any sample, and prove the result."""
    checked, request = diagnosis.first.prober, diagnosis.request
    graph = checked.graph
    if found := list(obstacles(graph)):
        unmended = [describe.obstacle(op, why) for op, why in found]
        message = f"Nothing can stand for {proof.named(checked, (op.id for op, _ in found))}."
        return Mended(checked, "unmendable", message, unmended=unmended)
    if not checked.recording.complete:
        return Mended(checked, message=" ".join(checked.recording.doubts))
    recording = samples.widen(checked)
    types = retype.true_types(recording, pinned=bool(request.fix.pin))
    opset, reason = _starting_opset(graph, request.options.opset)
    prober = retype.retyped(replace(checked, recipe=Recipe(opset)), recording, types)
    outputs = assembly.output_names(graph)
    state = Mended(prober, opset_reason=reason)
    barred, exact = defaultdict[int, set[str]](set), set[int]()
    for _ in range(MAX_REPAIR_ROUNDS):
        state, choices = _searched(state, barred, exact)
        prober = state.prober
        state = replace(state, repairs=describe.repairs(diagnosis, choices))
        if unsolved := _unsolved(state, choices):
            return unsolved
        chosen = {op: choice.chosen for op, choice in choices.items() if choice.chosen}
        whole = assembly.stitch(prober, chosen, types, outputs, state.repairs)
        if isinstance(whole, Failure):
            status: FixStatus = "inconclusive" if whole.is_undecided else "unmendable"
            return replace(state, status=status, message=f"Stitching failed. {whole.message}")
        ends = proof.run_file(prober, whole)
        approximate = {op for op, attempt in chosen.items() if attempt.grade == "approximate"}
        if approximate - exact and not all(outcome.status == "passed" for outcome in ends):
            exact |= approximate
            continue
        result = proof.judge(prober, whole, ends)
        state = replace(state, status=result.status, message=result.message, ends=ends)
        if result.status == "proved":
            return _concluded(state, whole.export, chosen)
        if not (suspects := [op for op in result.suspects if op in chosen]):
            break
        for op in suspects:
            barred[op].add(chosen[op].by)
    return state


def _concluded(state: Mended, file: Export, chosen: dict[int, Attempt]) -> Mended:
    """The outputs agree. That proves the file, unless some of it was never put to the test."""
    prober, doubts = state.prober, proof.doubts(state.prober)
    if untried := [op for op, attempt in chosen.items() if not attempt.trial.expect]:
        doubts.append(
            f"No sample runs {proof.named(prober, untried)}, nor does forcing their branch. Give "
            "inputs that do."
        )
    if doubts:
        return replace(state, status="inconclusive", message=" ".join(doubts))
    notes = [*filter(None, [state.message]), *_caveats(prober, chosen)]
    return replace(state, message="", file=file, notes=notes)
