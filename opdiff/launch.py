"""Start work on one model from a plain process: directly, or as a Prefect flow."""

import os
import sys
from os import PathLike
from pathlib import Path
from typing import Any

from opdiff import unchanged
from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import find_target
from opdiff.engine.engine import Engine, Progress
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.flows.server import logging_to, prefect_api
from opdiff.flows.settings import prefect_is_configured
from opdiff.pipeline import check_model, finish
from opdiff.probe.model import load_model
from opdiff.program.graph import Graph, parse_graph
from opdiff.program.locate import locate
from opdiff.report.schema import Report
from opdiff.store import fetch, unpack
from opdiff.store.store import Store
from opdiff.urls import without_credentials


def localised(store: Path, model: object, inputs: Any, onnx: object = None) -> dict[str, Any]:
    """A request's fields for these, with archives unpacked and URLs downloaded into the store."""
    origins = {}

    def local(source: Any, role: fetch.Role = "inputs") -> Any:
        if not isinstance(source, str | PathLike):
            return source
        text = os.fspath(source).removeprefix("file://")
        if not (fetch.is_url(text) or text.lower().endswith(unpack.SUFFIXES)):
            return Path(text)
        path = fetch.localise(
            Store.open(store), text, lambda said: print(said, file=sys.stderr), role
        )
        origins[str(path)] = without_credentials(text)
        return path

    if not isinstance(model, str | PathLike):
        raise OpdiffError(
            f"A model is a path, a URL or a paddle.nn.Layer, not {type(model).__name__}."
        )
    path = local(model, "model")
    sources = list(map(local, inputs)) if isinstance(inputs, list | tuple) else local(inputs)
    fields = {
        "model": path,
        "inputs": sources,
        "onnx": local(onnx or None, "onnx"),
        "origins": origins,
    }
    return fields | {"name": origins.get(str(path))}


def run_check(
    request: Request,
    store: Path,
    host: Host,
    *,
    prefect: bool | None = None,
    dask: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """``prefect`` of None uses Prefect if an API is configured. Dask implies Prefect."""
    opened = Store.open(store)
    if not (dask or prefect or (prefect is None and prefect_is_configured())):
        with Engine(opened, host, progress=progress) as engine:
            request = unchanged.keyed(request, find_target(engine, request.options), request.run)
            known = unchanged.recall(opened, request)
            return finish(opened, request, known) if known else check_model(engine, request)
    with prefect_api():
        from opdiff.flows.check import check_in_flow
        from opdiff.flows.resources import Resources, open_cluster

        providers = [request.options.provider]
        with logging_to(None), open_cluster(dask, opened, host, providers) as cluster:
            return check_in_flow(request, Resources(opened, host, cluster, progress=progress))


def read_graph(model: str, store: Path) -> Graph:
    """A model's program alone. Only a legacy model needs Paddle, its weights and the store."""
    files = locate(path := localised(store, model, None)["model"])
    if not files.legacy:
        return parse_graph(files.program.read_bytes(), files.program)
    with Host(1) as host, Engine(Store.open(store), host) as engine:
        engine.restart()
        return load_model(engine, path).graph
