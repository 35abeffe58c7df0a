"""One model of a sweep: a subflow if there is work to do, and else a single task run."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
from prefect import flow, task
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed, Failed

from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.flows.artifacts import publish_culprits
from opdiff.flows.history import result_of
from opdiff.flows.monitor import Monitor
from opdiff.flows.resources import Local
from opdiff.options import Options
from opdiff.pipeline import check_model
from opdiff.report import changes
from opdiff.report.schema import Report
from opdiff.report.sweep import Fault, ModelResult
from opdiff.tasks.stages import SETTINGS, check_in_tasks
from opdiff.urls import without_credentials
from opdiff.zoo.members import Member
from opdiff.zoo.results import result_of_check

NEW_FAULT_EVENT = "opdiff.fault.new"
CheckModel = Callable[[Engine, Request], Report]


def _state(result: ModelResult, known: list[Fault], cached: bool) -> State[Any]:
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
    word = "Completed" if not result.faults else "Mended" if result.fix else "Accepted"
    return Completed(name="Cached" if cached else word, message=message, data=result)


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
    result, report = result_of_check(member.value, out, check.value, fatal=(httpx.HTTPError,))
    if report:
        publish_culprits(name, report)
    return _state(result, known, cached=False)


@task(name="model", task_run_name="{name}", **SETTINGS)
def show_model(name: str, result: ModelResult, known: list[Fault], cached: bool) -> "State[Any]":
    """A model whose last report still holds, or whose worker could not reach the server."""
    return _state(result, known, cached)


def check_member(
    monitor: Monitor,
    member: Member,
    out: Path,
    known: list[Fault],
    check_with: Callable[[CheckModel], Report],
) -> ModelResult:
    """Check a model in a subflow or, if the server is lost, without Prefect."""
    in_tasks = functools.partial(check_in_tasks, count_task_run=monitor.task_runs.add_one)
    shown = member.name, without_credentials(member.path), member.options, out, known
    local = Local(member), Local(lambda: check_with(in_tasks))
    seen = monitor.attempt(
        lambda: result_of(model_flow(*shown, *local, return_state=True), ModelResult)
    )
    return seen or result_of_check(member, out, lambda: check_with(check_model))[0]
