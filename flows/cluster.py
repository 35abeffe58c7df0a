"""Send batches of jobs to Dask workers, through prefect-dask."""

import contextlib
import functools
import time
import warnings
from collections.abc import Iterator
from typing import Any

import distributed
import httpx
from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings
from prefect_dask import DaskTaskRunner

from opdiff import __version__
from opdiff.errors import OpdiffError
from opdiff.flows.engine import Engine, Wait
from opdiff.flows.local_cluster import GPU, start_cluster
from opdiff.runtimes.builds import builds
from opdiff.runtimes.failure import Failure
from opdiff.store.store import Store
from opdiff.tasks.job import Job
from opdiff.tasks.shipment import Delivery, Shipment, needs, run_shipment

_SHIPMENT_BYTES = 2**26
_CONNECT_TIMEOUT_S = 15
# How long to wait for a suitable worker, at the start and after the last one is lost.
_WORKER_TIMEOUT_S = 20


@contextlib.contextmanager
def connect(address: str, cores: int, gpu: bool) -> Iterator["Cluster"]:
    """Connect to a scheduler, or start one on loopback if the address is ``local``."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")
        if address == "local":
            address = stack.enter_context(start_cluster(cores, gpu)).scheduler_address
        runner = DaskTaskRunner(address=address, client_kwargs={"timeout": _CONNECT_TIMEOUT_S})
        try:
            client = stack.enter_context(runner).client
        except (OSError, ValueError) as error:
            raise OpdiffError(
                f"Cannot reach a Dask scheduler at {address}: {error}. Start one, or give `local`."
            ) from None
        cluster = Cluster(client)
        cluster.require_worker(gpu)
        cluster.check_workers()
        yield cluster


def _describe_worker(api: str | None) -> tuple[dict[str, Any], bool]:
    try:
        reached = httpx.get(f"{api}/health", timeout=10).status_code < 500
    except httpx.HTTPError:
        reached = False
    return {"opdiff": [__version__], **builds()}, reached


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client
        self.size = 1

    def _workers(self, gpu: bool) -> list[Any]:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return [worker for worker in workers if not gpu or worker.get("resources", {}).get(GPU)]

    def require_worker(self, gpu: bool) -> None:
        """Dask would wait for ever for a resource that no worker offers."""
        deadline = time.monotonic() + _WORKER_TIMEOUT_S
        while not (workers := self._workers(gpu)):
            if time.monotonic() > deadline:
                what = f"offers the resource {GPU}" if gpu else "is connected"
                flags = f" --nthreads 1 --resources {GPU}=1" if gpu else ""
                raise OpdiffError(
                    f"No Dask worker {what}. Start one with `dask worker ADDRESS{flags}`."
                )
            time.sleep(0.5)
        self.size = len(workers)

    def check_workers(self) -> None:
        """Results are keyed by this machine's builds, so the workers must run the same."""
        api = get_current_settings().api.url
        own, _ = _describe_worker(api)
        try:
            described = self.client.run(_describe_worker, api)
        except Exception as error:
            raise OpdiffError(
                f"A Dask worker cannot run opdiff ({error}). Install it there."
            ) from None
        for worker, (theirs, reached) in described.items():
            for name in (name for name in own if list(own[name]) != list(theirs[name])):
                raise OpdiffError(
                    f"The Dask worker {worker} has another build of {name} ({theirs[name][0]}) "
                    f"than this machine ({own[name][0]}). Install the same on both."
                )
            if not reached:
                raise OpdiffError(
                    f"The Dask worker {worker} cannot reach Prefect at {api}. Set PREFECT_API_URL "
                    "to a server that every host reaches."
                )

    def split(self, store: Store, jobs: list[Job]) -> Iterator[list[Job]]:
        """Split a batch so that each part ships a bounded number of bytes."""
        part: list[Job] = []
        total, packed = 0, set[tuple[str, str]]()
        for job in jobs:
            if part and (total > _SHIPMENT_BYTES or job.gpu != part[0].gpu):
                yield part
                part, total, packed = [], 0, set()
            with contextlib.suppress(OSError):
                total += sum(store.path(*p).stat().st_size for p in needs(job) if p not in packed)
            packed.update(needs(job))
            part.append(job)
        yield part

    def submit(self, engine: Engine, jobs: list[Job], name: str) -> Wait:
        """The shipment is part of the task, so the scheduler can resend it if a worker is lost."""
        stage, gpu = jobs[0].stage, jobs[0].gpu
        task = Task(
            run_shipment, name=stage.name, description=stage.description, tags=["opdiff"],
            task_run_name=name, cache_policy=NO_CACHE, persist_result=False,
        )  # fmt: skip
        parameters = {"shipment": Shipment(engine.store, jobs, engine.timeout)}
        resources = {GPU: 1} if gpu else None
        future = self.client.submit(task, parameters=parameters, resources=resources, pure=False)
        return functools.partial(self._collect, engine, jobs, future)

    def _collect(self, engine: Engine, jobs: list[Job], future: Any) -> None:
        while True:
            try:
                delivery: Delivery = future.result(timeout=2)
                break
            except TimeoutError:
                self.require_worker(jobs[0].gpu)
            except distributed.KilledWorker:
                lost = Failure("killed", "Every worker that took this batch was lost.")
                delivery = Delivery([lost.to_result() for _ in jobs], [], "")
                break
        engine.log(delivery.log)
        for content in delivery.objects:
            engine.store.put_object(content)
        for job, result in zip(jobs, delivery.results, strict=True):
            engine.accept(job, result)
