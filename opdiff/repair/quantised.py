"""Find the quantisers that a runtime can run as int8, and prove a file that has them so.

Their exact fragments round as Paddle does, with nodes that keep a runtime from fusing anything.
"""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from opdiff.jobs.repair import CountSteps, Quantiser, Steps, Stitched
from opdiff.judge import rules
from opdiff.probe.prober import Prober
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.program.model import DEQUANTIZE, Op
from opdiff.repair.assembly import FilePlan
from opdiff.repair.proof import Conclusion, Proof, named, prove
from opdiff.targets import forms

_HIGHEST_LEVEL = 127
_FAKE = frozenset(
    f"pd_op.fake_{kind}"
    for kind in (
        "quantize_dequantize_moving_average_abs_max",
        "quantize_dequantize_abs_max",
        "channel_wise_quantize_dequantize_abs_max",
    )
)
# At most this share of a tensor may round to the neighbouring step.
_MAX_SHARE_ONE_STEP_OFF = 0.05


def _has_eight_bits(op: Op) -> bool:
    attributes = op.attributes
    if attributes.get("only_observer") or not attributes.get("is_test", True):
        return False
    return bool(
        attributes["bit_length"] == 8 and attributes.get("qmax", _HIGHEST_LEVEL) == _HIGHEST_LEVEL
    )


def _quantiser(recording: Recording, op: Op) -> Quantiser | None:
    graph, (step,) = recording.graph, recording.traces[0].by_op[op.id]
    (x, *rest), result = graph.reads[op.id], op.results[0]
    scale = step.reads[rest[0]].key if rest else None
    plain = graph.used(op) == [result] and graph.types[result].dtype == "float32"
    if not (plain and _has_eight_bits(op) and all(map(graph.is_constant, rest))):
        return None
    axis = op.attributes.get("quant_axis", -1)
    if graph.is_constant(x):
        return Quantiser(op.id, x, scale, axis, weight=step.writes[result].key)
    rounding = op
    if op.name == DEQUANTIZE:
        rounding = graph.ops[graph.sources[op.id][x]]
        if rounding.name != "pd_op.quantize_linear" or not _has_eight_bits(rounding):
            return None
        x, own_scale, *_ = graph.reads[rounding.id]
        known = recording.first_value(own_scale)
        if not (graph.is_constant(own_scale) and known and known.key == scale):
            return None
    # Rounding half away from zero goes with a symmetric range.
    lowest = -_HIGHEST_LEVEL if rounding.attributes["round_type"] else -_HIGHEST_LEVEL - 1
    return Quantiser(op.id, x, scale, axis, lowest) if scale and axis < 0 else None


def find_quantisers(recording: Recording) -> Iterator[Quantiser]:
    for op in recording.graph.program.body.ops:
        known = op.name in _FAKE or op.name == DEQUANTIZE
        if known and (found := _quantiser(recording, op)):
            yield found


def prove_in_int8(prober: Prober, plan: FilePlan) -> Proof | None:
    """The proved file with standard quantisers, if the model has any that can be written so."""
    if not (quantisers := tuple(find_quantisers(prober.recording))):
        return None
    if any(forms.ZERO_POINT in target.lacks for target in prober.targets):
        quantisers = tuple(structs.replace(each, symmetric=True) for each in quantisers)
    proof = prove(prober, replace(plan, quantisers=quantisers), _judge_steps)
    if not proof.holds:
        prober.engine.log(f"opdiff: the int8 form is not proved. {proof.conclusion.message}\n")
    return proof if proof.holds else None


def _judge_steps(prober: Prober, whole: Whole, ends: list[Outcome]) -> Conclusion:
    """One value that rounds the other way moves all that follows, so each stretch is run apart.

    Every quantiser's readers get Paddle's levels. Its own must then be Paddle's or the next.
    """
    if failed := next((outcome for outcome in ends if outcome.failure), None):
        return Conclusion("inconclusive", failed.problem)
    if all(outcome.good for outcome in ends):
        return Conclusion("proved")
    assert isinstance(whole.export, Stitched)
    limit, moved = rules.tolerance_for(prober.options, None), 0.0
    for sample, trace in enumerate(prober.recording.traces):
        levels = tuple((each, trace.first[each.leaf].key) for each in whole.export.levels)
        job = CountSteps(prober.recording.onnx_run(whole.ends(sample, ())), levels)
        found = prober.engine.one(job, "proving the file between its quantisers")
        if not isinstance(found, Steps):
            return Conclusion("inconclusive", found.message)
        for (each, _), distance, share in zip(levels, found.distances, found.shares, strict=True):
            # Of a very small tensor, a single value is a large share.
            many = (
                share > _MAX_SHARE_ONE_STEP_OFF and not prober.recording.samples[sample].droppable
            )
            if distance > 1 or many:
                where = named(prober, [prober.graph.definer[each.leaf]])
                text = f"At {where}, {share:.1%} of the values differ, by up to {distance} steps."
                return Conclusion("inconclusive", text)
        for difference in (d for d in found.differences.values() if not rules.passes(d, limit)):
            return Conclusion("inconclusive", f"At the outputs {rules.describe(difference)}.")
        moved = max([moved, *found.shares])
    return Conclusion(
        "proved",
        f"Up to {moved:.2%} of a quantiser's values round to the neighbouring step, which moves "
        "the outputs. Given Paddle's steps at each quantiser, the rest of the file agrees.",
    )
