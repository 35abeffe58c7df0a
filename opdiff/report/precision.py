"""What a report says of a file of reduced precision."""

from opdiff.limits import MAX_BIAS_SAMPLES
from opdiff.report import text
from opdiff.report.schema import Fix, Precision


def _samples(found: Precision) -> str:
    own, made = found.given_samples, found.samples - found.given_samples
    if not own:
        return text.count(made, "generated sample")
    seen = f" that calibration {'did not see' if found.held_out else 'saw too'}"
    yours = f"{own:,} of your samples{seen if found.calibration_samples else ''}"
    return f"{yours}, and {text.count(made, 'variation')}" if made else yours


def verdict(found: Precision) -> str:
    if not found.ops or found.agreement is None:
        return f"Nothing was reduced to {found.dtype}."
    return f"In {found.dtype}, agreement with Paddle is {found.agreement:.2%} on {_samples(found)}."


def details(fix: Fix) -> list[str]:
    """How many ops have which precision, and what was measured."""
    if (found := fix.precision) is None:
        return []
    if not (found.ops or fix.float32_ops):
        return [f"No op has float32 weights or values that {found.dtype} could replace."]
    ops, what = text.count(found.ops, "op"), "float16"
    if found.dtype == "int8":
        what = "int8 weights"
    lines = [f"{ops} with {what}, {len(fix.float32_ops):,} kept in float32."]
    samples = text.count(found.calibration_samples, "sample")
    if found.calibrated_ops:
        lines.append(
            f"{found.calibrated_ops:,} have int8 activations too, calibrated on {samples}."
        )
    elif found.calibration_samples:
        means = text.count(min(found.calibration_samples, MAX_BIAS_SAMPLES), "sample")
        lines.append(f"The biases of convolutions are calibrated on {means}.")
    measures = (f"{each[0].upper()}{each[1:]}." for each in found.measures)
    return [*lines, *filter(None, [found.weights_only]), *measures]
