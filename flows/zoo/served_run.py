"""One run of a served deployment, which ends when `serve` does: `python -m ... FLOW_RUN_ID`."""

import runpy
from typing import Any

from opdiff.flows.lifeline import end_with_parent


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
    runpy.run_module("prefect.engine", run_name="__main__")
