"""The part of a report that must not drift. `OPDIFF_SNAPSHOTS=write` rewrites the file."""

import os
import tempfile
from pathlib import Path

from filelock import FileLock
from helpers import IS_LOCKED, ROOT

FILE = ROOT / "tests" / "diagnose" / "snapshots.txt"
_LETTERS = {
    "passed": ".", "constant": "c", "plumbing": "-", "culprit": "X", "holds_culprit": "H",
    "beside_culprit": "B", "warning": "w", "not_executed": "n", "unchecked": "?", "skipped": "s",
    "idle": "i",
}  # fmt: skip


def summary(report):
    """The verdict, a letter for each op's status, then the culprits and the warnings."""
    culprits = [f"{c.id}:{c.kind}:{c.component}" for c in report.culprits]
    warnings = [f"{w.id}:{w.kind}" for w in report.warnings]
    statuses = "".join(_LETTERS[op.status] for op in report.ops)
    return " ".join([report.verdict, statuses, *culprits, *warnings])


def _read():
    return dict(line.split(" ", 1) for line in FILE.read_text().splitlines())


def assert_unchanged(name, report):
    if os.environ.get("OPDIFF_SNAPSHOTS") == "write":
        with FileLock(Path(tempfile.gettempdir(), "opdiff-snapshots.lock")):
            lines = sorted((_read() | {name: summary(report)}).items())
            FILE.write_text("".join(f"{name} {line}\n" for name, line in lines))
    if IS_LOCKED:
        assert summary(report) == _read()[name]
