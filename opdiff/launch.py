"""Start work on one model from a plain process: directly, or as a Prefect flow.

An unchanged check takes less time than importing the stages would, so they are imported late.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from opdiff import unchanged
from opdiff.diagnose.request import Request, is_packed_or_remote, make_request
from opdiff.engine.engine import Engine, Progress
from opdiff.engine.host import Host
from opdiff.flows.settings import prefect_is_configured
from opdiff.options import Options
from opdiff.output import finish
from opdiff.program.locate import locate
from opdiff.report.documents import warm_up
from opdiff.report.files import LOG, write_files
from opdiff.report.schema import Report
from opdiff.store.store import Store
from opdiff.targets import TARGETS

if TYPE_CHECKING:
    from opdiff.program.graph import Graph


def run_check(
    request: Request,
    store: Store,
    host: Host,
    *,
    prefect: bool | None = None,
    dask: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """``prefect`` of None uses Prefect if an API is configured. Dask implies Prefect."""
    with Engine(store, host, progress=progress) as engine:
        if not (dask or prefect or (prefect is None and prefect_is_configured())):
            return _run_directly(engine, request)
        from opdiff.flows.server import logging_to, prefect_api

        with prefect_api():
            from opdiff.flows.check import check_in_flow

            with logging_to(None):
                return check_in_flow(engine, request, dask)


def _run_directly(engine: Engine, request: Request) -> Report:
    if (target := TARGETS[request.options.provider]).gpu:
        from opdiff.diagnose.stages import find_target

        target = find_target(engine, request.options)
    request = unchanged.keyed(request, target, request.run)
    if known := unchanged.recall(engine.store, request):
        report = finish(engine.store, request, known)
        if request.out:
            write_files(request.out, {LOG: "opdiff: nothing has changed, so nothing was run\n"})
        return report
    from opdiff.pipeline import check_model

    if request.out:
        warm_up()  # The runtimes are still loading.
    return check_model(engine, request)


def read_graph(model: str, store: Path, weights: Path | None = None) -> "Graph":
    """A model's program alone. Only a legacy model needs Paddle, its weights and the store."""
    from opdiff.probe.model import load_model
    from opdiff.program.graph import parse_graph

    path = Path(model)
    if is_packed_or_remote(model):
        path = make_request(Store.open(store), model, options=Options()).model
    if not (files := locate(path, weights)).legacy:
        return parse_graph(files.program.read_bytes(), files.program)
    with Host(1) as host, Engine(Store.open(store), host) as engine:
        engine.restart()
        return load_model(engine, path, weights).graph
