"""Shapes, sizes and ages as people type them."""

import pytest

from opdiff.options import parse_age, parse_shape, parse_size


@pytest.mark.parametrize(
    "text", ["1,3,224,224", "1x3x224x224", "[1, 3, 224, 224]", "(1, 3, 224, 224,)", "1 3 224 224"]
)
def test_shapes_are_read_as_people_type_them(text):
    assert parse_shape(text) == (1, 3, 224, 224)


def test_sizes_and_ages():
    assert (parse_size("3GB"), parse_size("1.5 MiB"), parse_age("2 days")) == (
        3 * 2**30,
        3 * 2**19,
        172_800,
    )
