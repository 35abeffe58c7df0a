"""Find the op at which a whole export first goes wrong, and measure why it does."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from opdiff.jobs.infer_onnx import Alter
from opdiff.judge import search
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole


@dataclass(frozen=True)
class Amplifies:
    """The op is right, but magnifies the rounding errors of its operands. ``tap`` shows that."""

    tap: Outcome


@dataclass(frozen=True)
class WrongNodes:
    """The nodes of these ``ops`` give bad ``outcomes`` even on Paddle's operands."""

    ops: set[int]
    outcomes: list[Outcome]


def run_ends(prober: Prober, whole: Whole, without: Collection[int], label: str) -> list[Outcome]:
    """Run the model to its outputs, with Paddle's values put in at some ops."""
    replaced = whole.replacing(without)
    return prober.assess([whole.ends(sample, replaced) for sample in prober.samples], label)


def run_tap(prober: Prober, whole: Whole, sample: int, replaced: set[int], op: int) -> Outcome:
    """Run the model as far as one op, with that op as its only tap."""
    return prober.assess_one(whole.tap(sample, [op], replaced), "searching, one tap at a time")


def find_root(
    whole: Whole, wrong: Outcome, replaced: set[int], is_bad: search.Test, passed: search.Test
) -> int | None:
    """An op behind a wrong output whose tap is bad, while the taps of its producers are good.

    ``passed`` says whether an op is known to be right alone.
    """
    is_bad = functools.cache(is_bad)
    near = sorted(whole.behind(None if wrong.failure else wrong.beyond) - replaced)
    if (start := next((op for op in near if whole.taps(op) and is_bad(op)), None)) is None:
        return None
    producers = functools.partial(whole.producers, replaced=replaced)
    # Where every op has passed alone, the likeliest root is an argmax or an NMS at the end.
    if passed(start) and not any(map(is_bad, producers(start))):
        return start
    return search.bisect(start, producers, is_bad)


def examine(
    prober: Prober, whole: Whole, sample: int, replaced: set[int], root: int
) -> Amplifies | WrongNodes | None:
    """Why the tap of a root is bad, if that can be shown."""
    trials = [whole.alone(k, root) for k in prober.samples]
    own = prober.assess(trials, "running one op of the whole export")
    if any(outcome.bad for outcome in own):
        return WrongNodes(whole.region([root]), own)
    tap = run_tap(prober, whole, sample, replaced, root)
    if tap.failure is None and amplifies(prober, whole, sample, replaced, root):
        return Amplifies(tap)

    def attempt(ops: Sequence[int]) -> Outcome:
        return prober.assess_one(replace(whole.alone(sample, root, ops), op=None), "shrinking")

    producers = functools.partial(whole.producers, replaced=replaced)
    kept = search.shrink(root, producers, lambda ops: attempt(ops).bad)
    return WrongNodes(whole.region(kept), [found]) if (found := attempt(kept)).bad else None


def amplifies(prober: Prober, whole: Whole, sample: int, replaced: set[int], root: int) -> bool:
    """Whether an op that is right on Paddle's operands only passes on their rounding."""
    recording, target = prober.recording, replace(prober.target, rewrite_graph=False)
    plain = replace(whole.tap(sample, [root], replaced), target=target)
    # Node by node, an op that is right can only have been given other operands.
    node_by_node = not target.always_rewrites
    if node_by_node and prober.assess_one(plain, "searching unoptimised").status == "mismatch":
        return True
    # The optimiser's own rounding: with its operands tapped the op is off, as Paddle would be.
    producers = whole.producers(root, replaced)
    both, own = whole.tap(sample, [root, *producers], replaced), whole.alone(sample, root)
    if not set(prober.assess_one(both, "searching").beyond) & set(own.expect):
        return False
    operands = {p.name: prober.graph.home(p.leaf) for k in producers for p in whole.taps(k)}
    job = Alter(
        recording.onnx_run(both), recording.paddle_run(own), against_onnx=True,
        onnx_operands=operands, ops=(root,),
    )  # fmt: skip
    return prober.agrees(job, prober.referees.tolerance(both), "replaying an op on ONNX's operands")
