"""Photographs get the shapes and figures that `./run paddlex --record` took from PaddleX 3.7."""

import json

import numpy as np
import pytest
from paddlex_cases import CASES, RECORDED, SIZES, prepared, summary

from opdiff.program.images.tensors import configured_size
from opdiff.program.images.toolkits import read_preparation


@pytest.mark.parametrize("name", CASES)
def test_a_photograph_is_prepared_as_by_paddlex(tmp_path, name):
    for size, wanted in zip(SIZES[:2], json.loads(RECORDED.read_text())[name], strict=True):
        found = map(summary, prepared(tmp_path, name, size))
        for (shape, figures), (their_shape, theirs) in zip(found, wanted, strict=True):
            assert (shape, figures) == (their_shape, pytest.approx(theirs, abs=0.006))


def test_a_recogniser_widens_a_line_only_so_far(tmp_path):
    assert prepared(tmp_path, "line", (12, 900))[0].shape == (1, 3, 48, 3200)


def test_a_photograph_that_no_step_sizes_is_bounded(tmp_path):
    (image,) = prepared(tmp_path, "unwarping", (1500, 2000))
    assert (image.shape, image.max()) == ((1, 3, 1248, 1664), np.float32(250) * np.float32(1 / 255))
    assert configured_size(read_preparation(tmp_path / "inference.yml")) == (256, 128)


@pytest.mark.parametrize("name", ["formula", "latex"])
def test_a_blank_page_is_no_error_for_a_formula_model(tmp_path, name):
    (tmp_path / "inference.yml").write_text(json.dumps(CASES[name][1]))
    size = configured_size(read_preparation(tmp_path / "inference.yml"))
    assert size == {"formula": (384, 384), "latex": (224, 304)}[name]
