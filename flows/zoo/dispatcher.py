"""Start a deployment's runs as they fall due, each in a process that cannot outlive this one.

Prefect's own runner leaves its children running when it is killed, waits for them when it is
stopped, and does not notice the runs that an earlier runner left behind.
"""

import contextlib
import os
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import State
from prefect.client.schemas.responses import OrchestrationResult, SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed, Pending

from opdiff import processes
from opdiff.errors import OpdiffError
from opdiff.flows.monitor import cause_of, few_retries
from opdiff.flows.zoo import run_locks
from opdiff.flows.zoo.recovery import HEARTBEAT_S, SILENCE, close_run, recover, runs_in_progress
from opdiff.report.text import printable

_CHILD = "opdiff.flows.zoo.served_run"
_STILL_GOING = "Another run is still going."


@dataclass(frozen=True)
class _Child:
    process: processes.Process
    lock: IO[bytes]


def dispatch(deployment: UUID, log: Path, private: bool) -> None:
    """Returns only if the server is a private one that has died, and is to be started again."""
    # The next poll is a retry too, and a stop must not wait long.
    with few_retries(), get_client(sync_client=True) as client:
        dispatcher = _Dispatcher(client, deployment, log)
        try:
            dispatcher.keep_polling(private)
        except ObjectNotFound:
            raise OpdiffError(
                "The deployment was deleted from the Prefect server. Run `opdiff serve` again."
            ) from None
        finally:
            dispatcher.stop()


class _Dispatcher:
    def __init__(self, client: SyncPrefectClient, deployment: UUID, log: Path) -> None:
        self._client, self._deployment, self._log = client, deployment, log
        self._children: dict[UUID, _Child] = {}
        self._trust_silence_from = time.monotonic()

    def keep_polling(self, private: bool) -> None:
        failing = False
        while True:
            try:
                self._poll()
                failing = False
            except httpx.HTTPError as error:
                self._trust_silence_from = time.monotonic() + SILENCE.total_seconds()
                died = private and isinstance(error, httpx.ConnectError)
                if not failing:
                    cause = printable(cause_of(error))
                    then = "It restarts when no sweep is going" if died else "Trying again"
                    print(f"warning: The Prefect server failed ({cause}). {then}.", file=sys.stderr)
                failing = True
                if died and all(c.process.poll() is not None for c in self._children.values()):
                    return
            time.sleep(get_current_settings().runner.poll_frequency)

    def _poll(self) -> None:
        """Close the runs that have ended, and start one that is due. Raises the API's errors."""
        self._client.read_deployment(self._deployment)  # It may have been deleted.
        for run in list(self._children):
            self._follow(run)
        trust = time.monotonic() >= self._trust_silence_from
        for dead in recover(self._client, self._deployment, trust_silence=trust):
            _say(f"The run '{dead.name}' did not finish. The next one resumes its work.")
        due = self._client.get_scheduled_flow_runs_for_deployments(
            [self._deployment], scheduled_before=datetime.now(UTC)
        )
        # Every serve tries the earliest run only, and the server gives it to one of them.
        going = runs_in_progress(self._client, self._deployment) if due else set()
        if due and not going:
            self._start(due[0].id)
        for late in (run for run in due if going and run.id not in going):
            self._client.set_flow_run_state(late.id, Cancelled(message=_STILL_GOING))
            _say(f"The run '{late.name}' is cancelled. {_STILL_GOING}")

    def stop(self) -> None:
        """End the runs and pause the schedule. What the server misses, the next start recovers."""
        for child in self._children.values():
            processes.end(child.process)
            child.lock.close()
        with contextlib.suppress(httpx.HTTPError, ObjectNotFound):
            for run in list(self._children):
                self._close(run, Cancelled(message="opdiff serve was stopped."))
            self._client.pause_deployment(self._deployment)

    def _start(self, run: UUID) -> None:
        if (lock := run_locks.take(run)) is None:
            return
        with contextlib.ExitStack() as unless_started:
            unless_started.enter_context(lock)
            answer: OrchestrationResult[Any] = self._client.set_flow_run_state(run, Pending())
            if answer.status != SetStateStatus.ACCEPT:
                run_locks.remove(run)
                return
            run_locks.confirm(lock)
            own = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_S)}
            with contextlib.suppress(OSError):
                os.truncate(self._log, 0)
            # On Windows, a lock belongs to the process that took it.
            shared = [] if sys.platform == "win32" else [lock.fileno()]
            try:
                process = processes.spawn(_CHILD, run, self._log, env=own, share=shared)
            except OSError as error:
                self._close(run, Crashed(message=f"Its process did not start: {error}."))
                return
            self._children[run] = _Child(process, lock)
            unless_started.pop_all()
        _say(f"A run has started. Its log is {self._log}.")

    def _follow(self, run: UUID) -> None:
        child = self._children[run]
        ending: State[Any]
        if (code := child.process.poll()) is not None:
            how = f"signal {-code}" if code < 0 else f"exit code {code}"
            ending = Crashed(message=f"Its process ended with {how} before it reported a result.")
        elif self._is_unwanted(run):
            ending = Cancelled(message="Cancelled on request.")
        else:
            return
        processes.end(child.process)
        child.lock.close()
        self._close(run, ending)
        del self._children[run]

    def _is_unwanted(self, run: UUID) -> bool:
        try:
            state = self._client.read_flow_run(run).state
        except ObjectNotFound:
            return True
        return bool(state and (state.is_cancelling() or state.is_cancelled()))

    def _close(self, run: UUID, ending: State[Any]) -> None:
        with contextlib.suppress(ObjectNotFound):
            found = self._client.read_flow_run(run)
            state = found.state or ending
            if not state.is_final() and not state.is_scheduled():
                close_run(self._client, run, state := ending)
            _say(f"The run '{found.name}' ended as {state.name}. {state.message or ''}")
        run_locks.remove(run)


def _say(message: str) -> None:
    # A closed terminal or a full disk must not stop the schedule.
    with contextlib.suppress(OSError):
        print(time.strftime("%Y-%m-%d %H:%M:%S"), printable(message), file=sys.stderr)
