"""The sweep of a zoo as a Prefect flow."""

import sys
import time
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import flow, get_run_logger, runtime
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from opdiff import defaults
from opdiff.engine.host import Host
from opdiff.flows.artifacts import artifact_key
from opdiff.flows.monitor import LOST, Monitor, few_retries
from opdiff.flows.resources import open_cluster
from opdiff.flows.zoo.models import Models
from opdiff.flows.zoo.recovery import close_subflows
from opdiff.report import text
from opdiff.report.record import Run
from opdiff.report.sweep import ModelResult, Sweep
from opdiff.report.zoo_files import marked_unfinished, summary_markdown
from opdiff.store.remote import Remote
from opdiff.store.store import Store
from opdiff.zoo.plan import Plan, make_plan
from opdiff.zoo.sweep_run import SweepRun

_PROGRESS_EVERY_S = 2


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
    run = Run.start(str(runtime.flow_run.id))
    with marked_unfinished(Path(out), Path(config).stem, run), few_retries():
        plan = make_plan(Path(config), Path(store) if store else None, provider, redo or ())
        opened = Store.open(plan.store, plan.config.max_store)
        monitor, share, dask = Monitor(), plan.config.share.model_dump(), dask or plan.config.dask
        remote = Remote(opened, plan.remote, **share) if plan.remote else None
        with (
            Host(workers or plan.config.workers, plan.memory_budget) as host,
            open_cluster(dask, opened, host, plan.providers) as cluster,
        ):
            models = Models(plan, opened, host, remote, cluster, monitor, Path(out), run)
            if remote:
                remote.connect()
            sweep_run = SweepRun(plan, opened, remote, models, Path(out), run)
            sweep = _sweep(sweep_run, monitor, quiet, on_dask=bool(dask))
    message = f"Faults: {sweep.changes.tally}."
    return (
        Failed(name="Faults" if sweep.exit_code == 1 else "Incomplete", message=message, data=sweep)
        if sweep.exit_code
        else Completed(message=message, data=sweep)
    )


class _Progress:
    """Tells the terminal of every model, and the server now and then."""

    def __init__(self, plan: Plan, monitor: Monitor, quiet: bool) -> None:
        self.total, self.monitor, self.quiet = len(plan.members), monitor, quiet
        label, self.shown = artifact_key("progress", plan.name), time.monotonic()
        self.artifact: Any = monitor.attempt(
            lambda: create_progress_artifact(0.0, label, "Models checked")
        )

    def __call__(self, done: int, result: ModelResult) -> None:
        if not self.quiet:
            line = f"[{done}/{self.total}] {result.name}: {result.fix or result.verdict}"
            print(text.printable(line), file=sys.stderr)
        if time.monotonic() - self.shown > _PROGRESS_EVERY_S:
            self.show(done)

    def show(self, done: int) -> None:
        self.monitor.attempt(
            lambda: update_progress_artifact(self.artifact, 100 * done / self.total)
        )
        self.shown = time.monotonic()


def _sweep(sweep_run: SweepRun, monitor: Monitor, quiet: bool, on_dask: bool) -> Sweep:
    """Run a sweep, and show it in the Prefect UI."""
    progress = _Progress(sweep_run.plan, monitor, quiet)
    sweep = sweep_run.sweep(progress)
    progress.show(len(sweep.models))
    if on_dask or sweep.unfinished:
        monitor.attempt(lambda: close_subflows(UUID(sweep_run.run.id)))
    summary, label = summary_markdown(sweep), artifact_key("sweep", sweep.name)
    monitor.attempt(lambda: create_markdown_artifact(summary, key=label))
    if monitor.failures or not monitor.attempt(monitor.task_runs.await_recorded):
        late = "The Prefect server has not recorded every task run."
        sweep_run.warnings.append(LOST if monitor.failures else late)
        sweep = sweep_run.write()
    for warning in sweep.warnings:
        get_run_logger().warning("%s", warning)
    return sweep
