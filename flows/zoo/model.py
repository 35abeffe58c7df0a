"""One model of a sweep: a subflow if there is work to do, and else a single task run."""

import functools
import logging
from pathlib import Path
from typing import Any

from prefect import flow, task
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed, Failed
from prefect.utilities.annotations import quote

from opdiff import unchanged
from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import find_target
from opdiff.errors import OpdiffError
from opdiff.flows.artifacts import publish_culprits
from opdiff.flows.history import result_of
from opdiff.flows.monitor import Monitor
from opdiff.flows.resources import Local, Resources
from opdiff.jobs.target import Target
from opdiff.options import Options
from opdiff.pipeline import check_model, finish
from opdiff.report import changes
from opdiff.report.schema import Report, Run
from opdiff.report.sweep import Fault, ModelResult
from opdiff.store import fetch
from opdiff.tasks.stage import SETTINGS
from opdiff.zoo.members import Member
from opdiff.zoo.results import result_of_check

NEW_FAULT_EVENT = "opdiff.fault.new"
_log = logging.getLogger(__name__).error


def _state(result: ModelResult, known: list[Fault], green: str) -> State[Any]:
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
    return Completed(name=green, message=message, data=result)


@flow(name="opdiff-model", flow_run_name="{name}", persist_result=False, validate_parameters=False)
def model_flow(
    name: str,
    path: str,
    options: Options,
    out: Path,
    known: list[Fault],
    member: Local[Member],
    check: Local[functools.partial[Report]],
) -> "State[Any]":
    """Check one model of a zoo. ``known`` are its faults in the sweep before.

    The member stays local, as its URLs may hold secrets.
    """
    result, report = result_of_check(member.value, out, check.value, _log)
    if report:
        publish_culprits(name, report)
    green = "Completed" if not result.faults else "Mended" if result.fix else "Accepted"
    return _state(result, known, green)


@task(name="unchanged", task_run_name="{name}", **SETTINGS)
def unchanged_model(name: str, result: ModelResult, known: list[Fault]) -> "State[Any]":
    """A model whose last report still holds."""
    return _state(result, known, "Cached")


class Models:
    """Checks a sweep's models as Prefect runs, and without those if the server is lost."""

    def __init__(self, resources: Resources, monitor: Monitor, out: Path) -> None:
        self.resources, self.monitor, self.out = resources, monitor, out
        self.warnings: list[str] = []
        self._targets: dict[tuple[str, bool], Target] = {}

    def target(self, options: Options) -> Target:
        if (which := (options.provider, options.tf32)) not in self._targets:
            with self.resources.engine() as engine:
                self._targets[which] = find_target(engine, options)
        return self._targets[which]

    def check(self, member: Member, known: list[Fault], run: str) -> ModelResult:
        store, out, started = self.resources.store, self.out / member.name, Run.start(run)
        try:
            request = member.request(store, out, self.warnings.append)
            request = unchanged.keyed(request, self.target(member.options), started)
            if report := unchanged.recall(store, request):
                result, _ = result_of_check(
                    member, out, lambda: finish(store, request, report), _log
                )
                self.monitor.attempt(lambda: self._show_unchanged(result, known))
                return result
            watched = functools.partial(self.resources.check, request)
            plain = functools.partial(self._check_plainly, request)
        except OpdiffError as error:
            watched = plain = functools.partial(_fail, error)
        arguments = member.name, fetch.public(member.path), member.options, out, known
        seen = self.monitor.attempt(
            lambda: result_of(
                model_flow(*arguments, Local(member), Local(watched), return_state=True),
                ModelResult,
            )
        )
        return seen or result_of_check(member, out, plain, _log)[0]

    def recomputed(self) -> set[str]:
        return self.resources.take_recomputed()

    def stop(self) -> None:
        self.resources.host.close()

    def _show_unchanged(self, result: ModelResult, known: list[Fault]) -> None:
        self.resources.count_task_run()
        unchanged_model(result.name, quote(result), quote(known), return_state=True)

    def _check_plainly(self, request: Request) -> Report:
        with self.resources.engine(local=True) as engine:
            return check_model(engine, request)


def _fail(error: OpdiffError) -> Report:
    raise error
