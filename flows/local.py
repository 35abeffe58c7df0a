"""Run one check from a plain process: directly, or as a Prefect flow where that is wanted."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from opdiff.runtimes.host import Host

if TYPE_CHECKING:
    from opdiff.flows.check import Request
    from opdiff.flows.engine import Engine, Progress
    from opdiff.report.schema import Report


def prefect_is_configured() -> bool:
    """Whether an API is set, in the environment or a profile. Prefect is imported only if likely."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME") or Path.home() / ".prefect")
    for path in (
        Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"),
        Path("prefect.toml"),
    ):
        with contextlib.suppress(OSError):
            if b"url" in path.read_bytes().lower():
                from prefect.settings import get_current_settings

                return bool(get_current_settings().api.url)
    return False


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
        from opdiff.flows.orchestrated import check_on_server

        return check_on_server(request, store, host, dask, progress)
    from opdiff.flows.check import check_model

    with direct_engine(store, host, progress) as engine:
        return check_model(engine, request)
