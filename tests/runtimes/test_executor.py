"""Paddle's executor, in a process of its own."""

import sys
from pathlib import Path

from helpers import run


def test_paddle_holds_no_python_object_so_dropping_an_executor_cannot_hang(tmp_path):
    done = run(sys.executable, Path(__file__).with_name("executor_script.py"), tmp_path)
    assert done.returncode == 0, done.stderr[-2000:]
