"""Equal findings are told once, and unequal ones stay apart."""

from pathlib import Path

import pytest
from helpers import ROOT

from opdiff.report.changes import compare
from opdiff.report.documents import read_report
from opdiff.report.schema import Culprit, Notice
from opdiff.report.sweep import Sweep, summarise, total
from opdiff.report.terminal import show_report
from opdiff.report.zoo_terminal import show_changes, show_sweep


@pytest.fixture
def report():
    """A stored report of a proved file, with three equal culprits and another."""
    found = read_report(ROOT / "tests/formats/db208dc/fix.json")

    def culprit(op, message, **rest):
        return Culprit(
            id=op, op="pd_op.pad", occurrence=0, kind="mismatch", message=message, **rest
        )

    found.culprits = [
        culprit(1, "Off by 1.0e-03.", error=1e-3, attributes={"mode": "edge", "width": 1}),
        culprit(2, "Off by 2.5e+00.", error=2.5, attributes={"mode": "edge", "width": 2}),
        culprit(3, "Another shape."),
        culprit(4, "Off by 1.0e-03.", error=1e-3, attributes={"mode": "edge", "width": 1}),
    ]
    return found


def test_a_check_shows_the_worst_of_equal_culprits(report, capsys):
    report.warnings = [
        Notice(id=k, op="pd_op.erf", occurrence=k, kind="approximation", message=f"By {k}e-07.")
        for k in (5, 6)
    ]
    show_report(report, None)
    shown = capsys.readouterr().out
    assert "ops 1, 2, 4 pd_op.pad (mismatch, relative error 2.5e+00)" in shown
    assert "op 2, of 3 with this fault; others have another width" in shown
    assert "op 3 pd_op.pad (mismatch)" in shown
    assert "warning: ops 5, 6 pd_op.erf" in shown


def test_a_sweep_leads_with_the_file_and_tells_equal_faults_once(report, capsys):
    models = [summarise("net", report)]
    sweep = Sweep(name="zoo", models=models, counts=total(models), changes=compare([], models))
    show_sweep(sweep, Path("out"))
    assert capsys.readouterr().out.split()[:4] == ["net", "PROVED", "wrote", "out/net/model.onnx;"]
    show_changes(sweep.changes)
    new = [line for line in capsys.readouterr().out.splitlines() if line.startswith("new")]
    assert ["2 more ops" in line for line in new] == [True, False]
