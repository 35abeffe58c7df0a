"""Sweep a zoo on its schedule until stopped."""

import contextlib
from pathlib import Path
from typing import Any
from uuid import UUID

from opdiff.errors import OpdiffError
from opdiff.flows.server import prefect_api
from opdiff.flows.settings import prefect_is_configured
from opdiff.report.files import LOG, writing_to
from opdiff.report.text import printable
from opdiff.store.store import Store
from opdiff.zoo.plan import Plan, make_plan


def serve_schedule(config: Path, store: Path | None, out: Path, port: int) -> None:
    """A run that falls due while another is still going is cancelled."""
    plan = make_plan(config, store)
    Store.open(plan.store)
    # The log is not emptied, as it may be that of another serve's run.
    with writing_to(out):
        (out / LOG).touch()
    private, schedule = not prefect_is_configured(), plan.config.schedule
    when = f"'{schedule.cron}' ({schedule.timezone})"
    # Being stopped is how a service ends well.
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            with prefect_api(local=private, ui_port=port) as address:
                from opdiff.flows.zoo.dispatcher import dispatch

                deployment = _deploy(plan, config, out)
                print(printable(f"Sweeping {config} at {when} into {out}."))
                print(f"The Prefect UI is at {address}. Stop with Ctrl-C.", flush=True)
                dispatch(deployment, out.absolute() / LOG, private)


def _deploy(plan: Plan, config: Path, out: Path) -> UUID:
    import httpx
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    from opdiff.flows.artifacts import artifact_key
    from opdiff.flows.monitor import cause_of
    from opdiff.flows.zoo.sweep import sweep_flow

    schedule = plan.config.schedule
    places = {"config": config, "store": plan.store, "out": out}
    deployment: Any = sweep_flow.to_deployment(
        artifact_key("nightly", plan.name),
        schedule=Cron(schedule.cron, timezone=schedule.timezone),
        paused=False,
        parameters={name: str(path.absolute()) for name, path in places.items()},
        # Under Prefect's limit, a run stops if its server is lost. So the dispatcher has its own.
        concurrency_limit=None,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    try:
        identifier: UUID = deployment.apply()
    except (httpx.HTTPError, RuntimeError) as error:
        cause = cause_of(error)
        raise OpdiffError(f"The Prefect server did not take the schedule: {cause}") from None
    return identifier
