"""What `fix` tells a deployer of a proved file."""

from types import SimpleNamespace

import pytest
from helpers import chain

from opdiff.engine.host import Host
from opdiff.jobs.failure import Failure
from opdiff.jobs.job import to_record
from opdiff.jobs.summary import TimePaddle
from opdiff.report.documents import read_report
from opdiff.report.fix_terminal import show_fix
from opdiff.runtimes import timing


def costs(report):
    summary = report.fix.summary
    return [summary.file, summary.plain_export, summary.paddle]


def test_every_surface_has_the_summary_and_a_rerun_has_the_same(fix, tmp_path, capsys):
    folder, store = chain(tmp_path / "m", ["dense", "gelu~"]), tmp_path / "store"
    report, file = fix(folder, out=tmp_path, store=store)
    summary = read_report(tmp_path).fix.summary
    assert [(t.name, t.dtype, t.shape[1]) for t in (*summary.inputs, *summary.outputs)] == [
        ("x", "float32", 8),
        ("out", "float32", 8),
    ]
    assert summary.timed_shapes == {"x": report.inputs[0].arrays["x"].shape}
    assert (summary.file.bytes, summary.paddle.bytes) == (file.stat().st_size, 8 * 8 * 4)
    assert all(cost.latency.milliseconds > 0 and cost.latency.runs for cost in costs(report))
    show_fix(report, None)
    for shown in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert f"float32[{summary.inputs[0].shape[0]}, 8]" in shown
        assert all(f"{cost.latency.milliseconds:,g} ms" in shown for cost in costs(report))
        assert "and disagrees with Paddle" in shown
    assert fix(folder, store=store)[0].fix.summary == summary


def test_the_summary_needs_no_plain_export(fix, tmp_path, capsys):
    report, _ = fix(chain(tmp_path / "m", ["dense"]), diagnosis=False, out=tmp_path)
    assert [bool(cost and cost.latency.runs) for cost in costs(report)] == [True, False, True]
    show_fix(report, None)
    assert "plain export" not in capsys.readouterr().out
    assert "paddle2onnx alone" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("kind", ["crash", "timeout"])
def test_a_failure_to_time_is_no_failure_of_the_fix(fix, tmp_path, capsys, monkeypatch, kind):
    perform = Host.perform

    def failing(host, job, *rest):
        failure = to_record(Failure(kind, "It stopped."))
        return failure if isinstance(job, TimePaddle) else perform(host, job, *rest)

    monkeypatch.setattr(Host, "perform", failing)
    report, file = fix(chain(tmp_path / "m", ["tanh"]))
    assert (report.exit_code, file.is_file()) == (0, True)
    assert [cost.latency.failure for cost in costs(report)] == [None, None, "It stopped."]
    show_fix(report, None)
    assert "Not timed (Paddle): It stopped." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("first", "later", "runs"), [(0.1, 1e-4, 20), (0.1, 0.007, 4), (0.2, 0.15, 2), (2.0, 2.0, 1)]
)
def test_the_slower_a_model_the_fewer_runs_are_timed(monkeypatch, first, later, runs):
    spent, durations = [], iter([first, *[later] * 100])
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    timed = timing.fastest(lambda: spent.append(next(durations)), lambda: spent.append(5e-4))
    assert (timed.seconds, timed.runs) == (pytest.approx(later), runs)
