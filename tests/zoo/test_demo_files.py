"""The demo replaces only its own files."""

import os
import tempfile
from pathlib import Path

import pytest

from opdiff.errors import OpdiffError
from opdiff.zoo import demo_files

PROGRAM = "models/leaky_detector/inference.json"


def publish(out, date):
    with tempfile.TemporaryDirectory() as built:
        (program := Path(built, PROGRAM)).parent.mkdir(parents=True)
        program.write_text("the demo's")
        os.utime(program, (date, date))
        demo_files.publish(Path(built), out)


def test_a_second_demo_may_use_the_same_folder(tmp_path):
    for date in (1, 2):
        publish(tmp_path, date)
    assert (tmp_path / PROGRAM).read_text() == "the demo's"


@pytest.mark.parametrize("name", [PROGRAM, "detector_infer.tar", "photos/03.jpg"])
def test_a_file_of_the_users_stops_the_demo_before_it_writes(tmp_path, name):
    (theirs := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    theirs.write_text("mine")
    with pytest.raises(OpdiffError, match=f"{name} was not written by opdiff"):
        publish(tmp_path, 1)
    assert {p: p.read_text() for p in tmp_path.rglob("*") if p.is_file()} == {theirs: "mine"}
