"""Say how the random ops of a file were proved."""

from collections.abc import Iterator

from opdiff.probe.prober import Prober
from opdiff.repair.assembly import FilePlan
from opdiff.repair.proof import named


def doubts(prober: Prober, plan: FilePlan) -> Iterator[str]:
    """Paddle's draws stand in for a fragment, so only its distribution speaks for it."""
    attempts = {op: plan.chosen[op] for op in prober.recording.drawing_ops}
    if untested := [op for op, a in attempts.items() if not any(o.draws for o in a.outcomes)]:
        yield f"The distribution of {named(prober, untested)} could not be compared with Paddle's."


def notes(prober: Prober) -> Iterator[str]:
    if drawing := prober.recording.drawing_ops:
        yield (
            f"The file draws new random numbers on each run, at {named(prober, drawing)}. For the "
            "proof, Paddle's own draws were put in there. The operands of those ops and the "
            "outputs were compared, and the file's own draws have Paddle's distribution."
        )
    if seeded := prober.recording.seeded_ops:
        yield (
            f"The model fixes a seed at {named(prober, seeded)}. There the file gives the same "
            "numbers as Paddle on the CPU, on every run."
        )
