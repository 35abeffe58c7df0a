"""Where a proof fails, tell the faults of the optimising passes from those of the ops."""

from dataclasses import replace

from opdiff.jobs.repair import OPTIMISING_PASSES
from opdiff.probe.prober import Prober
from opdiff.repair.proof import Proof, breaking_pass, judge_exactly, prove


def _progress(proof: Proof) -> tuple[bool, bool]:
    """A file is tried on the deployed targets only once it is proved on the provider."""
    return proof.holds, proof.conclusion.against is not None


def pass_to_drop(prober: Prober, failed: Proof) -> str | Proof:
    """The pass that breaks a proof. If there is none, the proof that names the wrong ops best.

    That is the proof of the file without the optimising passes, where each op has its own nodes.
    """
    plan, target = failed.plan, failed.conclusion.against
    # These refuse a file without those passes all the more.
    if target and (target.needs_constants or not target.runner):
        return failed

    def without(*names: str) -> Proof:
        passes = tuple(name for name in plan.passes if name not in names)
        return prove(prober, replace(plan, passes=passes), judge_exactly)

    plain = without(*OPTIMISING_PASSES)
    applied = [name for name in plan.passes if name in OPTIMISING_PASSES]
    if applied and _progress(plain) > _progress(failed):
        harmful = (k for k in applied[:0:-1] if _progress(without(k)) > _progress(failed))
        return next(harmful, applied[0])
    return breaking_pass(prober, plain.plan) or max(plain, failed, key=_progress)
