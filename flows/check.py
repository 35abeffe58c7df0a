"""The check of one model, and its repair, as Prefect flows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from opdiff.diagnose.request import Request
from opdiff.flows.artifacts import publish_culprits
from opdiff.flows.history import await_history, result_of
from opdiff.flows.resources import Local, Resources
from opdiff.options import FixOptions, Options
from opdiff.report import facts
from opdiff.report.schema import Report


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
    request: Local[Request],
    resources: Local[Resources],
) -> "State[Any]":
    """Check one model, and mend it if there is an output to write.

    The request stays local, as it may hold arrays. The parameters before it show it in the UI.
    """
    asked = replace(
        request.value, model=model, options=options, onnx=onnx, out=out, keep_exports=keep_exports,
        redo=redo, output=output, fix=fix,
    )  # fmt: skip
    report = resources.value.check(asked)
    publish_culprits(name, report)
    word, summary = facts.headline(report)
    if report.exit_code == 0:
        return Completed(message=summary, data=report)
    return Failed(name=word.replace("_", " ").capitalize(), message=summary, data=report)


fix_flow = check_flow.with_options(name="opdiff-fix")


def check_in_flow(request: Request, resources: Resources) -> Report:
    state = (fix_flow if request.output else check_flow)(
        Path(request.name or request.model.resolve()).name, request.model, request.options,
        request.onnx, request.out, request.keep_exports, request.redo, request.output, request.fix,
        Local(request), Local(resources), return_state=True,
    )  # fmt: skip
    await_history(resources.task_runs)
    return result_of(state, Report)
