"""Run a fragment on plain values, such as zeros, in float32 and in float16."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import structs

from opdiff.jobs.failure import FailedError
from opdiff.jobs.fills import Fill, Filled, FillsTried, TryFills
from opdiff.judge.measure import FLOAT16_MIN
from opdiff.program.weights import Array
from opdiff.runtimes.onnx import runs
from opdiff.runtimes.workspace import Workspace

# A value of this size may be a mask, which a later op can push over float16's range.
_LARGE = 5e3


def _operands(varied: Mapping[str, Array], fill: Fill) -> Iterator[dict[str, Array]]:
    """One operand has the value everywhere or at every second place, with flags either way."""
    if not fill.operand:
        yield {name: np.full_like(array, fill.value) for name, array in varied.items()}
        return
    has_flags = any(array.dtype == bool for array in varied.values())
    for flag in (False, True)[: 1 + has_flags]:
        for step in (1, 2):
            arrays = {
                k: np.full(a.shape, flag and a.dtype == bool, a.dtype) for k, a in varied.items()
            }
            arrays[fill.operand].reshape(-1)[::step] = fill.value
            yield arrays


def _unusual(values: Array) -> set[float]:
    smallest = float(np.abs(values[values != 0]).min(initial=1))
    ends = float(values.min(initial=0)), float(values.max(initial=0))
    return {end for end in ends if abs(end) >= _LARGE} | (
        {smallest} if smallest < FLOAT16_MIN else set()
    )


def try_fills(workspace: Workspace, job: TryFills) -> FillsTried:
    feeds = workspace.values(job.onnx.feeds)
    varied = {name: feeds[name] for name in job.varied}
    wide = runs.load(workspace, job.onnx, feeds)
    narrow = job.rounding and runs.load(
        workspace, structs.replace(job.onnx, export=(job.rounding,)), feeds
    )

    def tried(fill: Fill) -> Filled:
        breaks, underflows, unusual = False, False, dict[str, set[float]]()
        for arrays in _operands(varied, fill):
            try:
                exact = wide.run(feeds | arrays)
                rounded = narrow.run(feeds | arrays) if narrow else exact
            except FailedError as error:
                if error.failure.is_undecided:
                    raise
                continue  # The op does not take such operands.
            for name, result in ((k, x) for k, x in exact.items() if x.dtype == np.float32):
                finite = np.isfinite(result)
                if rounded[name].shape == result.shape:
                    breaks |= not np.isfinite(rounded[name][finite].astype(np.float16)).all()
                underflows |= bool(0 < np.abs(result[finite]).max(initial=0) < FLOAT16_MIN)
                unusual.setdefault(name, set()).update(_unusual(result[finite]))
        return Filled(breaks, underflows, {k: sorted(own) for k, own in unusual.items()})

    with np.errstate(all="ignore"):
        return FillsTried(list(map(tried, job.fills)))
