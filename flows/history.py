"""Wait for runs to be recorded, and read their results."""

import time
from collections.abc import Mapping
from typing import Any, TypeVar
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import State
from prefect.events.worker import EventsWorker

T = TypeVar("T")

_HISTORY_TIMEOUT_S = 60
_PAGE = 200


def await_history(task_runs: Mapping[UUID, int]) -> bool:
    """Task runs reach the server as events, later. Wait until it has recorded all of them."""
    EventsWorker.instance().wait_until_empty()
    deadline, pending = time.monotonic() + _HISTORY_TIMEOUT_S, dict(task_runs)
    with get_client(sync_client=True) as client:
        while pending and time.monotonic() < deadline:
            run = next(iter(pending))
            chosen, finished = FlowRunFilter(id=FlowRunFilterId(any_=[run])), 0
            for offset in range(0, pending[run] + 1, _PAGE):
                page = client.read_task_runs(flow_run_filter=chosen, limit=_PAGE, offset=offset)
                finished += sum(bool(r.state and r.state.is_final()) for r in page)
            if finished >= pending[run]:
                del pending[run]
            else:
                time.sleep(0.1)
    return not pending


def result_of(state: State[Any], kind: type[T]) -> T:
    """What a flow gave, even if it failed for a fault that it found. What it raised is raised."""
    result = state.result(raise_on_failure=False)
    if isinstance(result, BaseException):
        raise result
    assert isinstance(result, kind)
    return result
