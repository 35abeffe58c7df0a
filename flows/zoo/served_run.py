"""One run of a served deployment, which ends when `serve` does: `python -m ... RUN_ID LOG`."""

import sys
from pathlib import Path
from uuid import UUID

from opdiff import processes
from opdiff.errors import OpdiffError
from opdiff.flows.server import logging_to, prefect_api


def _run(run: UUID, log: Path) -> None:
    from prefect.engine import handle_engine_signals
    from prefect.flow_engine import load_flow_run, run_flow

    from opdiff.flows.monitor import few_retries
    from opdiff.flows.zoo.sweep import sweep_flow

    with prefect_api(), logging_to(log), few_retries(), handle_engine_signals(run):
        run_flow(sweep_flow, load_flow_run(run), return_type="state")


if __name__ == "__main__":
    processes.end_with_parent()
    code = 1
    try:
        _run(UUID(sys.argv[1]), Path(sys.argv[2]))
        code = 0
    except OpdiffError as error:
        print(f"error: {error}", file=sys.stderr)
    except SystemExit as stop:
        code = int(bool(stop.code))
    processes.leave(code)
