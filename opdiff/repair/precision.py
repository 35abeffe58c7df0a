"""Reduce a proved file's precision as far as its outputs allow. At worst, it stays as it is."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import OnnxRun
from opdiff.jobs.repair import Int8, Stitched, Weighted
from opdiff.judge import rules
from opdiff.judge.agreement import FLOAT16, INT8, Agreement
from opdiff.judge.search import widest
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.repair import assembly, float16_probes
from opdiff.repair.assembly import FilePlan
from opdiff.repair.margin import feeding
from opdiff.repair.precision_judge import ENOUGH_SAMPLES, PrecisionJudge
from opdiff.repair.proof import Conclusion, Judge, Proof, prove
from opdiff.report.schema import Precision
from opdiff.report.text import count
from opdiff.targets import CPU, forms

# How many files a search may try: one that decides the size, and one that only improves on it.
_TRIES, _FURTHER_TRIES = 24, 7
# Values that hold are worth this share of the weights' bytes, or else this many bytes.
_CHEAP_SHARE, _CHEAP_BYTES = 0.1, 2**16
# Beside its weights, an op in float16 counts as this many bytes.
_OP_BYTES = 256
_INT8_TOLERANCE = 5e-2
_MOST_CALIBRATED = 32
# From so many products for each value that it reads or writes, ONNX Runtime runs an op faster on
# integers. It is a rule and no timing, so that the same model gives the same file.
_FASTER_FROM = 50
_IDLE = (
    "It leads only to outputs that have one value on all samples, or no boxes, and agreement on "
    "those shows nothing. Give inputs on which the model finds something."
)


@dataclass(frozen=True, eq=False)
class _Search:
    """``plan_for`` gives the file in which some ops are reduced."""

    judge: PrecisionJudge
    plan_for: Callable[[Sequence[int]], FilePlan]

    def run(
        self,
        gains: Mapping[int, int],
        tries: int,
        objection: Callable[[Agreement], str],
        start: Sequence[int] = (),
    ) -> tuple[list[int], dict[int, str]]:
        """The ops that can be reduced, those of ``start`` first, and why each other cannot."""
        taken, refused = widest(
            gains, lambda ops: objection(self.judge(self.plan_for([*start, *ops]))), tries
        )
        reasons = {}
        for op, (size, problem) in refused.items():
            which = f"a group of {size} ops with this one" if size > 1 else "it"
            reasons[op] = f"With {which} reduced too: {problem.rstrip('.')}."
        return [*start, *taken], reasons


def _over(limit: float) -> Callable[[Agreement], str]:
    return lambda found: found.problem if found.loss > limit else ""


def _values_stray(found: Agreement) -> str:
    return _over(1)(found) if found.values_hold else "some values are beyond the tolerance"


def _with_evidence(
    judge: PrecisionJudge, gains: Mapping[int, int]
) -> tuple[dict[int, int], dict[int, str]]:
    """The ops whose effect an output can show, and the reason to keep the others."""
    whole, idle = judge.float32, judge(judge.proof.plan).idle
    shown = set(feeding(whole, gains, set(whole.export.outputs).difference(idle)))
    unseen = dict.fromkeys(gains.keys() - shown, _IDLE)
    return {op: gain for op, gain in gains.items() if op in shown}, unseen


def _least_exact(gains: Mapping[int, int]) -> dict[int, int]:
    """As many of the last ops as cost little in float32."""
    total = sum(gains.values())
    kept = total - max(_CHEAP_SHARE * total, _CHEAP_BYTES)
    before = itertools.accumulate(gains.values(), initial=0)
    return {op: gains[op] for op, size in zip(gains, before, strict=False) if size >= kept}


def _in_float16(judge: PrecisionJudge) -> tuple[FilePlan, Precision]:
    plan = judge.proof.plan
    fit, kept = float16_probes.probe(judge.prober, plan)
    gains, unseen = _with_evidence(judge, {op: size + _OP_BYTES for op, size in fit.items()})
    search = _Search(judge, lambda ops: replace(plan, float16_ops=frozenset(ops)))
    taken, refused = search.run(gains, _TRIES, _over(1))
    if taken and not judge(search.plan_for(taken)).values_hold:
        spare = _least_exact({op: gain for op, gain in gains.items() if op in taken})
        rest = [op for op in taken if op not in spare]
        if judge(search.plan_for(rest)).values_hold:
            taken, more = search.run(spare, _FURTHER_TRIES, _values_stray, rest)
            refused |= more
    reduced = replace(search.plan_for(taken), kept_in_float32=kept | unseen | refused)
    return reduced, _stated(judge, reduced, Precision(dtype="float16", ops=len(taken)))


def _split(judge: PrecisionJudge) -> tuple[Sequence[OnnxRun], PrecisionJudge]:
    """The samples to calibrate on, and the judge that holds the others out, if those suffice."""
    runs, plan = judge.given, judge.proof.plan
    if len(runs) < ENOUGH_SAMPLES:
        return runs, judge
    shuffled = random.Random(0).sample(runs, len(runs))
    middle = min(len(runs) // 2, _MOST_CALIBRATED)
    apart = replace(judge, seen=shuffled[:middle], runs=shuffled[middle:])
    return apart.seen, apart if apart(plan).idle == judge(plan).idle else judge


def _with_activations(
    judge: PrecisionJudge, plan: FilePlan, able: Sequence[Weighted]
) -> tuple[list[int], list[str]]:
    """The ops whose activations fit into half of the loss that is left, and why others' do not."""
    int8, reasons = plan.int8, []
    assert int8 is not None
    for_cpu = all(target.library == CPU.library for target in judge.prober.targets)
    faster = {w.op: 1 for w in able if w.products_per_value >= _FASTER_FROM or not for_cpu}
    if slower := {weight.op for weight in able} - faster.keys():
        reasons.append(
            f"In {count(len(slower), 'op')}, only weights are quantised, since converting the "
            "activations would take more time than integers save."
        )
    search = _Search(
        judge, lambda ops: replace(plan, int8=structs.replace(int8, activations=(*sorted(ops),)))
    )
    taken, left = search.run(faster, _FURTHER_TRIES, _over(min(1, (1 + judge(plan).loss) / 2)))
    if left:
        reasons.append(
            f"In {count(len(left), 'op')}, only weights are quantised, since calibrated "
            f"activations cost too much agreement. {next(iter(left.values()))}"
        )
    return taken, reasons


