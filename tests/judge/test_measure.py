"""The measure of error."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opdiff.judge.measure import details, measure


@given(
    arrays.arrays(
        st.sampled_from(["float32", "float64", "int64", "bool"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_a_tensor_equals_itself(array):
    difference = measure(array, array.copy())
    assert (difference.issue, difference.error) == (None, 0)


@given(arrays.arrays("float32", 6), arrays.arrays("float32", 6))
def test_a_measurement_is_always_finite_and_its_histogram_complete(expected, got):
    json.dumps(asdict(measure(expected, got)), allow_nan=False)
    assert sum(details(expected, got)[0]) == 6


def test_one_huge_element_hides_nothing():
    expected = np.array([1e9, 1, 1, 1], "float32")
    assert measure(expected, expected + np.float32([0, 0.01, 0, 0])).error == pytest.approx(
        0.005, rel=1e-3
    )


@pytest.mark.parametrize(
    ("expected", "got", "issue", "cosmetic"),
    [
        (np.float32([1, np.inf]), np.float32([1, np.nan]), "nonfinite", False),
        (np.int64([2**60]), np.int64([2**60 + 1]), "values", False),
        (np.array(1, "float32"), np.float32([1]), "shape", True),
        (np.float32([1, 1]), np.float32([[1, 1]]), "shape", False),
        (np.int32([4]), np.int64([4]), "dtype", True),
    ],
)
def test_what_no_tolerance_excuses(expected, got, issue, cosmetic):
    difference = measure(expected, got)
    assert (difference.issue, difference.cosmetic) == (issue, cosmetic)


def test_a_tie_is_told_from_a_wrong_index():
    scores = np.float32([[5, 1, 5]])
    assert measure(np.int64([0]), np.int64([2]), like=scores).cosmetic
    assert not measure(np.int64([0]), np.int64([1]), like=scores).cosmetic
