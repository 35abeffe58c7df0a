"""The test of distributions finds planted faults, and accuses no equal distributions."""

import numpy as np
import pytest

from opdiff.judge.distributions import difference

DRAWS = 256
SIZE = DRAWS, 4, 16
CHANCES = np.random.default_rng(0).uniform(0.2, 0.8, SIZE[1:])
SCALES = np.random.default_rng(1).lognormal(0, 3, SIZE[1:]).astype("float32")


def one_for_all(r):
    return np.broadcast_to(r.random((DRAWS, 4, 1)), SIZE)


def permutations(r):
    return r.random(SIZE).argsort(-1)


# What is right, and what a wrong export gives in its place.
FAULTS = {
    "mean": (lambda r: r.normal(0, 1, SIZE), lambda r: r.normal(0.15, 1, SIZE)),
    "spread": (lambda r: r.normal(0, 1, SIZE), lambda r: r.normal(0, 1.12, SIZE)),
    "one number": (lambda r: r.normal(0, 1, 1024), lambda r: r.normal(0.6, 1, 1024)),
    "form": (lambda r: r.normal(0, 1, SIZE), lambda r: r.uniform(-1, 1, SIZE) * 3**0.5),
    "upper end": (lambda r: r.integers(0, 60, SIZE), lambda r: r.integers(0, 61, SIZE)),
    "holes": (lambda r: r.integers(0, 50, SIZE) * 2, lambda r: r.integers(0, 99, SIZE)),
    "operand": (lambda r: r.random(SIZE) < CHANCES, lambda r: r.random(SIZE) < CHANCES.mean()),
    "one element": (
        lambda r: r.random(SIZE) < CHANCES,
        lambda r: r.random(SIZE) < np.where(CHANCES.max() == CHANCES, 0.2, CHANCES),
    ),
    "each element a little": (
        lambda r: r.normal(CHANCES, 1, SIZE),
        lambda r: r.normal(CHANCES[::-1], 1, SIZE),
    ),
    "shared draw": (lambda r: r.random(SIZE), one_for_all),
    "repeats": (permutations, lambda r: r.integers(0, 16, SIZE)),
    "frozen": (lambda r: r.random(SIZE), lambda r: np.broadcast_to(r.random(SIZE[1:]), SIZE)),
    "NaN": (
        lambda r: r.random(SIZE),
        lambda r: np.where(r.random(SIZE) < 0.01, np.nan, r.random(SIZE)),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_its_healthy_twin_is_not(fault):
    right, wrong = FAULTS[fault]
    for rng in map(np.random.default_rng, range(3)):
        assert difference(right(rng), wrong(rng), 2e-5)
        assert difference(right(rng), right(rng), 2e-5) is None


def test_rounding_is_no_difference_but_another_factor_is():
    rng = np.random.default_rng(0)

    def dropped(values):
        return values * (rng.random(SIZE) < 0.7)

    assert difference(dropped(SCALES), dropped(np.nextafter(SCALES, np.inf)), 2e-5) is None
    assert difference(dropped(SCALES), dropped(SCALES * 1.001), 2e-5)
