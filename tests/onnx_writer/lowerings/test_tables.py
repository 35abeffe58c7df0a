"""A seeded part of the op cases, and the page that is made from all of them by `./run ops`."""

import json
import random
import re
import sys
from pathlib import Path

from helpers import ROOT, run

HERE = Path(__file__).parent
PAGE = (ROOT / "docs" / "ops.md").read_text()
ROWS = {row.split("`")[1]: row for row in PAGE.splitlines() if row.startswith("| `")}


def test_each_lowering_is_right_or_declines_for_its_reason():
    done = run(sys.executable, HERE / "table.py", "--part")
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]


def test_the_page_has_every_case_and_the_installed_versions():
    script = (
        "import collections, json, survey\n"
        "counts = collections.Counter(case.op for case in survey.all_cases())\n"
        "print(json.dumps([counts, survey.library_versions()]))"
    )
    counts, versions = json.loads(run(sys.executable, "-c", script, cwd=HERE).stdout)
    assert {op: int(row.split("|")[2]) for op, row in ROWS.items()} == counts, "run `./run ops`"
    assert versions in re.sub(r"\s+", " ", PAGE)


def test_the_page_tells_what_fix_does():
    ops = random.Random(0).sample(sorted(op for op in ROWS if int(ROWS[op].split("|")[2]) < 10), 16)
    done = run(sys.executable, HERE / "survey.py", *ops)
    assert done.stdout.splitlines() == [ROWS[op] for op in sorted(ops)], done.stderr[-2000:]
