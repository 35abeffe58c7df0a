"""Prove a file: stitch it, run it whole with the runtime's optimisations on, and judge that."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

from opdiff.jobs.failure import Failure
from opdiff.jobs.repair import CountDiffering, Shares
from opdiff.judge import rules
from opdiff.limits import MAX_SEARCH_ROUNDS
from opdiff.probe import locate
from opdiff.probe.near_ties import near_ties
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.program.draws import UNSPECIFIED
from opdiff.program.graph import Graph
from opdiff.repair import assembly, tables
from opdiff.repair.assembly import FilePlan
from opdiff.repair.attempts import only_tiny_values_differ
from opdiff.report.schema import FixStatus
from opdiff.report.text import some
from opdiff.targets import Target

# Where rounding changes which of two nearly equal values wins, at most these shares of an output's
# elements, or of its rows, may differ.
_ELEMENTS_CHANGED, _ROWS_CHANGED = 1e-3, 0.05


@dataclass(frozen=True)
class Conclusion:
    """What a file's outputs show. For a proved file, ``message`` is a note or nothing.

    ``wrong`` are the ops at which the file goes wrong, and ``amplifying`` are right ones that
    magnify rounding. Those in ``too_approximate`` are to get exact fragments before any verdict.
    ``against`` is the deployed target that the file does not suit, and ``lacks`` is what the table
    of that target has against it.
    """

    status: FixStatus
    message: str = ""
    wrong: tuple[int, ...] = ()
    amplifying: tuple[int, ...] = ()
    too_approximate: tuple[int, ...] = ()
    against: Target | None = None
    lacks: tuple[tables.Lack, ...] = ()


@dataclass(frozen=True, eq=False)
class Proof:
    """A plan, the file made of it, that file's run on each sample, and what those show."""

    plan: FilePlan
    conclusion: Conclusion
    whole: Whole | None = None
    ends: list[Outcome] = field(default_factory=list)

    @property
    def holds(self) -> bool:
        return self.conclusion.status == "proved"


Judge = Callable[[Prober, Whole, list[Outcome]], Conclusion]


def prove(prober: Prober, plan: FilePlan, judge: Judge) -> Proof:
    whole = assembly.stitch(prober, plan)
    if isinstance(whole, Failure):
        status: FixStatus = "inconclusive" if whole.is_undecided else "unmendable"
        return Proof(plan, Conclusion(status, f"Stitching failed. {whole.message}"))
    ends = _run(prober, plan, whole)
    return on_deployed(prober, Proof(plan, judge(prober, whole, ends), whole, ends), judge)


def _run(prober: Prober, plan: FilePlan, whole: Whole) -> list[Outcome]:
    """A file of reduced precision gets no referee, and need not hold extreme values."""
    samples, reduced = prober.recording.samples, plan.precision is not None
    trials = [
        replace(whole.ends(k, ()), loose=())
        for k in prober.samples
        if not reduced or samples[k].tests_float16
    ]
    run = prober.referees.measure if reduced or plan.quantisers else prober.assess
    ends = run(trials, "proving the file")
    if whole.finished.export is whole.export:
        return ends
    # The file itself must run too. Its own draws give other outputs.
    (own,) = prober.referees.measure([whole.finished.ends(0, ())], "running the file")
    return [own, *ends[1:]] if own.failure else ends


def _say_lacks(prober: Prober, lacks: Iterable[tables.Lack]) -> str:
    each = (f"{k.what}, at {named(prober, k.ops)}" if k.ops else k.what for k in lacks)
    return (listed := "; ".join(each)) and f"Its table lacks {listed}."


