"""The samples that a proof adds, and how much of an output may differ."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opdiff.judge.shares import differing_elements, differing_rows
from opdiff.program.inputs import Sample, Values
from opdiff.repair import variations

SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, max_side=70)


@given(SHAPES)
def test_a_larger_plan_moves_every_axis_and_the_first_tells_equal_sides_apart(shape):
    sizes = {("x", axis): size for axis, size in enumerate(shape)}
    assert all(plan[at] > sizes[at] for plan in variations.larger(sizes) for at in sizes)
    assert all(1 <= plan[at] <= sizes[at] for plan in variations.smaller(sizes) for at in sizes)
    square = variations.larger({("x", 2): shape[0], ("x", 3): shape[0]})[0]
    assert square["x", 2] != square["x", 3]


@given(st.integers(2, 30), st.integers(1, 40), st.data())
def test_lengths_indices_and_masks_stay_valid_at_another_size(old, new, data):
    indices = data.draw(arrays.arrays("int64", 5, elements=st.integers(0, old - 1)))
    mask = np.float32(np.arange(old) % 2)
    sample = Sample("given", {"mask": mask, "indices": indices, "lengths": np.int64([old, 1])})
    varied = variations.variation(sample, {("mask", 0): new}).arrays
    assert varied["mask"].shape == (new,)
    assert 0 <= varied["indices"].min() <= varied["indices"].max() < new
    assert varied["lengths"].max() <= new
    assert new == 1 or set(varied["mask"]) == {0, 1}


@given(SHAPES)
def test_an_odd_plan_is_odd_and_no_larger(shape):
    sizes = {("x", axis): size for axis, size in enumerate(shape)}
    assert all(n % 2 and 1 <= n <= sizes[at] for at, n in variations.odd(sizes).items())


def test_padding_zeroes_rows_ids_and_masks_but_no_sizes():
    given = {
        "x": np.full((1, 6, 8), 2, "float32"),
        "ids": np.full((1, 6), 7),
        "mask": np.ones((1, 6), bool),
        "lengths": np.int64([5, 4, 3]),
        "im_shape": np.float32([[160, 160]]),
    }
    padded = variations.variation(Sample("given", given), {}, Values.PADDED).arrays
    for kept in (padded["x"].any(-1), padded["ids"] != 0, padded["mask"]):
        assert kept.tolist() == [[True] * 4 + [False] * 2]
    assert (padded["lengths"].all(), padded["im_shape"].all()) == (True, True)


def test_caches_are_emptied_together_and_the_batch_never():
    shapes = {"x": (2, 4, 6), "keys": (2, 9, 6), "values": (2, 9, 6), "scale": (2, 2)}
    sample = Sample("given", {name: np.ones(shape) for name, shape in shapes.items()})
    sizes = {(name, 0): 2 for name in shapes} | {("keys", 1): 9, ("values", 1): 9}
    assert variations.empty_caches(sample, sizes, ["x"]) == [
        [sizes | {("keys", 1): 0, ("values", 1): 0}]
    ]
    alone = Sample("given", {"keys": np.ones((2, 9, 6))})
    assert variations.empty_caches(alone, {("keys", 1): 9}, []) == []


def test_repeated_rows_make_no_ties():
    varied = variations.variation(Sample("given", {"x": np.float32([[2, 3]])}), {("x", 0): 9})
    assert len(np.unique(varied.arrays["x"])) == 18


@given(st.permutations(range(40)), st.integers(0, 10))
def test_rows_are_paired_in_any_order(order, spoilt):
    boxes = np.random.default_rng(0).uniform(1, 100, (40, 6)).astype("float32")
    got = boxes[order]
    got[:spoilt, 2] += 1
    assert np.isclose(differing_rows(boxes, got, 1e-4), spoilt / 40)
    assert differing_rows(boxes[:5], boxes[4::-1], 1e-4) == 1


def test_integers_differ_by_any_amount():
    labels = np.arange(10**6, 10**6 + 4)
    assert differing_elements(labels, labels + np.int64([0, 0, 0, 1]), 1e-4) == 0.25
    assert differing_elements(labels, labels[:3], 1e-4) == 1


@given(st.integers(1, 9), st.integers(1, 30))
def test_counts_of_rows_keep_their_total(images, rows):
    sample = Sample("given", {"boxes": np.ones((7, 4), "float32") * 2, "counts": np.int32([3, 4])})
    counts = variations.variation(sample, {("boxes", 0): rows, ("counts", 0): images}).arrays[
        "counts"
    ]
    assert (counts.dtype, len(counts), counts.sum(), counts.min() >= 0) == (
        "int32",
        images,
        rows,
        True,
    )
