"""Random ops that propose numbers until each element has one that is accepted."""

from collections.abc import Callable

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import any_along, flat, reshaped
from opdiff.onnx_writer.lowerings.random_numbers import unit_normal, unit_uniform
from opdiff.onnx_writer.lowerings.registry import lowers

# Each proposal is accepted with a chance of over 0.9, and each split halves a count.
_MOST_TRIPS = 128


def _gamma(b: Builder, alpha: Value) -> Value:
    """Marsaglia and Tsang's method, for a 1-d float64 alpha of at least 1."""
    shape, d = b.Shape(alpha), alpha - 1 / 3

    def trip(_: Value, found: Value) -> list[Value]:
        normal = unit_normal(b, shape, "float64")
        root = 1 + normal / b.Sqrt(9 * d)
        cube = root * root * root
        bound = normal * normal / 2 + d * (1 - cube + b.Log(cube))
        accepted = (root > 0) & (b.Log(unit_uniform(b, shape, "float64")) < bound)
        return [b.Where((found < 0) & accepted, d * cube, found)]

    start = [b.full(shape, -1, "float64")]
    return b.loop(_MOST_TRIPS, start, trip, lambda x: ~any_along(b, x < 0, []), [1])[0]


def _elementwise(b: Builder, draw: Callable[..., Value], *operands: Value) -> Value:
    """Draw in float64, on one axis."""
    rows = (flat(b, x.to("float64")) for x in operands)
    return reshaped(b, draw(*rows), b.Shape(operands[0]))


def _any_gamma(b: Builder, alpha: Value) -> Value:
    def draw(alpha: Value) -> Value:
        factor = b.Exp(b.Log(1 - unit_uniform(b, b.Shape(alpha), "float64")) / alpha)
        return b.Where(alpha > 0, _gamma(b, alpha + 1) * factor, 0)

    return _elementwise(b, draw, alpha)


@lowers("standard_gamma")
def standard_gamma(b: Builder, alpha: Value) -> Value:
    return _any_gamma(b, alpha).to(alpha.dtype)


@lowers("dirichlet")
def dirichlet(b: Builder, alpha: Value) -> Value:
    """As in Paddle, no term is smaller than the least normal number."""
    terms = b.Max(_any_gamma(b, alpha), 2.0 ** (-1022 if alpha.dtype == "float64" else -126))
    return (terms / b.reduce("Sum", terms, [alpha.rank - 1], keepdims=True)).to(alpha.dtype)


def _binomial(b: Builder, trials: Value, chance: Value) -> Value:
    """Each trial is a point from 0 to 1. The middle one is drawn, and that settles half of them."""

    def trip(_: Value, left: Value, chance: Value, hits: Value) -> list[Value]:
        below = b.Floor(left / 2)
        above = b.Max(left - below - 1, 0)
        gaps = reshaped(b, _gamma(b, b.Concat(below, above, axis=0) + 1), b.sizes(2, b.Shape(left)))
        middle = b.Gather(gaps, 0) / b.reduce("Sum", gaps, [0])
        hit = (middle < chance) & (left > 0)
        return [
            b.Where(hit, above, below),
            b.Where(hit, (chance - middle) / (1 - middle), chance / middle),
            b.Where(hit, hits + below + 1, hits),
        ]

    start = [trials, chance, b.full(b.Shape(trials), 0, "float64")]
    return b.loop(_MOST_TRIPS, start, trip, lambda n, *_: ~any_along(b, n > 0, []), [1] * 3)[2]


@lowers("binomial")
def binomial(b: Builder, count: Value, chance: Value) -> Value:
    return _elementwise(b, lambda n, p: _binomial(b, b.Floor(n), p), count, chance).to("int64")


@lowers("poisson")
def poisson(b: Builder, mean: Value) -> Value:
    """Count events until a time. Each trip draws when so many more have happened.

    Mostly that is too late. The earlier ones are then spread evenly, so their count is binomial.
    """

    def draw(time: Value) -> Value:
        def trip(_: Value, left: Value, events: Value, late: Value, share: Value) -> list[Value]:
            step = b.Floor(b.Abs(left) + 2 * b.Sqrt(b.Abs(left))) + 1
            taken, going = _gamma(b, step), left > 0
            ends = going & (taken >= left)
            return [
                left - taken,
                b.Where(going & ~ends, events + step, events),
                b.Where(ends, step - 1, late),
                b.Where(ends, left / taken, share),
            ]

        start = [time, *[b.full(b.Shape(time), 0, "float64")] * 3]
        _, events, late, share = b.loop(
            _MOST_TRIPS, start, trip, lambda left, *_: ~any_along(b, left > 0, []), [1] * 4
        )
        return events + _binomial(b, late, share)

    return _elementwise(b, draw, mean).to(mean.dtype)
