"""A seeded part of the op cases, and the page that is made from all of them by `./run ops`."""

import json
import os
import random
import re
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run

HERE = Path(__file__).parent
PAGE = (ROOT / "docs" / "ops.md").read_text()
ROWS = {row.split("`")[1]: row for row in PAGE.splitlines() if row.startswith("| `")}


# Always tried: the cases on which runtimes and their releases differ most.
DELICATE = [
    "[ordering]", "scatter:", "index_put:", "assign on", "unpool:", "einsum:", "cos: float64",
    "erf: edges", "matmul: float64", "qr: float64", "multiclass_nms3: no", "allclose:",
    "imum: edges", "logit:", "[2, 3], 'padding': 1, 'ceil_mode",
]  # fmt: skip
OTHERWISE_AT_OPSET_11 = ["squeeze:", "split:", "softmax:", "celu:", "roi_align:"]


def passes_table(*arguments):
    done = run(sys.executable, HERE / "table.py", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]


def test_each_lowering_is_right_or_declines_for_its_reason():
    """Under `./run lowest` the installed ONNX Runtime is the oldest. `./run test` adds that one."""
    oldest = ["--on=oldest"] if "OPDIFF_OLDEST_ONNXRUNTIME" in os.environ else []
    runtimes = "--on=installed", "--on=opset-11", "--on=other-choices", *oldest
    passes_table(*DELICATE, *OTHERWISE_AT_OPSET_11, "--one-in=12", *runtimes)


def test_the_forms_for_tensorrt_and_rknn_are_right():
    second_forms = "shift:", "unique:", "roi_pool:", "cumprod:", "argsort:", "set_value:"
    passes_table("[suppression]", "[proposals]", *second_forms, "--one-in=75", "--on=vendors")


def test_openvino_fails_only_the_recorded_cases():
    passes_table("median: odd", "scatter: one row", "nll_loss: sum", "--one-in=75", "--on=openvino")


def test_the_page_has_every_case_and_the_installed_versions():
    script = (
        "import collections, json, survey\n"
        "counts = collections.Counter(case.op for case in survey.all_cases())\n"
        "print(json.dumps([counts, survey.library_versions(), survey.runtime_rows()]))"
    )
    counts, versions, runtimes = json.loads(run(sys.executable, "-c", script, cwd=HERE).stdout)
    assert {op: int(row.split("|")[2]) for op, row in ROWS.items()} == counts, "run `./run ops`"
    assert versions in re.sub(r"\s+", " ", PAGE)
    assert runtimes in PAGE


@pytest.mark.long
def test_the_page_tells_what_fix_does():
    ops = random.Random(0).sample(sorted(op for op in ROWS if int(ROWS[op].split("|")[2]) < 10), 3)
    done = run(sys.executable, HERE / "survey.py", *ops)
    assert done.stdout.splitlines() == [ROWS[op] for op in sorted(ops)], done.stderr[-2000:]
