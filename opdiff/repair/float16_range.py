"""Find the ops that float16 would break on zeros or on masks, whatever the samples hold.

Each fragment is run on zeros, ones and minus ones. A very large or small result, such as an epsilon
or a mask's -1e9, is then given to the ops that read it, and so on.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from opdiff.jobs.failure import Failure
from opdiff.jobs.fills import Fill, TryFills
from opdiff.judge.measure import FLOAT16_MAX, FLOAT16_MIN
from opdiff.probe.prober import Prober
from opdiff.probe.trial import Trial

_PLAIN_FILLS = (Fill(0), Fill(1), Fill(-1))
_MASKS = (-1e4, -1e9)
# An input whose values are all 0 or below this may be a mask that is added.
_MASKED = -1e3
# These sum many products. No mask or epsilon is meant to pass through them, so they get only zeros.
_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN"})
# A value is followed through this many ops.
_DEPTH = 16
_TIME_LIMIT_S = 20


@dataclass(frozen=True)
class _Unusual:
    """A value that a leaf can hold. Float16 would lose it in any of the ops in ``passed``."""

    leaf: int
    value: float
    passed: tuple[int, ...] = ()

    @property
    def kind(self) -> tuple[int, bool, int]:
        return self.leaf, self.value < 0, round(math.log10(abs(self.value)))


def _input_masks(prober: Prober) -> Iterator[_Unusual]:
    for op in prober.graph.program.inputs:
        array = prober.recording.samples[0].arrays[op.attributes["name"]]
        if array.dtype == np.float32 and ((array == 0) | (array <= _MASKED)).all():
            yield from (_Unusual(prober.graph.home(op.results[0]), value) for value in _MASKS)


def _varied(prober: Prober, trial: Trial) -> dict[str, int]:
    """The operands that follow from the values of inputs, each with its home leaf."""
    graph = prober.graph
    return {
        port.name: graph.home(port.leaf)
        for port in trial.inputs
        if trial.feeds[port.name].dtype in ("float32", "bool")
        if not graph.is_constant(port.leaf)
        and graph.definer.get(port.leaf) not in graph.from_shapes
    }


def unfit_ops(
    prober: Prober, trials: Mapping[int, Trial], rounding: Mapping[int, str]
) -> dict[int, str]:
    """The ops that must stay in float32, each with the reason.

    ``trials`` has one of each op on floats, and ``rounding`` its export with float16 simulated.
    """
    varied = {op: own for op, trial in trials.items() if (own := _varied(prober, trial))}
    takes_any = {op for op in varied if _PRODUCTS.isdisjoint(trials[op].export.uses)}
    readers = defaultdict[int, list[tuple[int, str]]](list)
    for op in sorted(takes_any):
        for name, leaf in varied[op].items():
            readers[leaf].append((op, name))
    pending: dict[int, dict[Fill, tuple[int, ...]]] = {
        op: dict.fromkeys(_PLAIN_FILLS if op in takes_any else _PLAIN_FILLS[:1], ())
        for op in varied
    }
    found, seen, unfit = list(_input_masks(prober)), set[object](), dict[int, str]()
    for _ in range(_DEPTH):
        for each in (each for each in found if each.kind not in seen):
            seen.add(each.kind)
            for op, name in readers[each.leaf]:
                pending.setdefault(op, {})[Fill(each.value, name)] = each.passed
        jobs = [
            TryFills(
                prober.recording.onnx_run(trials[op]), rounding.get(op), tuple(varied[op]),
                tuple(fills), ops=(op,), time_limit=_TIME_LIMIT_S,
            )
            for op, fills in pending.items()
        ]  # fmt: skip
        results, found = prober.engine.run(jobs, "trying zeros and masks in float16"), []
        for (op, fills), result in zip(pending.items(), results, strict=True):
            if isinstance(result, Failure):
                unfit.setdefault(op, f"It could not be tried on zeros. {result.message}")
                continue
            for (fill, passed), filled in zip(fills.items(), result.results, strict=True):
                on = f"On values of {fill.value:.3g}"
                if filled.breaks:
                    unfit.setdefault(op, f"{on}, float16 turns its result into NaN or infinity.")
                    for earlier in passed:
                        unfit.setdefault(earlier, f"Op {op} needs a value that float16 would lose.")
                elif filled.underflows and not fill.operand:
                    unfit.setdefault(op, f"{on}, its result underflows float16.")
                found += [
                    _Unusual(
                        prober.graph.home(port.leaf), value, () if _fits(value) else (*passed, op)
                    )
                    for port in trials[op].outputs
                    for value in filled.unusual.get(port.name, ())
                ]
        pending = {}
    return unfit


def _fits(value: float) -> bool:
    return FLOAT16_MIN <= abs(value) <= FLOAT16_MAX
