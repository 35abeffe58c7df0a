import paddle
from cases import Case, Tensor
from cases.boxes import uniform
from paddle import _C_ops

SIZES = 4, 3, (5, 2)


def halves(rng, shape):
    """Ties for a scale of 127, which is also their largest magnitude."""
    drawn = rng.integers(-254, 255, shape) / 2
    drawn[..., 0] = 127
    return drawn


def levels(rng, shape):
    return rng.integers(-128, 128, shape)


def dead_channel(rng, shape):
    drawn = rng.uniform(0.5, 2, shape)
    drawn[0] = 0
    return drawn


def scales(count=1, values=None):
    return Tensor(count, values=values or uniform(0.5, 2))


X, TIES, LEVELS = Tensor(*SIZES), Tensor(*SIZES, values=halves), Tensor(*SIZES, values=levels)
# Enough elements for some to lie within an ulp of a tie.
MANY = Tensor(4, 200_000)
UNIT = scales(values=uniform(127, 127))


def linear(op, what, x, scale, axis=-1, top=127, rounding=0, observe=False, **case):
    def call(x, scale):
        bits, zero = top.bit_length() + 1, paddle.ones_like(scale)
        state = scale + 1, scale + 2
        options = axis, bits, -top - 1, top, rounding, True, observe
        return getattr(_C_ops, op)(x, scale, zero, *state, *options)[0]

    return Case(op, what, call, x, scale, **case)


def fake(op, what, inputs, *rest, results=2):
    def call(*tensors):
        made = getattr(_C_ops, op)(*tensors, *rest)
        return made[:results] if isinstance(made, list | tuple) else made

    return Case(op.rstrip("_"), what, call, *inputs)


def by_channel(what, x, counts, *options):
    op = "fake_channel_wise_dequantize_max_abs"
    return Case(
        op, what, lambda x, *given: getattr(_C_ops, op)(x, given, *options), x, *map(scales, counts)
    )


def scale_found(op):
    return [
        fake(op, "eight bits", [MANY], 8, 1),
        fake(op, "ties away from zero", [TIES], 8, 1),
        fake(op, "ties to even", [TIES], 8, 0),
        fake(op, "four bits", [X], 4, 1),
        fake(op, "zeros", [Tensor(*SIZES, values=uniform(0, 0))], 8, 1),
    ]


def channel_scales_found(op):
    return [
        fake(op, "axis 0", [Tensor(*SIZES, values=dead_channel)], 8, 1, 0),
        fake(op, "axis 1", [X], 8, 0, 1),
        fake(op, "ties", [TIES], 8, 1, 1),
        fake(op, "six bits of a vector", [Tensor(5)], 6, 1, 0),
    ]


def scale_given(op):
    return [
        fake(op, "eight bits", [X, scales()], None, None, 0.9, 8, True, 1, results=1),
        fake(op, "to even", [X, scales()], None, None, 0.9, 8, True, 0, results=1),
        fake(op, "sixteen bits", [X, scales()], None, None, 0.9, 16, True, 1, results=1),
        fake(f"{op}_", "in place", [TIES, UNIT], None, None, 0.9, 8, True, 1),
    ]


CASES = [
    linear("quantize_linear", "whole tensor", MANY, scales()),
    linear("quantize_linear", "ties to even", TIES, UNIT),
    linear("quantize_linear", "ties away from zero", TIES, UNIT, rounding=1),
    linear("quantize_linear", "axis 0", X, scales(4, dead_channel), axis=0),
    linear("quantize_linear", "axis 1", X, scales(3), axis=1, rounding=1),
    linear("quantize_linear", "four bits", X, scales(3), axis=1, top=7),
    linear("quantize_linear", "observer", X, scales(), observe=True),
    linear("quantize_linear", "float8", X, scales(), top=448, declined="float8"),
    # Paddle's executor runs the quantiser in its place, so that only this scale can be compared.
    linear("dequantize_linear", "a step of 1", LEVELS, UNIT),
    linear("dequantize_linear", "observer", X, scales(), observe=True),
    *scale_found("fake_quantize_abs_max"),
    *scale_found("fake_quantize_dequantize_abs_max"),
    *channel_scales_found("fake_channel_wise_quantize_dequantize_abs_max"),
    *scale_given("fake_quantize_moving_average_abs_max"),
    *scale_given("fake_quantize_dequantize_moving_average_abs_max"),
    fake("fake_quantize_range_abs_max", "plain", [X, scales()], None, 100, 8, True, 1, results=1),
    fake("moving_average_abs_max_scale", "plain", [X, scales(), scales()], 0.9, True, results=1),
    fake("fake_dequantize_max_abs", "plain", [X, scales()], 127.0 * 127),
    by_channel("weights", X, [4], [8], 0, 1),
    by_channel("weights by axis 1", X, [3], [4], 1, 1),
    by_channel("products", X, [3, 1], [8, 8], 0, 1),
    by_channel("products of sequences", Tensor((2, 3), 4, 5), [5, 1], [8, 6], 1, 2),
]
