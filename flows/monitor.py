"""Prefect watches a sweep, and the sweep must outlive it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx
from prefect.client.orchestration import get_client
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from opdiff.errors import OpdiffError

T = TypeVar("T")

_FAILURES = 3
LOST = "The Prefect server was lost or failed, so its history of this sweep is not complete."


@contextlib.contextmanager
def impatient(retries: int = 1) -> Iterator[None]:
    """By default each request to a dead server is repeated for over a minute."""
    with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: retries}):
        yield


def server_answers() -> bool:
    with impatient(0), contextlib.suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        return client.api_healthcheck() is None
    return False


class Monitor:
    """Once the server is ``lost``, it is not called again. ``failures`` counts its errors."""

    def __init__(self, lost: bool = False) -> None:
        self.lost, self.failures = lost, int(lost)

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
            if (answers := server_answers()) and not isinstance(error, httpx.HTTPError):
                raise
            self.failures += 1
            self.lost = not answers or self.failures >= _FAILURES
            return None
