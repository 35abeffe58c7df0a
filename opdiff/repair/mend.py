"""The repair stage: search, stitch and prove, and search again if the proof shows more."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.engine.engine import Engine
from opdiff.jobs.export import Recipe
from opdiff.jobs.failure import Failure
from opdiff.judge import rules
from opdiff.limits import MAX_REPAIR_ROUNDS
from opdiff.options import LOWEST_FIX_OPSET
from opdiff.probe import screening
from opdiff.probe.prober import Prober
from opdiff.program.arrays import WIRED_ARRAY_OPS, touches_array
from opdiff.program.graph import Graph
from opdiff.program.model import Op, Type
from opdiff.repair import assembly, describe, forms, proof, quantised, retype, samples
from opdiff.repair.assembly import Blueprint
from opdiff.repair.mended import Mended
from opdiff.repair.search import Attempt, Choice, needing_fragments, search, senseless
from opdiff.report.schema import FixStatus

# ONNX's Identity takes a sequence from this opset on.
_SEQUENCE_OPSET = 14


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


def strict(prober: Prober) -> Prober:
    """A check may have had the wider tolerance of float16, or the narrower one of a search."""
    return replace(
        prober, options=prober.options.model_copy(update={"fp16": False, "strategy": "all"})
    )


def _starting_opset(graph: Graph, requested: int) -> tuple[int, str]:
    if requested < _SEQUENCE_OPSET and any(touches_array(graph, op) for op in graph.ops):
        return _SEQUENCE_OPSET, f"Tensor arrays need opset {_SEQUENCE_OPSET}."
    if requested < LOWEST_FIX_OPSET:
        return LOWEST_FIX_OPSET, f"opdiff writes no opset below {LOWEST_FIX_OPSET}."
    return requested, ""


def _searched(
    state: Mended, barred: Mapping[int, Collection[str]], exact: Collection[int]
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
        repairs=[repair for repair in state.repairs if repair.id not in stuck],
        message=f"{message}{proof.named(prober, stuck)}.",
    )  # fmt: skip


def _caveats(prober: Prober, chosen: dict[int, Attempt]) -> Iterator[str]:
    for op, attempt in chosen.items():
        if attempt.grade in ("ties", "warned"):
            yield f"On {proof.named(prober, [op])}: {attempt.problem}"


def repair(engine: Engine, diagnosis: Diagnosis) -> Mended:
    """Mend every op that needs it on any sample, and prove the result.

    Where only some samples are probed, the file is run on all. One on which it is in any way
    further from Paddle than on those that are probed is then probed too.
    """
    checked = strict(diagnosis.first.prober)
    tolerance = rules.tolerance_for(checked.options, None)
    for _ in range(MAX_REPAIR_ROUNDS):
        state, probed = _mend(diagnosis, checked), checked.recording.probed
        if not (state.whole and checked.recording.answers):
            return state
        compared = screening.compare_all(state.prober, state.whole)
        state = replace(state, screened=compared)
        suspect = {k: c for k, c in enumerate(compared) if k in probed or not c.agrees(tolerance)}
        if not (worse := screening.worse_than_probed(suspect, probed)):
            return state
        checked = screening.with_samples(checked, worse)
    message = f"The outputs differ on {compared[worse[0]].source}. Raise --probe-samples."
    return replace(state, status="inconclusive", message=message, whole=None)


def _mend(diagnosis: Diagnosis, checked: Prober) -> Mended:
    request = diagnosis.request
    graph = checked.graph
    graph = graph.with_types(retype.true_types(checked.recording, pinned=False))
    if found := list(obstacles(graph)):
        unmended = [describe.obstacle(op, why) for op, why in found]
        message = f"Nothing can stand for {proof.named(checked, (op.id for op, _ in found))}."
        return Mended(checked, "unmendable", message, unmended=unmended)
    if not checked.recording.complete:
        return Mended(checked, message=" ".join(checked.recording.doubts))
    opset, reason = _starting_opset(graph, request.options.opset)
    refused: dict[str, str] = {}
    while True:
        recording = samples.widen(checked, without=refused)
        types = retype.true_types(recording, pinned=bool(request.fix.pin))
        prober = retype.retyped(replace(checked, recipe=Recipe(opset)), recording, types)
        state, choices = _searched(Mended(prober, opset_reason=reason), {}, ())
        if not (more := senseless(state.prober, choices)):
            break
        refused |= more
    runtime = checked.target.runtime
    notes = [f"{runtime} stops with an error on {source}: {why}" for source, why in refused.items()]
    return _stitch_and_prove(diagnosis, replace(state, notes=notes[:1]), choices, types)


def _stitch_and_prove(
    diagnosis: Diagnosis, state: Mended, choices: dict[int, Choice], types: dict[int, Type]
) -> Mended:
    """If the outputs differ, approximate fragments and suspects give way to other candidates."""
    fp16, graph = diagnosis.request.fix.fp16, state.prober.graph
    barred, exact = defaultdict[int, set[str]](set), set[int]()
    for again in range(MAX_REPAIR_ROUNDS):
        if again:
            state, choices = _searched(state, barred, exact)
        prober, state = state.prober, replace(state, repairs=describe.repairs(diagnosis, choices))
        if unsolved := _unsolved(state, choices):
            return unsolved
        chosen = {op: choice.chosen for op, choice in choices.items() if choice.chosen}
        plan = Blueprint(chosen, types, state.repairs)
        if not fp16 and (in_int8 := forms.try_int8(state, plan)):
            return _concluded(in_int8, chosen)
        if isinstance(whole := assembly.stitch(prober, plan), Failure):
            status: FixStatus = "inconclusive" if whole.is_undecided else "unmendable"
            return replace(state, status=status, message=f"Stitching failed. {whole.message}")
        ends = proof.run_file(prober, whole)
        approximate = {op for op, attempt in chosen.items() if attempt.grade == "approximate"}
        if approximate - exact and not proof.has_margin(prober, ends, len(chosen)):
            exact |= approximate
            continue
        result = proof.judge(prober, whole, ends)
        state = replace(state, status=result.status, message=result.message, ends=ends)
        if result.status == "proved":
            state = _concluded(replace(state, whole=whole), chosen)
            return forms.in_mixed_precision(state, plan) if fp16 and state.whole else state
        involved = [k.id for op in result.suspects for k in graph.ops[op].walk() if k.id in chosen]
        if tied := [op for op in involved if chosen[op].grade == "ties"]:
            return _unsolved(state, {op: Choice(choices[op].attempts) for op in tied}) or state
        if result.status != "unmendable" or not (suspects := chosen.keys() & result.suspects):
            break
        for op in suspects:
            barred[op].add(chosen[op].by)
    return state


def _concluded(state: Mended, chosen: dict[int, Attempt]) -> Mended:
    """The outputs agree. That proves the file, unless some of it was never put to the test."""
    prober, doubts = state.prober, proof.doubts(state.prober)
    if untried := [op for op, attempt in chosen.items() if not attempt.trial.expect]:
        doubts.append(
            f"No sample runs {proof.named(prober, untried)}, nor does forcing their branch. Give "
            "inputs that do."
        )
    if doubts:
        return replace(state, status="inconclusive", message=" ".join(doubts), whole=None)
    notes = [*state.notes, *filter(None, [state.message]), *_caveats(prober, chosen)]
    as_int8 = any(repair.by == quantised.BY for repair in state.repairs)
    if not as_int8 and any(quantised.find_quantisers(prober.recording)):
        notes.append("Its quantisers are written exactly, in a form that is not run as int8.")
    return replace(state, message="", notes=notes)
