"""One run of a served deployment, which ends when `serve` does: `python -m ... RUN_ID LOG`."""

import runpy
import sys
import warnings
from pathlib import Path
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.flows.server import logging_to, prefect_api
from opdiff.processes import end_with_parent


def _outlive_the_lease() -> None:
    """Prefect stops a run that cannot renew the lease on its slot, as when the server is lost."""
    from prefect import flow_engine

    engine: Any = flow_engine
    maintain = engine.maintain_concurrency_lease

    def leniently(*arguments: Any, **options: Any) -> Any:
        lenient = {"raise_on_lease_renewal_failure": False, "suppress_warnings": True}
        return maintain(*arguments, **options | lenient)

    engine.maintain_concurrency_lease = leniently


if __name__ == "__main__":
    end_with_parent()
    _outlive_the_lease()
    # The import above has loaded prefect.engine, which is harmless.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="runpy")
    try:
        with prefect_api(), logging_to(Path(sys.argv.pop())):
            runpy.run_module("prefect.engine", run_name="__main__")
    except OpdiffError as error:
        sys.exit(f"error: {error}")
