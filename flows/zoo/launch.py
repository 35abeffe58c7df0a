"""Start sweeps from the command line: once, or on a schedule."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.flows.server import logging_to, prefect_api
from opdiff.report.files import LOG, prepare_out
from opdiff.report.schema import Run
from opdiff.report.sweep import RUNNING, SWEEP, Sweep
from opdiff.report.text import printable
from opdiff.report.zoo_files import marked_unfinished
from opdiff.store.store import Store
from opdiff.zoo.plan import make_plan


def run_sweep(
    config: Path,
    store: Path | None,
    out: Path,
    *,
    provider: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    quiet: bool = False,
    local: bool = False,
    redo: Sequence[str] = (),
) -> Sweep:
    with marked_unfinished(out, config.stem, Run.start()):
        plan = make_plan(config, store, provider, redo)
        Store.open(plan.store)
        prepare_out(out).close()
        with prefect_api(local=local), logging_to(out / LOG):
            places = str(config), str(plan.store), str(out)
            return _run_flow(out, *places, provider, workers, dask, quiet, list(redo))


def _run_flow(out: Path, *arguments: Any) -> Sweep:
    from opdiff.flows.history import result_of
    from opdiff.flows.monitor import Monitor, impatient
    from opdiff.flows.zoo.sweep import sweep_flow

    with impatient():
        sweep = Monitor().attempt(
            lambda: result_of(sweep_flow(*arguments, return_state=True), Sweep)
        )
    # Without its server the flow cannot end, but by then it has written its reports.
    if sweep is None and (out / SWEEP).is_file():
        sweep = Sweep.read(out / SWEEP)
    if sweep is None or sweep.unfinished == RUNNING:
        raise OpdiffError("The Prefect server was lost before the sweep began. Run it again.")
    return sweep


def serve_schedule(config: Path, store: Path | None, out: Path, port: int) -> None:
    """A run that falls due while another is still going is cancelled."""
    plan = make_plan(config, store)
    Store.open(plan.store)
    prepare_out(out).close()
    with prefect_api(ui_port=port) as address:
        from prefect import serve
        from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
        from prefect.schedules import Cron
        from prefect.types.entrypoint import EntrypointType

        from opdiff.flows.artifacts import artifact_key
        from opdiff.flows.zoo.sweep import sweep_flow

        schedule = plan.config.schedule
        places = {"config": config, "store": plan.store, "out": out}
        deployment = sweep_flow.to_deployment(
            artifact_key("nightly", plan.name),
            schedule=Cron(schedule.cron, timezone=schedule.timezone),
            parameters={name: str(path.absolute()) for name, path in places.items()},
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        print(
            printable(f"Sweeping {config} at '{schedule.cron}' ({schedule.timezone}) into {out}.")
        )
        print(f"The Prefect UI is at {address}. Stop with Ctrl-C.", flush=True)
        serve(deployment, print_starting_message=False)  # type: ignore[arg-type]
