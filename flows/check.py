"""The check of one model, and its repair, as Prefect flows."""

import contextvars
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.flows.artifacts import publish_culprits
from opdiff.flows.history import TaskRuns, result_of
from opdiff.flows.resources import Local, open_cluster
from opdiff.options import FixOptions, Options
from opdiff.report import facts
from opdiff.report.schema import Report
from opdiff.targets import runnable
from opdiff.tasks.stages import check_in_tasks


# Dask pickles a flow with its annotations, and State[...] unpickles only if it is quoted.
@flow(name="opdiff-check", flow_run_name="{name}", persist_result=False, validate_parameters=False)
def check_flow(
    name: str,
    model: Path,
    options: Options,
    onnx: Path | None,
    out: Path | None,
    keep_exports: Path | None,
    redo: bool,
    output: Path | None,
    fix: FixOptions,
    check: Local[Callable[[], Report]],
) -> "State[Any]":
    """Check one model, and mend it if there is an output to write.

    ``check`` stays local, as its request may hold arrays. The other parameters show it in the UI.
    """
    report = check.value()
    publish_culprits(name, report)
    word, summary = facts.headline(report)
    if report.exit_code == 0:
        return Completed(message=summary, data=report)
    return Failed(name=word.replace("_", " ").capitalize(), message=summary, data=report)


fix_flow = check_flow.with_options(name="opdiff-fix")


def check_in_flow(engine: Engine, request: Request, dask: str | None) -> Report:
    task_runs = TaskRuns()

    def check() -> Report:
        if cluster:
            from opdiff.flows.batches import Batches

            engine.workers = Batches(cluster, contextvars.copy_context(), task_runs.add_one)
        return check_in_tasks(engine, request, task_runs.add_one)

    # Prefect limits the size of parameters, and metadata may be long.
    shown = request.fix.model_copy(update={"metadata": {}})
    providers = {request.options.provider, *(t.provider for t in runnable(request.fix.targets))}
    with open_cluster(dask, engine.store, engine.host, providers) as cluster:
        state = (fix_flow if request.output else check_flow)(
            Path(request.name or request.model.resolve()).name, request.model, request.options,
            request.onnx, request.out, request.keep_exports, request.redo, request.output,
            shown, Local(check), return_state=True,
        )  # fmt: skip
        task_runs.await_recorded()
    return result_of(state, Report)
