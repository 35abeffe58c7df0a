"""Start a sweep from the command line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.flows.server import logging_to, prefect_api
from opdiff.report.files import LOG, prepare_out
from opdiff.report.record import Run
from opdiff.report.sweep import RUNNING, SWEEP, Sweep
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
    from opdiff.flows.monitor import Monitor, few_retries
    from opdiff.flows.zoo.sweep import sweep_flow

    with few_retries():
        sweep = Monitor().attempt(
            lambda: result_of(sweep_flow(*arguments, return_state=True), Sweep)
        )
    # Without its server the flow cannot end, but by then it has written its reports.
    if sweep is None and (out / SWEEP).is_file():
        sweep = Sweep.read(out / SWEEP)
    if sweep is None or sweep.unfinished == RUNNING:
        raise OpdiffError("The Prefect server was lost before the sweep began. Run it again.")
    return sweep
