"""Inputs that opdiff makes fit together, and outputs that stay empty prove nothing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdiff.program.relations import VALUE, Relation, Relations

NEW, MASK, KEYS, VALUES = ("ids", 1), ("mask", 1), ("keys", 2), ("values", 2)
OFFSET = ("offset", VALUE)
STREAM = Relations(
    {"S0": NEW, "S1": MASK, "S2": KEYS, "S3": VALUES, "S4": OFFSET},
    {"S5": ("Add", ("S0", "S2"))},
    [Relation("S2", "S3"), Relation("S5", "S1"), Relation("S4", "S3", at_least=True)],
)


@pytest.fixture(scope="module")
def cached(build):
    return build("cached_models")


def shapes_of(samples):
    return [{name: array.shape for name, array in each.arrays.items()} for each in samples]


@given(st.fixed_dictionaries(dict.fromkeys(STREAM.axes.values(), st.integers(1, 500))))
def test_only_what_depends_on_the_rest_is_changed(sizes):
    new, past = sizes[NEW], sizes[KEYS]
    changes = {MASK: new + past, VALUES: past, OFFSET: max(past, sizes[OFFSET])}
    assert STREAM.fitted(sizes) == sizes | changes


def test_given_sizes_and_empty_caches_stay():
    sizes = {NEW: 2, MASK: 9, KEYS: 2, VALUES: 2, OFFSET: 20}
    assert STREAM.fitted(sizes, {MASK}) == sizes | {KEYS: 7, VALUES: 7}
    assert STREAM.fitted(sizes | {KEYS: 0}) == sizes | {KEYS: 0, VALUES: 0, MASK: 2}


def test_a_relation_that_an_accepted_sample_breaks_is_not_kept():
    old = {NEW: 2, MASK: 1, KEYS: 3, VALUES: 3, OFFSET: 3}
    assert STREAM.fitted(old | {KEYS: 5}, old=old) == old | {KEYS: 5, VALUES: 5, OFFSET: 5}


def test_a_decoder_is_checked_without_inputs(cached, check):
    report = check(cached / "Decoder", inputs=[], vary_shapes=True)
    shapes = shapes_of(report.inputs)
    assert (report.verdict, len(shapes), report.unvaried_axes) == ("match", 5, [])
    assert all(s["mask"][1] == s["ids"][1] + s["keys"][2] for s in shapes)


def test_a_decoder_is_proved_at_other_lengths(cached, fix):
    report, _ = fix(cached / "Decoder", inputs=[], diagnosis=False)
    lengths = {(s["ids"][1], s["keys"][2]) for s in shapes_of(report.fix.samples)}
    assert (report.fix.status, report.fix.unvaried_axes) == ("proved", [])
    assert {(38, 35), (1, 1), (32, 0), (1, 32)} <= lengths


@pytest.mark.long
def test_a_streaming_encoder_is_proved_without_inputs(cached, fix):
    report, _ = fix(cached / "Conformer", inputs=[], diagnosis=False)
    shapes = shapes_of(report.fix.samples)
    assert report.fix.status == "proved"
    assert [list(shapes[0][name]) for name in ("attention", "convolution")] == [
        [2, 2, 32, 8], [2, 1, 8, 4],
    ]  # fmt: skip
    assert max(s["attention"][2] for s in shapes) > 32 < max(s["speech"][1] for s in shapes)


def test_a_size_that_paddle_cannot_infer_is_what_it_must_equal(cached, check):
    shapes = shapes_of(check(cached / "not_inferred", inputs=[]).inputs)[0]
    assert [shapes[name][0] for name in ("new", "past", "mask")] == [2, 2, 4]


def test_a_cache_gets_the_shape_that_the_first_chunk_returns(cached, check):
    shapes = shapes_of(check(cached / "hidden_width", inputs=[]).inputs)[0]
    assert list(shapes["cache"]) == [2, 9]


def test_an_output_may_be_filled_on_a_sample_that_is_not_probed(cached, check):
    samples = [np.full((2, 4), level, "float32") for level in (1, 2, 3, 1e7)]
    report = check(cached / "nothing_found", inputs=samples, probe_samples=1)
    assert (report.verdict, len(report.inputs)) == ("match", 2)


def test_an_output_that_is_always_empty_proves_nothing(cached, fix):
    report, file = fix(cached / "nothing_found")
    assert (report.verdict, report.fix.status, file.exists()) == (*["inconclusive"] * 2, False)
    assert "fetch_name_1 is empty on every sample" in report.fix.message
    assert ["equal" in effect.message for effect in report.effects] == [True, False]


def test_an_output_that_cannot_hold_anything_is_no_doubt(cached, check):
    assert check(cached / "always_empty").verdict == "match"


def test_generated_sizes_fill_the_outputs(cached, check):
    report = check(cached / "long_only", inputs=[])
    assert (report.verdict, list(shapes_of(report.inputs)[0]["x"])) == ("match", [2, 41])
    assert check(cached / "long_only", inputs=np.ones((1, 4), "float32")).verdict == "inconclusive"
