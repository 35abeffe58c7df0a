"""Run one check from a plain process: directly, or as a Prefect flow where that is wanted."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from opdiff.flows.server import logging_to, prefect_api, prefect_is_configured
from opdiff.runtimes.host import Host

if TYPE_CHECKING:
    from opdiff.flows.check import Request
    from opdiff.flows.engine import Engine, Progress
    from opdiff.report.schema import Report


@contextlib.contextmanager
def direct_engine(
    store: Path, host: Host, progress: "Progress | None" = None
) -> Iterator["Engine"]:
    from opdiff.flows.engine import Engine
    from opdiff.store.store import Store

    with contextlib.closing(Engine(Store.open(store), host, progress=progress)) as engine:
        yield engine


def run_check(
    request: "Request",
    store: Path,
    host: Host,
    *,
    prefect: bool | None = None,
    dask: str | None = None,
    progress: "Progress | None" = None,
) -> "Report":
    """``prefect`` of None uses Prefect if an API is configured. Dask implies Prefect."""
    if dask or prefect or (prefect is None and prefect_is_configured()):
        return _check_on_server(request, store, host, dask, progress)
    from opdiff.flows.check import check_model

    with direct_engine(store, host, progress) as engine:
        return check_model(engine, request)


def _check_on_server(
    request: "Request", store: Path, host: Host, dask: str | None, progress: "Progress | None"
) -> "Report":
    from opdiff.store.store import Store

    opened = Store.open(store)
    with prefect_api():
        from opdiff.flows.orchestrated import check_in_flow, open_session

        gpu = request.options.provider == "cuda"
        with logging_to(None), open_session(opened, host, dask, gpu) as session:
            session.progress = progress
            return check_in_flow(request, session)