def _in_int8(judge: PrecisionJudge, given: int) -> tuple[FilePlan, Precision]:
    """First the weights, which decide the size, and then the activations."""
    plan, export, sizes = judge.proof.plan, judge.float32.export, Counter[int]()
    assert isinstance(export, Stitched)
    for weight in export.weighted:
        sizes[weight.op] += weight.size
    symmetric = any(forms.ZERO_POINT in target.lacks for target in judge.prober.targets)
    ran = {op for trace in judge.prober.recording.traces[:given] for op in trace.by_op}
    gains, unseen = _with_evidence(judge, {op: n for op, n in sizes.most_common() if op in ran})
    unseen |= dict.fromkeys(sizes.keys() - ran, "No probed sample takes its branch or loop.")
    seen, apart = _split(judge)
    feeds = tuple({name: run.feeds[name] for name in judge.float32.inputs} for run in seen)
    reasons = ["Only weights are quantised, since calibration needs real --inputs."] * (not seen)

    def plan_for(ops: Iterable[int], activations: Iterable[int] = ()) -> FilePlan:
        int8 = Int8((*sorted(ops),), symmetric, (*sorted(activations),), feeds)
        return replace(plan, int8=int8)

    tried = seen and gains and assembly.stitch(judge.prober, plan_for(gains), finished=False)
    if isinstance(tried, Failure):
        feeds, apart = (), judge
        reasons = [f"Only weights are quantised, since calibration failed. {tried.message}"]
    taken, refused = _Search(apart, plan_for).run(gains, _TRIES, _over(1))
    weights, calibrated = [weight for weight in export.weighted if weight.op in taken], list[int]()
    if feeds and (able := [weight for weight in weights if weight.calibrates]):
        calibrated, reasons = _with_activations(apart, plan_for(taken), able)
    found = Precision(
        dtype="int8", ops=len(taken), calibrated_ops=len(calibrated), weights_only=" ".join(reasons)
    )
    if calibrated or any(weight.corrects_bias for weight in weights):
        judge, found.calibration_samples, found.held_out = apart, len(feeds), bool(apart.seen)
    reduced = plan_for(taken, calibrated)
    return replace(reduced, kept_in_float32=unseen | refused), _stated(judge, reduced, found)


def _stated(judge: PrecisionJudge, plan: FilePlan, precision: Precision) -> Precision:
    """With the agreement that was measured, which is rounded down."""
    if not precision.ops:
        return Precision(dtype=precision.dtype)
    found = judge(plan)
    idle = [
        f"at {name}, nothing is shown: it never varies, or only counts boxes" for name in found.idle
    ]
    update = {
        "agreement": math.floor(round((found.share or 0) * 1e4, 6)) / 1e4,
        "measures": [*(score.text for score in found.scores), *idle],
        "samples": len(judge.runs) + len(judge.variations),
        "given_samples": len(judge.runs) if judge.given else 0,
    }
    return precision.model_copy(update=update)


def _ran(prober: Prober, whole: Whole, ends: list[Outcome]) -> Conclusion:
    """The search has judged this graph, and only its metadata is new."""
    failed = next((outcome for outcome in ends if outcome.failure), None)
    return Conclusion("inconclusive", failed.problem) if failed else Conclusion("proved")


def judge_before_reducing(
    judge: Judge, prober: Prober, whole: Whole, ends: list[Outcome]
) -> Conclusion:
    """Right ops may amplify the float32 file's rounding as far as float16's tolerance."""
    found = judge(prober, whole, ends)
    limit = rules.tolerance_for(prober.options.model_copy(update={"fp16": True}), None)
    within = (rules.passes(d, limit) for outcome in ends for d in outcome.differences.values())
    if found.amplifying and not any(outcome.failure for outcome in ends) and all(within):
        return replace(found, status="proved", message=f"In float32: {found.message}")
    return found


def reduce(prober: Prober, proof: Proof, given: int, fp16: bool) -> Proof:
    """The proof of the file in float16, or else in int8. The first samples are the ``given``."""
    prober = replace(prober, options=prober.options.model_copy(update={"fp16": fp16}))
    if fp16:
        plan, precision = _in_float16(PrecisionJudge.of(prober, proof, given, FLOAT16))
    else:
        judge = PrecisionJudge.of(prober, proof, given, INT8, _INT8_TOLERANCE)
        plan, precision = _in_int8(judge, given)
    kept, note = plan.kept_in_float32, ""
    if precision.ops:
        if (reduced := prove(prober, replace(plan, precision=precision), _ran)).holds:
            return reduced
        note = f"The file in {precision.dtype} is not proved. {reduced.conclusion.message}"
    if proof.conclusion.amplifying:  # Only a reduced file may be so inexact.
        return replace(proof, conclusion=replace(proof.conclusion, status="inconclusive"))
    unreduced = replace(
        proof.plan, kept_in_float32=kept, precision=Precision(dtype=precision.dtype)
    )
    return replace(proof, plan=unreduced, conclusion=Conclusion("proved", note))
