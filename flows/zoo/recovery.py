"""Close the runs of a deployment whose processes are gone. No Prefect server ever does."""

from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.events.filters import EventFilter
from prefect.states import Cancelled, Crashed

from opdiff.flows.zoo import run_locks

HEARTBEAT_S = 60
# A run on another machine counts as dead after this long without a sign.
SILENCE = timedelta(minutes=10)
_UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "PAUSED", "CANCELLING"]}}


def _unfinished(client: SyncPrefectClient, field: str, value: UUID) -> list[FlowRun]:
    chosen = FlowRunFilter.model_validate({field: {"any_": [value]}, "state": _UNFINISHED})
    return client.read_flow_runs(flow_run_filter=chosen)


def runs_in_progress(client: SyncPrefectClient, deployment: UUID) -> set[UUID]:
    runs = _unfinished(client, "deployment_id", deployment)
    return {run.id for run in runs if not (run.state and run.state.is_paused())}


def close_run(client: SyncPrefectClient, run: UUID, state: State[Any]) -> None:
    """Give a state to a run and to what is unfinished under it.

    The run comes last, so that an interrupted call leaves it to be found again.
    """
    for subflow in _unfinished(client, "parent_flow_run_id", run):
        close_run(client, subflow.id, state)
    chosen = TaskRunFilter.model_validate({"flow_run_id": {"any_": [run]}, "state": _UNFINISHED})
    for task in client.read_task_runs(task_run_filter=chosen):
        client.set_task_run_state(task.id, state, force=True)
    client.set_flow_run_state(run, state, force=True)


def close_subflows(run: UUID) -> None:
    """Those of a worker that was lost would stay Running for ever."""
    with get_client(sync_client=True) as client:
        for subflow in _unfinished(client, "parent_flow_run_id", run):
            close_run(client, subflow.id, Crashed(message="It ended without a result."))


def recover(client: SyncPrefectClient, deployment: UUID, *, trust_silence: bool) -> list[FlowRun]:
    """Give the runs that were found dead. Silence proves nothing just after a server's outage."""
    dead = []
    for run in _unfinished(client, "deployment_id", deployment):
        status = run_locks.status(run.id)
        if status == "dead":
            cause = "Its process is gone."
        elif status == "unknown" and trust_silence and _is_silent(client, run):
            cause = f"It gave no sign of life for {SILENCE.seconds // 60} minutes."
        else:
            continue
        ending = Cancelled if run.state and run.state.is_cancelling() else Crashed
        close_run(client, run.id, ending(message=f"{cause} The next run resumes its work."))
        run_locks.remove(run.id)
        dead.append(run)
    return dead


def _is_silent(client: SyncPrefectClient, run: FlowRun) -> bool:
    since = datetime.now(UTC) - SILENCE
    # A paused run sends no heartbeats if it was suspended, and is not dead.
    if run.state is None or run.state.is_paused() or run.state.timestamp > since:
        return False
    signs = {
        "occurred": {"since": since, "until": since + 2 * SILENCE},
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{run.id}"]},
    }
    return not client.read_events(EventFilter.model_validate(signs), limit=1).events
