"""Compare: apply tolerances to stored measurements. A new tolerance reruns only this stage."""

from collections.abc import Sequence

from opdiff.judge.measure import Difference
from opdiff.judge.rules import passes
from opdiff.program.model import Json
from opdiff.store.keys import key
from opdiff.tasks.job import Job, Stage

COMPARE = Stage("compare", "Judge measurements against tolerances.")


def compare(measured: Sequence[tuple[dict[str, Difference], float]]) -> Job:
    """Gives ``beyond``: for each measurement, the outputs that its tolerance does not cover."""

    def judge() -> Json:
        return {
            "beyond": [
                [name for name, difference in found.items() if not passes(difference, tolerance)]
                for found, tolerance in measured
            ]
        }

    content = [
        ([(name, d.dtype, d.issue, d.error) for name, d in found.items()], tolerance)
        for found, tolerance in measured
    ]
    return Job(COMPARE, key("compare", content), judge, area="private")
