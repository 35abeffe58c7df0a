"""Show that rounding alone decided between nearly equal values, as at an argmax or a threshold."""

import functools
from collections.abc import Collection
from dataclasses import replace

from opdiff.jobs.infer_paddle import EqualValues, FindEqualValues
from opdiff.judge import search
from opdiff.limits import MAX_SEARCH_ROUNDS
from opdiff.probe import locate
from opdiff.probe.prober import Prober
from opdiff.probe.whole import Whole
from opdiff.program.cut import Port

# Ops that decide, and give the outcome as floats. For all others, integers or shapes show it.
_DECIDING = {
    "ceil", "floor", "floor_divide", "generate_proposals", "hardshrink", "heaviside", "matrix_nms",
    "multiclass_nms3", "remainder", "round", "sign", "thresholded_relu", "trunc", "yolo_box",
}  # fmt: skip


def _decides(prober: Prober, whole: Whole, sample: int, op: int, others: Collection[int]) -> bool:
    """An op that magnifies every error, as a steep function does, has no tie to decide."""
    replaced = whole.replacing(set(others) - {op})
    tap = locate.run_tap(prober, whole, sample, replaced, op)
    issues = {tap.differences[name].issue for name in tap.beyond}
    name = whole.graph.ops[op].name.removeprefix("pd_op.").removesuffix("_")
    jumps = bool(issues) and (name in _DECIDING or issues <= {"values", "shape"})
    return jumps and locate.amplifies(prober, whole, sample, replaced, op)


def _earlier_root(prober: Prober, whole: Whole, sample: int, ties: set[int]) -> int | None:
    """Where a difference begins that is more than rounding, and reaches the operands of a tie."""
    replaced = whole.replacing(ties)
    producers = functools.partial(whole.producers, replaced=replaced)

    def differs(op: int) -> bool:
        return not locate.run_tap(prober, whole, sample, replaced, op).good

    start = next((k for op in sorted(ties) for k in producers(op) if differs(k)), None)
    return None if start is None else search.bisect(start, producers, differs)


def _is_right(prober: Prober, whole: Whole, sample: int, op: int, must_agree: bool) -> bool:
    """On Paddle's operands. It may order values otherwise that only rounding has made equal."""
    trial, leaf = whole.alone(sample, op), whole.graph.reads[op][0]
    # A measurement looks for equal values in the first feed.
    unread = whole.inputs.keys() - {whole.names.get(k) for k in whole.graph.reads[op]}
    if whole.region([op]) == {op}:
        trial = replace(trial, feeds={k: v for k, v in trial.feeds.items() if k not in unread})
    outcome = prober.assess_one(trial, "running one op of the whole export")
    if outcome.status != "cosmetic" or outcome.misshapen:
        return outcome.good
    if not must_agree or outcome.reordered:
        return not must_agree
    ops = whole.tap(sample, [op], ()).ops
    job = FindEqualValues(prober.recording.replay(ops, [Port("operand", leaf)], sample, ()))
    return prober.engine.one(job, "looking for equal values in float64") == EqualValues(False)


def near_ties(prober: Prober, whole: Whole, ops: Collection[int], samples: list[int]) -> set[int]:
    """Those of the ops, and any before them, at which rounding alone changes a decision.

    Each is right, and on these samples its operands differ from Paddle's only by rounding. The
    result is empty unless that is shown for all.
    """
    ties = {op for op in ops if any(_decides(prober, whole, k, op, ops) for k in samples)}
    for sample in samples:
        while (root := _earlier_root(prober, whole, sample, ties)) is not None:
            if len(ties) >= MAX_SEARCH_ROUNDS or not _decides(prober, whole, sample, root, ties):
                return set()
            ties.add(root)
    right = (_is_right(prober, whole, k, op, k in samples) for op in ties for k in prober.samples)
    return ties if all(right) else set()
