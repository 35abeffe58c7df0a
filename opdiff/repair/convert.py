"""Convert a recorded model: search, stitch and prove, in rounds, until a round settles it.

A round that learns something gives the state for the next: a later opset, a sample to drop or to
add, a fragment to replace, or a pass to leave out.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from opdiff.engine.threads import side_by_side
from opdiff.jobs.export import Recipe
from opdiff.jobs.repair import OPTIMISING_PASSES, PASSES, Stitched
from opdiff.judge import rules
from opdiff.limits import MAX_REPAIR_ROUNDS
from opdiff.options import FixOptions
from opdiff.probe import screening
from opdiff.probe.idle import activity, empty_output_doubts, too_many_idle
from opdiff.probe.original import original_doubts
from opdiff.probe.prober import Prober
from opdiff.probe.stepping import stepping_doubts
from opdiff.probe.whole import Whole
from opdiff.program.arrays import WIRED_ARRAY_OPS, touches_array
from opdiff.program.graph import Graph
from opdiff.program.model import Op, Type
from opdiff.repair import deployed, draws, margin, opsets, precision, quantised, retype, samples
from opdiff.repair.assembly import FilePlan
from opdiff.repair.attempts import Grade
from opdiff.repair.candidates import Candidate
from opdiff.repair.dropping import FailedSample, failed_samples, invalid_samples
from opdiff.repair.names import file_names
from opdiff.repair.optimising import pass_to_drop
from opdiff.repair.proof import (
    Conclusion,
    Judge,
    Proof,
    judge_exactly,
    named,
    on_deployed,
    prove,
)
from opdiff.repair.search import Choice, Question, needing_fragments, search
from opdiff.report.groups import grouped


@dataclass(frozen=True, eq=False)
class Converted:
    """What came of a conversion. ``proof`` is that of the last file, if one was stitched.

    ``obstacles`` are ops that stitching cannot write, with the reason. ``screened`` has the file's
    outputs on every sample, where only some are probed.
    """

    prober: Prober
    conclusion: Conclusion
    opset_reason: str = ""
    choices: Mapping[int, Choice] = field(default_factory=dict)
    obstacles: list[tuple[Op, str]] = field(default_factory=list)
    proof: Proof | None = None
    screened: list[screening.Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def file(self) -> Whole | None:
        """The file, only if it is proved."""
        whole = self.proof.whole if self.proof and self.conclusion.status == "proved" else None
        return whole.finished if whole else None

    @property
    def at_fault(self) -> set[int]:
        """The ops that keep the file from being proved."""
        stuck = (op for op, choice in self.choices.items() if choice.chosen is None)
        found, unwritable = self.conclusion, (op.id for op, _ in self.obstacles)
        lacking = (op for lack in found.lacks for op in lack.ops)
        return {*stuck, *unwritable, *lacking, *found.wrong, *found.amplifying}


@dataclass(frozen=True, eq=False)
class _State:
    """All that the rounds so far have learnt."""

    given: Prober  # On the user's samples.
    fix: FixOptions
    prober: Prober  # On further samples too, with true types, at the file's opset.
    types: Mapping[int, Type] = field(default_factory=dict)
    opset_reason: str = ""
    dropped: tuple[FailedSample, ...] = ()
    why_no_droppable: str = ""  # What went wrong, if all droppable samples are left out.
    barred: frozenset[tuple[int, Candidate]] = frozenset()
    exact: frozenset[int] = frozenset()
    # The last file that was found too approximate, with the choices behind it.
    approximate: tuple[dict[int, Choice], Proof] | None = None
    passes: tuple[str, ...] = PASSES
    answered: dict[Question, Choice] = field(default_factory=dict)  # The searches fill it.
    retries: int = MAX_REPAIR_ROUNDS  # How many more files may turn out wrong.


def obstacles(graph: Graph, opset: int | None = None) -> Iterator[tuple[Op, str]]:
    """The ops that stitching cannot write, at all or at this opset, and why."""
    for op_id in opsets.arrays_beyond(graph, opset) if opset else ():
        yield graph.ops[op_id], opsets.ARRAYS_NEED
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


def convert(prober: Prober, fix: FixOptions) -> Converted:
    """Make a file of the prober's recording, for its target, and prove it.

    Where the opset must stay and ops need a later one, the refusal names the lowest that will do.
    """
    refused = last = _convert(prober, fix)
    opset, needs = prober.options.opset, dict[int, int]()
    while not (fix.raise_opset or last.file) and (more := _opsets_needed(last, opset)):
        opset, needs = max(more.values()), needs | more
        options = prober.options.model_copy(update={"opset": opset})
        last = _convert(replace(prober, options=options), fix)
    if not needs:
        return refused
    advice = (
        f"The lowest opset that gives a proved file is {opset}: give --opset {opset}."
        if last.file
        else f"At opset {opset} no file is proved either. {last.conclusion.message}"
    )
    message = f"{opsets.say_needs(prober, needs)} {advice}"
    return replace(refused, conclusion=Conclusion("unmendable", message))


def _opsets_needed(refused: Converted, opset: int) -> dict[int, int]:
    arrays = opsets.arrays_beyond(refused.prober.graph, opset)
    later = opsets.later_opsets(refused.prober, refused.choices) if refused.choices else {}
    return dict.fromkeys(arrays, opsets.SEQUENCE_OPSET) | later


def _convert(prober: Prober, fix: FixOptions) -> Converted:
    given, recording = deployed.with_targets(strict(prober), fix.targets), prober.recording
    graph = given.graph.with_types(retype.true_types(recording, pinned=False))
    given = replace(given, recipe=Recipe(given.options.opset))
    if found := list(obstacles(graph, None if fix.raise_opset else given.options.opset)):
        message = f"Nothing can stand for {named(given, (op.id for op, _ in found))}."
        return Converted(given, Conclusion("unmendable", message), obstacles=found)
    if not recording.complete:
        return Converted(given, Conclusion("inconclusive", " ".join(recording.doubts)))
    step: _State | Converted = _sampled(_State(given, fix, given))
    while isinstance(step, _State):
        state, step = step, _round(step)
        if isinstance(step, Converted) and not (step.file or step.conclusion.lacks):
            step = _with_fewer_samples(state, step) or step
    return step


def _with_fewer_samples(state: _State, refused: Converted) -> _State | None:
    """A new start without the droppable samples that failed, or without all of them.

    One may also do harm without failing: a shape that Paddle accepts wrongly loosens the types.
    """
    failed = tuple(failed_samples(state.prober, refused.choices, refused.proof))
    start = _State(state.given, state.fix, state.given)
    if failed and all(each.can_be_dropped for each in failed):
        return _sampled(replace(start, dropped=(*state.dropped, *failed)))
    if not any(sample.droppable for sample in state.prober.recording.samples):
        return None
    if failed and not (state.types or retype.true_types(state.given.recording, pinned=False)):
        return None
    why = refused.conclusion.message
    return _sampled(replace(start, dropped=state.dropped, why_no_droppable=why))


def _sampled(state: _State) -> _State:
    """The state with its samples made anew, at the lowest opset that may do."""
    given = state.given
    opset, reason = opsets.first_opset(given.graph, given.options.opset)
    without = [f.sample.variant for f in state.dropped if f.sample.variant]
    recording = samples.widen(given, without, droppable=not state.why_no_droppable)
    types = retype.true_types(recording, pinned=bool(state.fix.pin))
    prober = retype.retyped(replace(given, recipe=Recipe(opset)), recording, types)
    return replace(state, prober=prober, types=types, opset_reason=reason, approximate=None)


def _round(state: _State) -> _State | Converted:
    prober = state.prober
    ops = needing_fragments(prober.graph)
    choices = search(prober, ops, state.barred, state.exact, state.answered)
    needs = {op: c.chosen.trial.export.opset for op, c in choices.items() if c.chosen}
    if state.fix.raise_opset and (opset := max(needs.values(), default=0)) > prober.recipe.opset:
        needy = named(prober, [max(needs, key=needs.__getitem__)])
        reason = f"No candidate for {needy} passes below opset {opset}."
        raised = replace(prober, recipe=Recipe(opset))
        return replace(state, prober=raised, opset_reason=reason, approximate=None)
    if invalid := tuple(invalid_samples(prober, choices)):
        return _sampled(replace(state, dropped=(*state.dropped, *invalid)))
    choices = opsets.without_later(prober, choices, state.exact)
    chosen = {op: choice.chosen for op, choice in choices.items() if choice.chosen}
    if len(chosen) < len(choices):
        return _unsolved(state, choices)

    limits = {each.op: each.miss for each in reversed(state.dropped) if each.op is not None}
    limits = retype.misread_results(state.given.graph, state.types) | limits
    plan = FilePlan(
        chosen, state.types, failed_samples=limits,
        passes=tuple(p for p in state.passes if state.fix.passes or p not in OPTIMISING_PASSES),
        names=file_names(prober, state.fix.rename), metadata=state.fix.metadata,
    )  # fmt: skip
    inexact = {op for op, attempt in chosen.items() if attempt.inexact} - state.exact
    with_margin = functools.partial(margin.judge_with_margin, len(chosen), inexact)
    in_int8 = None if state.fix.fp16 else quantised.prove_in_int8(prober, plan)
    judge: Judge = with_margin if inexact else judge_exactly
    if state.fix.fp16 or state.fix.int8:
        judge = functools.partial(precision.judge_before_reducing, judge)
    # Stitching takes only one worker, and so do Paddle's runs of the whole model.
    proof, doubts = side_by_side(
        lambda: in_int8 or prove(prober, plan, judge),
        lambda: [*stepping_doubts(prober), *original_doubts(prober)],
    )
    if rough := proof.conclusion.too_approximate:
        return replace(state, exact=state.exact.union(rough), approximate=(choices, proof))
    if proof.holds and state.approximate and not in_int8:
        earlier_choices, earlier = state.approximate
        plainer = margin.without_needless_repairs(prober, earlier, proof)
        if plainer and (plainer := on_deployed(prober, plainer, judge_exactly)).holds:
            choices, proof = earlier_choices, plainer
    if not proof.holds:
        return _rejected(state, choices, proof)
    return _accepted(state, choices, proof, doubts)


def _result(
    state: _State, choices: Mapping[int, Choice], conclusion: Conclusion, proof: Proof | None = None
) -> Converted:
    return Converted(state.prober, conclusion, state.opset_reason, choices, proof=proof)


def _unsolved(state: _State, choices: Mapping[int, Choice]) -> Converted:
    stuck = {op: choice for op, choice in choices.items() if choice.chosen is None}
    ops = named(state.prober, stuck)
    outcomes = (o for c in stuck.values() for attempt in c.attempts for o in attempt.outcomes)
    ran_on = {o.trial.target.runtime for o in outcomes if o.trial and not o.good}
    if refusing := [t.runtime for t in state.prober.deployed if t.runtime in ran_on]:
        ops += f" on {' and '.join(refusing)}"
    if all(any(a.grade == Grade.UNKNOWN for a in c.attempts) for c in stuck.values()):
        conclusion = Conclusion("inconclusive", f"No candidate could be confirmed for {ops}.")
        return _result(state, choices, conclusion)
    return _result(state, choices, Conclusion("unmendable", f"No candidate passes for {ops}."))


def _rejected(state: _State, choices: dict[int, Choice], proof: Proof) -> _State | Converted:
    """The outputs differ. A pass that causes that is dropped. A wrong op gets another candidate."""
    if isinstance(blamed := pass_to_drop(state.prober, proof), str):
        passes = tuple(name for name in state.passes if name != blamed)
        return replace(state, passes=passes, exact=frozenset(), approximate=None)
    proof = blamed
    if proof.conclusion.lacks:
        return _result(state, choices, proof.conclusion, proof)
    if doubted := deployed.newly_doubted(state.prober, proof):
        given, prober = (
            replace(p, doubted=p.doubted | doubted) for p in (state.given, state.prober)
        )
        return replace(state, given=given, prober=prober)
    if located := deployed.first_to_fail(state.prober, proof):
        return _result(state, choices, located, proof)
    chosen, found, ops = proof.plan.chosen, proof.conclusion, state.prober.graph.ops
    involved = (k.id for op in (*found.wrong, *found.amplifying) for k in ops[op].walk())
    if tied := [op for op in involved if op in chosen and chosen[op].grade == Grade.OTHER_TIES]:
        stuck = {op: Choice(choices[op].attempts) for op in tied}
        return replace(_unsolved(state, choices | stuck), proof=proof)
    barred = {(op, chosen[op].candidate) for op in found.wrong if op in chosen}
    if barred and state.retries:
        return replace(state, barred=state.barred | barred, retries=state.retries - 1)
    return _result(state, choices, found, proof)


def _accepted(
    state: _State, choices: dict[int, Choice], proof: Proof, of_paddle: list[str]
) -> _State | Converted:
    """The outputs agree. That proves the file, unless some of it was never put to the test."""
    prober, plan = state.prober, proof.plan
    if doubts := list(dict.fromkeys(_doubts(prober, plan, of_paddle))):
        return _result(state, choices, Conclusion("inconclusive", " ".join(doubts)), proof)
    notes = [
        *draws.notes(prober),
        proof.conclusion.message,
        *_caveats(state, proof),
        *_left_out(state),
    ]
    result = _result(state, choices, Conclusion("proved"), proof)
    step = _screened(state, replace(result, notes=list(filter(None, notes))))
    if isinstance(step, Converted) and step.file and (state.fix.fp16 or state.fix.int8):
        return _reduced(state, step, proof)
    return step


def _reduced(state: _State, proved: Converted, proof: Proof) -> Converted:
    given = len(state.given.recording.samples)
    proof = precision.reduce(state.prober, proof, given, state.fix.fp16)
    if not (proof.holds and proof.whole):
        return replace(proved, conclusion=proof.conclusion, notes=[])
    screened = screening.compare_all(state.prober, proof.whole)
    notes = [*proved.notes, *filter(None, [proof.conclusion.message])]
    return replace(proved, proof=proof, screened=screened, notes=notes)


def _doubts(prober: Prober, plan: FilePlan, of_paddle: list[str]) -> Iterator[str]:
    """What keeps the recording from proving a file, whatever the file gives.

    The doubts ``of_paddle`` come from its runs of the whole model.
    """
    tested = list(activity(prober.recording).values())
    yield from prober.recording.doubts
    yield from draws.doubts(prober, plan)
    yield from of_paddle
    yield from too_many_idle(tested.count(False), len(tested))
    yield from empty_output_doubts(prober.recording)
    if untried := [op for op, attempt in plan.chosen.items() if not attempt.trial.expect]:
        yield (
            f"No sample runs {named(prober, untried)}, nor does forcing their branch. Give inputs "
            "that do."
        )


def _caveats(state: _State, proof: Proof) -> Iterator[str]:
    prober = state.prober
    plan, file = proof.plan, proof.whole and proof.whole.finished.export
    doubtful = (Grade.OTHER_TIES, Grade.WARNED, Grade.BORDERLINE)
    problems = {op: a.problem for op, a in plan.chosen.items() if a.grade in doubtful}
    for ops in grouped(problems, problems.__getitem__):
        yield f"On {named(prober, ops)}: {problems[ops[0]]}"
    for name in (name for name in PASSES if name not in state.passes):
        yield f"The pass {name!r} changed the outputs, so the file was written without it."
    if isinstance(file, Stitched) and file.flushed:
        yield (
            f"{file.flushed:,} of the weights were subnormal: so near zero that a CPU computes "
            "slowly with them. The file has zeros there, and is proved so."
        )
    if not plan.quantisers and any(quantised.find_quantisers(prober.recording)):
        yield "Its quantisers are written exactly, in a form that is not run as int8."


def _left_out(state: _State) -> Iterator[str]:
    for each in (each for each in state.dropped if each.op is None):
        yield f"The proof leaves out a sample on which right ops amplify rounding. {each.miss}"
    if state.why_no_droppable:
        yield (
            "No file was proved on the odd, very small, padded or empty samples, so the proof "
            f"leaves them out. {state.why_no_droppable}"
        )


def _screened(state: _State, proved: Converted) -> _State | Converted:
    """Where only some samples are probed, the file is run on all.

    One on which it is in any way further from Paddle than on the probed ones is then probed too.
    """
    recording, whole = state.given.recording, proved.proof.whole if proved.proof else None
    if not (recording.answers and whole):
        return proved
    limit, probed = rules.tolerance_for(state.given.options, None), recording.probed
    for target in (*state.prober.other_runtimes, state.prober.target):
        compared = screening.compare_all(replace(state.prober, target=target), whole.on(target))
        suspect = {k: c for k, c in enumerate(compared) if k in probed or not c.agrees(limit)}
        if worse := screening.worse_than_probed(suspect, probed):
            break
    else:
        return replace(proved, screened=compared)
    if state.retries:
        given = screening.with_samples(state.given, worse)
        return _sampled(replace(state, given=given, retries=state.retries - 1))
    message = f"The outputs differ on {compared[worse[0]].source}, and no cause was found."
    return replace(proved, conclusion=Conclusion("inconclusive", message), screened=compared)
