"""A server that fails costs a sweep its history, and no more."""

import httpx
import pytest

from opdiff.flows import monitor


def test_a_healthy_looking_server_that_keeps_failing_is_given_up(monkeypatch):
    def call():
        calls.append(1)
        raise httpx.HTTPStatusError("503", request=None, response=None)

    monkeypatch.setattr(monitor, "health_error", lambda: None)
    watcher, calls = monitor.Monitor(), []
    with pytest.raises(ZeroDivisionError):
        watcher.attempt(lambda: 1 / 0)
    assert [watcher.attempt(call) for _ in range(5)] == [None] * 5
    assert (len(calls), watcher.lost) == (3, True)
