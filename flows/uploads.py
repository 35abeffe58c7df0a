"""Finish or drop the logs and events that Prefect's threads have yet to send.

At the end of a process Prefect waits for them without limit, and retries each for seconds if the
server is gone. It has no public way to give up, so this module uses its internals.
"""

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Callable
from typing import Any

from prefect._internal.concurrency import services
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

_FINISH_TIMEOUT_S = 40
_DROP_TIMEOUT_S = 2


def _senders() -> list[Any]:
    return [
        s for s in list(services._active_services) if isinstance(s, EventsWorker | APILogWorker)
    ]


def _stop_senders() -> "set[concurrent.futures.Future[bool]]":
    """Each future is done when its sender has ended."""
    return {sender._drain(at_exit=True) for sender in _senders()}


def finish_uploads(server_is_alive: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _FINISH_TIMEOUT_S
    pending = _stop_senders() if server_is_alive() else set()
    while pending and server_is_alive() and time.monotonic() < deadline:
        pending = concurrent.futures.wait(pending, 0.2).not_done


def drop_uploads() -> None:
    def cancel() -> None:
        for task in asyncio.all_tasks():
            frame = getattr(task.get_coro(), "cr_frame", None)
            if frame and frame.f_code.co_name == "_run" and frame.f_locals.get("self") in senders:
                task.cancel()

    senders, deadline = _senders(), time.monotonic() + _DROP_TIMEOUT_S
    # This is what makes the log sender print its failures.
    verbose, logging.raiseExceptions = logging.raiseExceptions, False
    try:
        pending = _stop_senders()
        # A cancelled sender tries once more as it closes its connection.
        while (pending := concurrent.futures.wait(pending, 0.05).not_done) and (
            time.monotonic() < deadline
        ):
            for loop in {sender._loop for sender in senders if sender._loop}:
                loop.call_soon_threadsafe(cancel)
    finally:
        logging.raiseExceptions = verbose
