"""The sweep: a Prefect flow with a subflow for each model."""

import contextlib
import sys
import time
import traceback
from pathlib import Path
from typing import Any, Literal

from prefect import flow, get_run_logger, runtime
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed, Failed

from opdiff import defaults
from opdiff.diagnose.stages import find_target
from opdiff.engine.host import Host
from opdiff.errors import MachineError, OpdiffError, StoreError
from opdiff.flows.artifacts import artifact_key, publish_culprits
from opdiff.flows.history import await_history, result_of
from opdiff.flows.resources import Local, Resources, open_resources
from opdiff.options import Options
from opdiff.report import changes, text
from opdiff.report.files import REPORT, writing_to
from opdiff.report.sweep import MODEL_FILE, Fault, ModelResult, RemoteInfo, Sweep, summarise, total
from opdiff.report.zoo_files import summary_markdown, write_sweep
from opdiff.store import fetch
from opdiff.store.keys import key
from opdiff.store.remote import Remote
from opdiff.store.store import Store
from opdiff.zoo.members import Member
from opdiff.zoo.plan import Plan, make_plan

NEW_FAULT_EVENT = "opdiff.fault.new"
_MODEL_FILES = (MODEL_FILE, f"{MODEL_FILE}.data")


def _remove(out: Path, *names: str) -> None:
    """What an earlier sweep wrote must not look current."""
    for name in names:
        with contextlib.suppress(OSError):
            (out / name).unlink()


@flow(name="opdiff-model", flow_run_name="{name}", persist_result=False, validate_parameters=False)
def model_flow(
    name: str,
    path: str,
    options: Options,
    out: Path,
    known: list[Fault],
    member: Local[Member],
    resources: Local[Resources],
) -> "State[Any]":
    """Check one model of a zoo. ``known`` are its faults in the sweep before.

    The member stays local, as its URLs may hold secrets.
    """
    try:
        report = resources.value.check(member.value.request(resources.value.store, out))
    except StoreError:
        raise
    except Exception as error:
        # One broken model never stops the others, even where the cause is a bug of opdiff's.
        message = str(error) if isinstance(error, OpdiffError) else f"opdiff failed: {error!r}"
        get_run_logger().error(
            "%s", message if isinstance(error, OpdiffError) else traceback.format_exc()
        )
        _remove(out, REPORT, "report.html", *(_MODEL_FILES if member.value.fix else ()))
        verdict: Literal["inconclusive", "error"] = (
            "inconclusive" if isinstance(error, MachineError | MemoryError) else "error"
        )
        result = ModelResult(name=name, verdict=verdict, summary=message)
        return Failed(name=verdict.capitalize(), message=message, data=result)
    if report.fix and not report.fix.files:
        _remove(out, *_MODEL_FILES)
    result = summarise(name, report)
    for fault in result.faults:
        fault.accepted = fault.accepted or member.value.excuse(fault)
    publish_culprits(name, report)
    if new := [f for f in changes.compare(known, [result]).new if f.accepted is None]:
        resource = {"prefect.resource.id": f"opdiff.model.{name}", "prefect.resource.name": name}
        faults = [fault.model_dump(include={"op", "kind", "layer", "id"}) for fault in new[:100]]
        emit_event(NEW_FAULT_EVENT, resource, payload={"verdict": result.verdict, "faults": faults})
        return Failed(name="New fault", message=result.summary, data=result)
    if result.failing or not result.conclusive or result.fix == "inconclusive":
        return Failed(
            name="Known fault" if result.failing else "Inconclusive",
            message=result.summary,
            data=result,
        )
    state = "Completed" if not result.faults else "Mended" if result.fix else "Accepted"
    return Completed(name=state, message=result.summary, data=result)


def _run_name() -> str:
    name = f"{Path(runtime.flow_run.parameters['config']).stem} {time.strftime('%Y-%m-%d %H:%M')}"
    return name.replace("{", "(").replace("}", ")")


@flow(name="opdiff-sweep", flow_run_name=_run_name, persist_result=False)
def sweep_flow(
    config: str,
    store: str | None = None,
    out: str = str(defaults.OUT),
    provider: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    quiet: bool = True,
    redo: list[str] | None = None,
) -> "State[Any]":
    """Check every model of a zoo, redoing only what changed."""
    plan = make_plan(Path(config), Path(store) if store else None, provider, redo or ())
    with writing_to(Path(out)):
        opened = Store.open(plan.store)
    budgets = [m.options.memory_budget for m in plan.members if m.options.memory_budget]
    gpu = any(member.options.provider == "cuda" for member in plan.members)
    with (
        Host(workers or plan.config.workers, min(budgets, default=None)) as host,
        open_resources(opened, host, dask or plan.config.dask, gpu) as resources,
    ):
        if gpu:
            with resources.engine() as engine:
                find_target(engine, Options(provider="cuda"))
        sweep = _sweep(plan, resources, Path(out), quiet)
    message = f"Faults: {sweep.changes.tally}."
    return (
        Failed(name="Faults" if sweep.exit_code == 1 else "Incomplete", message=message, data=sweep)
        if sweep.exit_code
        else Completed(message=message, data=sweep)
    )


def _sweep(plan: Plan, resources: Resources, out: Path, quiet: bool) -> Sweep:
    store, share = resources.store, plan.config.share
    remote = plan.remote and Remote(store, plan.remote, weights=share.weights, values=share.values)
    if remote:
        remote.connect()
        resources.fetch = remote.fetch
    slot = key("sweep", plan.name)
    last = store.get("latest", slot)
    known = [Fault(**fault) for fault in last["faults"]] if last else []
    models = _check_all(plan, resources, out, known, quiet)
    sweep = Sweep(
        name=plan.name, models=models, counts=total(models),
        changes=changes.compare(known, models, first=last is None),
    )  # fmt: skip
    # The report is on disk before the faults count as known, so that a kill loses no news.
    write_sweep(sweep, out)
    checked = {model.name for model in models if model.conclusive}
    faults = [f for f in known if f.model not in checked] + [f for m in models for f in m.faults]
    dumped = [fault.model_dump() for fault in faults]
    if last is None or last["faults"] != dumped:
        store.put("latest", slot, {"time": time.time(), "faults": dumped})
    if remote:
        remote.publish(resources.recomputed)
        moved = remote.transfer
        sweep.remote = RemoteInfo(url=remote.url, fetched=moved.fetched, pushed=moved.pushed)
        sweep.warnings += moved.warnings
    create_markdown_artifact(summary_markdown(sweep), key=artifact_key("sweep", plan.name))
    if not await_history(resources.task_runs):
        sweep.warnings.append("The Prefect server has not recorded every task run.")
    for warning in sweep.warnings:
        get_run_logger().warning("%s", warning)
    write_sweep(sweep, out)
    return sweep


def _check_all(
    plan: Plan, resources: Resources, out: Path, known: list[Fault], quiet: bool
) -> list[ModelResult]:
    """Models take turns, and each spreads its probes over all workers."""
    label = artifact_key("progress", plan.name)
    progress: Any = create_progress_artifact(0.0, label, "Models checked")
    results = []
    for number, member in enumerate(plan.members, 1):
        name = member.name
        if not quiet:
            print(f"[{number}/{len(plan.members)}] {text.printable(name)} ...", file=sys.stderr)
        state = model_flow(
            name, fetch.public(member.path), member.options, out / name,
            [fault for fault in known if fault.model == name], Local(member), Local(resources),
            return_state=True,
        )  # fmt: skip
        results.append(result_of(state, ModelResult))
        update_progress_artifact(progress, 100 * number / len(plan.members))
    return results
