"""Calls to the Prefect server that may fail. A sweep goes on when its server is lost."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

import httpx
from prefect.client.orchestration import get_client
from prefect.settings import temporary_settings

from opdiff.errors import OpdiffError
from opdiff.flows.history import TaskRuns
from opdiff.urls import without_credentials

T = TypeVar("T")

_FAILURES = 3
LOST = "The Prefect server was lost or failed, so its history of this sweep is not complete."


def few_retries() -> contextlib.AbstractContextManager[object]:
    """By default each request to a dead server is repeated for over a minute."""
    return temporary_settings({"client.max_retries": 1})


def health_error(timeout: float = 60) -> Exception | None:
    """Prefect's own client asks, so its settings for certificates and passwords hold."""
    with temporary_settings({"client.max_retries": 0, "api.request_timeout": timeout}):
        try:
            with get_client(sync_client=True) as client:
                return client.api_healthcheck()
        except Exception as error:
            return error


def cause_of(error: Exception) -> str:
    """One line about a failed request. The error's own text may hold the server's password."""
    return without_credentials(str(error)).partition("\n")[0] or type(error).__name__


class Monitor:
    """Once the server is ``lost``, it is not called again. ``failures`` counts its errors."""

    def __init__(self, lost: bool = False) -> None:
        self.lost, self.failures = lost, int(lost)
        self.task_runs = TaskRuns()

    def attempt(self, call: Callable[[], T]) -> T | None:
        """The result of something that needs the server, or None if that fails."""
        if self.lost:
            return None
        try:
            return call()
        except OpdiffError:
            raise
        except Exception as error:
            # A server whose database is full or locked still says that it is healthy.
            if (answers := not health_error()) and not isinstance(error, httpx.HTTPError):
                raise
            self.failures += 1
            self.lost = not answers or self.failures >= _FAILURES
            return None
