"""The values of the constants that a program spells out."""

from types import SimpleNamespace

import numpy as np
import pytest

from opdiff.program.literals import literal_value


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("pd_op.assign_value_", {"values": [[0, 1], [2, -3]]}, [1j, 2 - 3j]),
        ("pd_op.assign_value_", {"values": [1, 2]}, [1, 2]),
        ("pd_op.full", {"value": [1, 2]}, [1 + 2j, 1 + 2j]),
        ("pd_op.full", {"value": 3}, [3, 3]),
    ],
)
def test_a_complex_number_is_a_pair_and_a_real_one_is_not(name, content, expected):
    op = SimpleNamespace(name=name, attributes={"dtype": "complex64", "shape": [2], **content})
    np.testing.assert_array_equal(literal_value(op), np.array(expected, "complex64"), strict=True)
