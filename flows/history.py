"""Wait for runs to be recorded, and read their results."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar
from uuid import UUID

from prefect import runtime
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

T = TypeVar("T")

_HISTORY_TIMEOUT_S = 60
_PAGE = 200
_OURS_AND_FINISHED = {
    "tags": {"all_": ["opdiff"]},
    "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}},
}


class TaskRuns(Counter[UUID]):
    """How many task runs each flow run has started."""

    def add_one(self) -> None:
        self[UUID(runtime.flow_run.id)] += 1

    def await_recorded(self) -> bool:
        """They reach the server as events, later. Wait until it has recorded all of them."""
        EventsWorker.instance().wait_until_empty()
        deadline, runs = time.monotonic() + _HISTORY_TIMEOUT_S, list(self)
        pending = [runs[start : start + _PAGE] for start in range(0, len(runs), _PAGE)]
        with get_client(sync_client=True) as client:
            while pending and time.monotonic() < deadline:
                page = {"flow_run_id": {"any_": list(map(str, pending[-1]))}, **_OURS_AND_FINISHED}
                finished = client.request("POST", "/task_runs/count", json={"task_runs": page})
                if finished.json() >= sum(self[run] for run in pending[-1]):
                    pending.pop()
                else:
                    time.sleep(0.1)
        return not pending


def finish_uploads(server_is_alive: Callable[[], bool]) -> bool:
    """Wait for the logs and events that Prefect has yet to send, and say whether they are sent."""

    def drain() -> None:
        EventsWorker.drain_all()
        APILogWorker.drain_all()

    # In a thread with an event loop, as in a notebook, these calls would not wait.
    (draining := threading.Thread(target=drain, daemon=True)).start()
    deadline = time.monotonic() + _HISTORY_TIMEOUT_S
    while draining.is_alive() and server_is_alive() and time.monotonic() < deadline:
        draining.join(0.2)
    return server_is_alive() and not draining.is_alive()


def result_of(state: State[Any], kind: type[T]) -> T:
    """What a flow gave, even if it failed for a fault that it found. What it raised is raised."""
    result = state.result(raise_on_failure=False)
    if isinstance(result, BaseException):
        raise result
    assert isinstance(result, kind)
    return result