def on_deployed(prober: Prober, proof: Proof, judge: Judge) -> Proof:
    """A proof that holds must do so on each deployed target too, or the table must allow the file.

    Where it fails on a target, the result has the runs on that one.
    """
    if not (proof.holds and proof.whole):
        return proof
    for target in (target for target in prober.deployed if not target.runner):
        if lacks := tuple(
            tables.lacks(prober.recording, proof.plan, proof.whole.finished.export, target)
        ):
            message = f"{target.runtime} would refuse the file. {_say_lacks(prober, lacks)}"
            found = Conclusion("unmendable", message, against=target, lacks=lacks)
            return replace(proof, conclusion=found)
    notes = [proof.conclusion.message]
    for target in prober.other_runtimes:
        there, whole = replace(prober, target=target), proof.whole.on(target)
        ends = _run(there, proof.plan, whole)
        broken = [o for o in ends if o.status == "failed" or o.misshapen]
        # Such a target is mostly stopped by a size that is not constant, which no op is wrong for.
        if broken and target.needs_constants:
            lacks = tuple(tables.lacks(prober.recording, proof.plan, whole.finished.export, target))
            message = f"{_say_lacks(prober, lacks)} {_problem(there, broken[0])}".lstrip()
            found = Conclusion("unmendable", message)
        else:
            found = judge(there, whole, ends)
        if found.status != "proved":
            message = f"The file is not proved on {target.runtime}. {found.message}"
            return Proof(proof.plan, replace(found, message=message, against=target), whole, ends)
        if found.message not in ("", *notes):
            notes.append(f"On {target.runtime}: {found.message}")
    return replace(proof, conclusion=replace(proof.conclusion, message=" ".join(notes).strip()))


def breaking_pass(prober: Prober, plan: FilePlan) -> str | None:
    """The first pass after which the outputs no longer agree, if they agree without any."""

    def judge(prober: Prober, whole: Whole, ends: list[Outcome]) -> Conclusion:
        return Conclusion("inconclusive" if unexcused(prober, ends) else "proved")

    for count in range(len(plan.passes) + 1):
        if not prove(prober, replace(plan, passes=plan.passes[:count]), judge).holds:
            return plan.passes[count - 1] if count else None
    return None


def named(prober: Prober, ops: Iterable[int]) -> str:
    return some((f"op {op} ({prober.graph.ops[op].name})" for op in sorted(ops)), 4)


def differs_slightly(prober: Prober, outcome: Outcome) -> bool:
    if outcome.trial is None or outcome.failure:
        return False
    limit = rules.tolerance_for(prober.options, None)
    job = CountDiffering(prober.recording.onnx_run(outcome.trial), limit)
    shares = prober.engine.one(job, "counting what differs")
    return isinstance(shares, Shares) and all(
        shares.elements[name] <= _ELEMENTS_CHANGED or shares.rows[name] <= _ROWS_CHANGED
        for name in outcome.beyond
    )


def _problem(prober: Prober, outcome: Outcome) -> str:
    sample = prober.recording.samples[outcome.trial.sample if outcome.trial else 0]
    return f"On {sample.source}: {outcome.problem}"


def unexcused(prober: Prober, ends: Collection[Outcome]) -> list[Outcome]:
    return [o for o in ends if not (o.good or only_tiny_values_differ(prober.recording, o))]


def _unspecified(prober: Prober) -> list[int]:
    return [op for op in prober.recording.random_ops if prober.graph.ops[op].name in UNSPECIFIED]


def _ordinary(prober: Prober, ends: Iterable[Outcome]) -> list[Outcome]:
    return [o for o in ends if not (o.trial and prober.recording.samples[o.trial.sample].extreme)]


def _find_causes(prober: Prober, whole: Whole) -> tuple[list[int], list[int], list[Outcome]]:
    """The wrong ops, the amplifying ones, and the outputs with Paddle's values put in at both."""
    wrong, amplifying = list[int](), list[int]()
    while True:
        aside = {*wrong, *amplifying, *_unspecified(prober)}
        ends = locate.run_ends(prober, whole, aside, "putting Paddle's values in")
        bad = next((outcome for outcome in ends if outcome.bad), None)
        if not (bad and bad.trial) or len(wrong) + len(amplifying) >= MAX_SEARCH_ROUNDS:
            return wrong, amplifying, ends
        sample, replaced = bad.trial.sample, whole.replacing(aside)

        def is_bad(op: int, sample: int = sample, replaced: set[int] = replaced) -> bool:
            return locate.run_tap(prober, whole, sample, replaced, op).bad

        root = locate.find_root(whole, bad, replaced, is_bad, passed=lambda op: True)
        if root is None or not (cause := locate.examine(prober, whole, sample, replaced, root)):
            return wrong, amplifying, ends
        (amplifying if isinstance(cause, locate.Amplifies) else wrong).append(root)


