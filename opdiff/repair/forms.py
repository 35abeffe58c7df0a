"""Forms of a file that give up exactness for speed: int8, and mixed precision."""

from dataclasses import replace

from opdiff.jobs.failure import Failure
from opdiff.repair import assembly, precision, proof, quantised
from opdiff.repair.assembly import Blueprint
from opdiff.repair.mended import Mended
from opdiff.report.schema import KeptWide


def try_int8(state: Mended, plan: Blueprint) -> Mended | None:
    """The proved file with standard quantisers, if the model has any that can be written so."""
    prober = state.prober
    if not (quantisers := tuple(quantised.find_quantisers(prober.recording))):
        return None
    ops = {quantiser.op for quantiser in quantisers}
    ops |= {
        k
        for op in ops
        for k in prober.graph.producers[op]
        if "quantize" in prober.graph.ops[k].name
    }
    update = {"by": quantised.BY, "error_after": None}
    repairs = [r.model_copy(update=update) if r.id in ops else r for r in plan.repairs]
    whole = assembly.stitch(prober, replace(plan, quantisers=quantisers, repairs=repairs))
    if isinstance(whole, Failure):
        return None
    ends = prober.referees.measure([whole.ends(k, ()) for k in prober.samples], "proving the file")
    if any(outcome.failure for outcome in ends):
        return None
    agrees = all(outcome.good for outcome in ends)
    result = proof.Conclusion("proved", "") if agrees else quantised.judge_steps(prober, whole)
    if result.status != "proved":
        prober.engine.log(f"opdiff: the int8 form is not proved. {result.message}\n")
        return None
    return replace(
        state,
        status="proved",
        message=result.message,
        whole=whole,
        repairs=repairs,
        ends=ends,
    )


def in_mixed_precision(proved: Mended, plan: Blueprint) -> Mended:
    """The file that has most float16 in it, of those that stay within that type's tolerance."""
    prober, problem = precision.in_float16(proved.prober), ""
    for each in precision.plans(prober, plan.chosen):
        whole = assembly.stitch(prober, replace(plan, halves=each.halves))
        if isinstance(whole, Failure):
            problem = whole.message
            continue
        result, ends = precision.judge(prober, whole)
        if result.status != "proved":
            problem = result.message
            continue
        kept = [
            KeptWide(id=op.id, op=op.name, occurrence=op.occurrence, layer=op.layer, reason=reason)
            for op, reason in ((prober.graph.ops[k], each.kept[k]) for k in sorted(each.kept))
        ]
        notes = [*proved.notes, *filter(None, [result.message])]
        return replace(
            proved, whole=whole, ends=ends, notes=notes, float16_ops=len(each.halves),
            float32_ops=kept,
        )  # fmt: skip
    message = f"{problem} Without --fp16 the file is proved."
    return replace(proved, status="unmendable", message=message, whole=None, ends=[])
