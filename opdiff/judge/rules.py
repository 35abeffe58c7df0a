"""Turn measurements into judgements. docs/verdicts.md gives the reasoning."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from opdiff.judge.measure import Difference, Ruling

# Children use this module too, and start sooner without pydantic.
if TYPE_CHECKING:
    from opdiff.options import Options

# ONNX may be this many times further from the float64 result than Paddle's own result is.
ROUNDING_FACTOR = 4
# A whole model carries the rounding of all its ops; up to this multiple it needs no referee.
WHOLE_FACTOR = 5
# A tap is looked into when its error is this many times that of the op's operands.
JUMP_FACTOR = 16
# Tolerances are stated for float32; 16-bit types get these multiples.
_WIDER = {"float16": 250.0, "bfloat16": 2000.0}


def tolerance_for(options: "Options", op_name: str | None) -> float:
    """The float32 tolerance of an op type, or of a whole model when op_name is None."""
    if op_name is None:
        base = max([options.tolerance, *options.op_tolerances.values()])
        # A search sees an op only through its tap, so there every excess goes to the referee.
        base *= WHOLE_FACTOR if options.strategy == "all" else 1
    else:
        short = op_name.partition(".")[2]
        spellings = (op_name, short, op_name.rstrip("_"), short.rstrip("_"))
        given = [options.op_tolerances[s] for s in spellings if s in options.op_tolerances]
        base = given[0] if given else options.tolerance
    return base * (_WIDER["float16"] if options.fp16 else 1)


def limit(dtype: str, tolerance: float) -> float:
    return tolerance * _WIDER.get(dtype, 1.0)


def passes(difference: Difference, tolerance: float) -> bool:
    return difference.issue is None and difference.error <= limit(difference.dtype, tolerance)


def is_cosmetic(difference: Difference, tolerance: float) -> bool:
    close = difference.error <= limit(difference.dtype, tolerance)
    return difference.cosmetic and (difference.issue == "values" or close)


def is_rounding(difference: Difference, ruling: Ruling, tolerance: float, operands: float) -> bool:
    """Whether ONNX is about as close to the exact result as Paddle itself."""
    if difference.issue is not None or ruling.onnx is None:
        return False
    own = ruling.paddle
    if is_tiny(difference, WHOLE_FACTOR**2 * tolerance, operands):
        own = max(own, ruling.spread)
    return ruling.onnx <= max(ROUNDING_FACTOR * own, limit(difference.dtype, tolerance))


def is_tiny(difference: Difference, tolerance: float, beside: float) -> bool:
    """Whether the absolute difference is negligible beside the result or another magnitude."""
    negligible = max(beside, difference.magnitude) * limit(difference.dtype, tolerance)
    return difference.issue is None and difference.absolute <= negligible


def worst(differences: Iterable[Difference]) -> Difference | None:
    return max(
        differences, key=lambda d: (d.issue is not None, not d.cosmetic, d.error), default=None
    )


def describe(difference: Difference) -> str:
    d = difference
    if d.issue == "shape":
        return f"Paddle gives shape {list(d.shape)} and ONNX {list(d.got_shape)}"
    if d.issue == "dtype":
        return f"Paddle gives {d.dtype} and ONNX {d.got_dtype}"
    if d.issue == "nonfinite":
        return "NaN or infinity stands in other places than in Paddle"
    if d.reordered:
        return "it gives the same results in another order"
    if d.issue == "values":
        return "a tie is broken otherwise" if d.cosmetic else f"the {d.dtype} values differ"
    return f"the values differ by up to {d.error:.1e} relative and {d.absolute:.1e} absolute"
