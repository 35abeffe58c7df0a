"""Every time-out is reported, also one that the verdict does not rest on."""

import json
import math

import pytest
from helpers import chain, read_json

from opdiff.engine.pool import Child
from opdiff.report.fix_terminal import show_fix
from opdiff.report.sweep import summarise
from opdiff.report.terminal import show_report


@pytest.fixture
def hang(monkeypatch, time_out):
    """Have the first so many calls of a kind of job time out."""

    def arrange(kind, times):
        call, calls = Child.call, []

        def marking(child, request, timeout):
            if json.loads(request)["kind"] == kind and len(calls) < times:
                calls.append(request)
                child.calls += 1  # Only a child that was used before gets a second try.
                timeout = 0.5
            return call(child, request, timeout)

        monkeypatch.setattr(Child, "call", marking)
        time_out(lambda timeout, _: timeout == 0.5)

    return arrange


def test_a_time_out_is_reported_though_a_second_try_ends_in_time(fix, hang, tmp_path, capsys):
    model, store, out = chain(tmp_path / "m", ["gelu~"]), tmp_path / "s", tmp_path / "out"
    hang("referee", 1)
    report, _ = fix(model, store=store, out=out)
    (line,) = report.timeouts
    assert line.startswith("While asking float64")
    assert line.endswith("No answer within 0.5 s. A second try ended in time.")
    assert report.fix.status == "proved"
    show_fix(report, None)
    assert f"time-out: {line}" in capsys.readouterr().out
    assert line in (out / "report.html").read_text()
    assert read_json(out / "report.json")["timeouts"] == summarise("m", report).timeouts == [line]
    assert fix(model, store=store)[0].timeouts == []


def test_a_time_out_of_optional_work_is_reported(check, hang, tmp_path, capsys):
    hang("symbolic", math.inf)
    report = check(chain(tmp_path, ["tanh"]))
    assert report.verdict == "match"
    show_report(report, None)
    assert "time-out: While inferring shapes: No answer within 0.5 s.\n" in capsys.readouterr().out
