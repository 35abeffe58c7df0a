"""Start a sweep from the command line."""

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
    config: Path, store: Path | None, out: Path, *, local: bool = False, **flags: Any
) -> Sweep:
    """``flags`` are the flow's other parameters. ``local`` ignores a configured server."""
    with marked_unfinished(out, config.stem, Run.start()):
        plan = make_plan(config, store, flags.get("provider"), flags.get("redo") or ())
        Store.open(plan.store)
        prepare_out(out).close()
        with prefect_api(local=local), logging_to(out / LOG):
            return _run_flow(out, config=str(config), store=str(plan.store), **flags)


def _run_flow(out: Path, **parameters: Any) -> Sweep:
    from opdiff.flows.history import result_of
    from opdiff.flows.monitor import Monitor, few_retries
    from opdiff.flows.zoo.sweep import sweep_flow

    with few_retries():
        sweep = Monitor().attempt(
            lambda: result_of(sweep_flow(out=str(out), **parameters, return_state=True), Sweep)
        )
    # Without its server the flow cannot end, but by then it has written its reports.
    if sweep is None and (out / SWEEP).is_file():
        sweep = Sweep.read(out / SWEEP)
    if sweep is None or sweep.unfinished == RUNNING:
        raise OpdiffError("The Prefect server was lost before the sweep began. Run it again.")
    return sweep
