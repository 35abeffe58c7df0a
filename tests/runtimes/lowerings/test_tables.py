"""Every lowering against Paddle, over its family's table of cases."""

import sys
from pathlib import Path

import pytest
from helpers import run

HERE = Path(__file__).parent


@pytest.mark.parametrize("family", sorted(path.stem for path in HERE.glob("cases/[!_]*.py")))
def test_every_case_is_right_or_declined_for_its_reason(family):
    done = run(sys.executable, HERE / "table.py", family)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
