"""One model of a sweep: a subflow if there is work to do, and else a single task run."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import httpx
from prefect import flow, task
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed, Failed

from opdiff.flows.artifacts import publish_culprits
from opdiff.flows.history import result_of
from opdiff.flows.monitor import Monitor
from opdiff.flows.resources import Local
from opdiff.options import Options
from opdiff.report import changes
from opdiff.report.schema import Report
from opdiff.report.sweep import Fault, ModelResult
from opdiff.tasks.stage import SETTINGS
from opdiff.urls import without_credentials
from opdiff.zoo.members import Member
from opdiff.zoo.results import result_of_check

NEW_FAULT_EVENT = "opdiff.fault.new"
_log = logging.getLogger(__name__).error


def _state(result: ModelResult, known: list[Fault], green: str | None) -> State[Any]:
    """A new fault also emits an event."""
    name, message = result.name, result.summary
    if new := [f for f in changes.compare(known, [result]).new if f.accepted is None]:
        resource = {"prefect.resource.id": f"opdiff.model.{name}", "prefect.resource.name": name}
        faults = [fault.model_dump(include={"op", "kind", "layer", "id"}) for fault in new[:100]]
        emit_event(NEW_FAULT_EVENT, resource, payload={"verdict": result.verdict, "faults": faults})
        return Failed(name="New fault", message=message, data=result)
    if result.failing:
        return Failed(name="Known fault", message=message, data=result)
    if not result.conclusive or result.fix == "inconclusive":
        word = "Error" if result.verdict == "error" else "Inconclusive"
        return Failed(name=word, message=message, data=result)
    green = green or ("Completed" if not result.faults else "Mended" if result.fix else "Accepted")
    return Completed(name=green, message=message, data=result)


def fail(error: Exception) -> NoReturn:
    raise error


def _unless_the_server_fails(check: Callable[[], Report]) -> Callable[[], Report]:
    """Do the check, and give what repeats its outcome. The server's error is not the model's."""
    try:
        report = check()
    except httpx.HTTPError:
        raise
    except Exception as error:
        return functools.partial(fail, error)
    return lambda: report


@flow(name="opdiff-model", flow_run_name="{name}", persist_result=False, validate_parameters=False)
def model_flow(
    name: str,
    path: str,
    options: Options,
    out: Path,
    known: list[Fault],
    member: Local[Member],
    check: Local[Callable[[], Report]],
) -> "State[Any]":
    """Check one model of a zoo. ``known`` are its faults in the sweep before.

    The member stays local, as its URLs may hold secrets.
    """
    result, report = result_of_check(member.value, out, _unless_the_server_fails(check.value), _log)
    if report:
        publish_culprits(name, report)
    return _state(result, known, None)


@task(name="model", task_run_name="{name}", **SETTINGS)
def show_model(
    name: str, result: ModelResult, known: list[Fault], green: str | None
) -> "State[Any]":
    """A model whose last report still holds, or whose worker could not reach the server."""
    return _state(result, known, green)


def check_member(
    monitor: Monitor,
    member: Member,
    out: Path,
    known: list[Fault],
    watched: Callable[[], Report],
    plain: Callable[[], Report],
) -> ModelResult:
    """Check a model in a subflow or, if the server is lost, plainly."""
    arguments = member.name, without_credentials(member.path), member.options, out, known
    seen = monitor.attempt(
        lambda: result_of(
            model_flow(*arguments, Local(member), Local(watched), return_state=True), ModelResult
        )
    )
    return seen or result_of_check(member, out, plain, _log)[0]
