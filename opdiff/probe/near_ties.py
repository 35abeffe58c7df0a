"""Show that rounding alone decided between nearly equal values, as at an argmax or a threshold."""

import functools
from collections.abc import Mapping

from opdiff.judge import search
from opdiff.limits import MAX_SEARCH_ROUNDS
from opdiff.probe import locate
from opdiff.probe.prober import Prober
from opdiff.probe.whole import Whole

# Ops that decide, and give the outcome as floats. For all others, integers or shapes show it.
_DECIDING = {
    "ceil", "floor", "floor_divide", "generate_proposals", "hardshrink", "heaviside", "matrix_nms",
    "multiclass_nms3", "remainder", "round", "sign", "thresholded_relu", "trunc", "yolo_box",
}  # fmt: skip


def _decides(whole: Whole, op: int, cause: locate.Amplifies | locate.WrongNodes | None) -> bool:
    """An op that magnifies every error, as a steep function does, has no tie to decide."""
    if not isinstance(cause, locate.Amplifies):
        return False
    issues = {cause.tap.differences[name].issue for name in cause.tap.beyond}
    name = whole.graph.ops[op].name.removeprefix("pd_op.").removesuffix("_")
    return bool(issues) and (name in _DECIDING or issues <= {"values", "shape"})


def _earlier_root(prober: Prober, whole: Whole, sample: int, ties: set[int]) -> int | None:
    """Where a difference begins that is more than rounding, and reaches the operands of a tie."""
    replaced = whole.replacing(ties)
    producers = functools.partial(whole.producers, replaced=replaced)

    def differs(op: int) -> bool:
        return not locate.run_tap(prober, whole, sample, replaced, op).good

    start = next((k for op in sorted(ties) for k in producers(op) if differs(k)), None)
    return None if start is None else search.bisect(start, producers, differs)


def near_ties(prober: Prober, whole: Whole, amplifying: Mapping[int, locate.Amplifies]) -> set[int]:
    """The ops at which rounding alone changes a decision. None, unless that is shown for all.

    On every ordinary sample, each is right on Paddle's operands, with equal values in Paddle's
    order too, and its own operands differ from those only by rounding.
    """
    ties = {op for op, cause in amplifying.items() if _decides(whole, op, cause)}
    for sample in (k for k in prober.samples if not prober.recording.samples[k].extreme):
        while (root := _earlier_root(prober, whole, sample, ties)) is not None:
            cause = locate.examine(prober, whole, sample, whole.replacing(ties), root)
            if len(ties) >= MAX_SEARCH_ROUNDS or not _decides(whole, root, cause):
                return set()
            ties.add(root)
    alone = [whole.alone(sample, op) for op in sorted(ties) for sample in prober.samples]
    outcomes = prober.assess(alone, "running one op of the whole export")
    return ties if all(outcome.good for outcome in outcomes) else set()