def _effect(graph: Graph, amplifying: Iterable[int]) -> str:
    """An op that picks among values also gives indices, counts or flags."""
    results = (k for op in amplifying for inner in graph.ops[op].walk() for k in graph.used(inner))
    picks = any("float" not in graph.types[leaf].dtype for leaf in results)
    return f"rounding {'changes which of two nearly equal values wins' if picks else 'errors grow'}"


def _at_near_ties(
    prober: Prober, whole: Whole, differing: list[Outcome], refusal: Conclusion
) -> Conclusion:
    """The refusal, unless near ties explain all that differs on the ordinary samples."""
    samples = [o.trial.sample for o in _ordinary(prober, differing) if o.trial]
    ties = near_ties(prober, whole, (*refusal.wrong, *refusal.amplifying), samples)
    if not (ties and ties.issuperset(refusal.wrong)) or any(o.failure for o in differing):
        return refusal
    after = unexcused(prober, locate.run_ends(prober, whole, ties, "putting Paddle's values in"))
    if _ordinary(prober, after) or (after and refusal.wrong):
        return refusal
    return Conclusion(
        "proved",
        f"At {named(prober, ties)}, rounding changes which of two nearly equal values wins. The "
        "operands there differ only by rounding, the op is right, and with Paddle's result the "
        f"outputs agree. {_problem(prober, differing[0])}",
    )


def judge_exactly(prober: Prober, whole: Whole, ends: list[Outcome]) -> Conclusion:
    """A difference is accepted only where a right op amplifies rounding.

    And then only if few results change, if the sample is an extreme one, at a near tie, or if
    Paddle is about as inexact.
    """
    if not (differing := unexcused(prober, ends)):
        tiny = next((outcome for outcome in ends if not outcome.good), None)
        return Conclusion("proved", _problem(prober, tiny) if tiny else "")
    problem = _problem(prober, differing[0])
    if not any(outcome.bad for outcome in differing):
        return Conclusion("inconclusive", f"The proof could not be run. {problem}")
    wrong, amplifying, remaining = _find_causes(prober, whole)
    if wrong:
        message = f"In the stitched model {named(prober, wrong)} is wrong. {problem}"
        refusal = Conclusion("unmendable", message, wrong=tuple(wrong))
        return _at_near_ties(prober, whole, differing, refusal)
    if not (unexcused(prober, remaining) or amplifying) and (unset := _unspecified(prober)):
        message = f"The outputs hold the uninitialised memory of {named(prober, unset)}"
        return Conclusion("inconclusive", f"{message}, so they cannot be compared.")
    if unexcused(prober, remaining) or not amplifying:
        return Conclusion("inconclusive", f"Every op is right, but the outputs are not. {problem}")
    ops, ordinary = named(prober, amplifying), _ordinary(prober, differing)
    if not ordinary:
        return Conclusion("proved", f"Far from your inputs, {ops} amplifies rounding. {problem}")
    if all(differs_slightly(prober, outcome) for outcome in ordinary):
        return Conclusion(
            "proved",
            f"At {ops}, {_effect(prober.graph, amplifying)}. So a few results differ: at most "
            f"{_ELEMENTS_CHANGED:.1%} of an output's elements, or {_ROWS_CHANGED:.0%} of its rows.",
        )
    if all(map(prober.referees.is_rounding_nearby, ordinary)):
        return Conclusion(
            "proved",
            f"Every op is right, and {ops} amplifies rounding, in Paddle too. The file's error "
            f"against float64 is at most {rules.ROUNDING_FACTOR} times Paddle's own on the same "
            f"or slightly moved inputs. {problem}",
        )
    message = f"Every op is right, but {ops} amplifies rounding. {problem}"
    refusal = Conclusion("inconclusive", message, amplifying=tuple(amplifying))
    return _at_near_ties(prober, whole, differing, refusal)
