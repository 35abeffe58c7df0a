"""Send batches of jobs to Dask workers, through prefect-dask."""

import contextlib
import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import distributed
import httpx
from prefect import Task
from prefect.settings import get_current_settings
from prefect_dask import DaskTaskRunner

from opdiff import __version__
from opdiff.engine.engine import Engine, Wait, Workers
from opdiff.engine.packing import PackedJobs, PackedResults, needs, run_packed
from opdiff.errors import OpdiffError
from opdiff.flows.local_cluster import GPU, start_cluster
from opdiff.jobs.builds import builds
from opdiff.jobs.failure import Failure
from opdiff.jobs.job import Job, to_record
from opdiff.store.store import Store
from opdiff.tasks.stage import SETTINGS

# A task run costs Prefect about ten times what a probe costs, so a task takes many.
_MIN_BATCH, _MAX_BATCH = 8, 256
_BATCH_BYTES = 2**26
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

    def for_flow(self, flow: Context, count_task_run: Callable[[], None]) -> Workers:
        return _FlowWorkers(self, flow, count_task_run)


def _deal(jobs: list[Job[Any]], workers: int) -> list[list[Job[Any]]]:
    """Deal runs of neighbouring jobs, which tend to share a session, into even batches."""
    size = 1 if jobs[0].whole else _MIN_BATCH
    runs = [jobs[k : k + size] for k in range(0, len(jobs), size)]
    count = max(min(workers, len(runs)), math.ceil(len(jobs) / _MAX_BATCH))
    return [[job for run in runs[k::count] for job in run] for k in range(count)]


def _split(store: Store, jobs: list[Job[Any]]) -> Iterator[list[Job[Any]]]:
    """Split a batch so that each part carries a bounded number of bytes."""
    part: list[Job[Any]] = []
    total, packed = 0, set[tuple[str, str]]()
    for job in jobs:
        if part and (total > _BATCH_BYTES or job.gpu != part[0].gpu):
            yield part
            part, total, packed = [], 0, set()
        with contextlib.suppress(OSError):
            total += sum(store.path(*p).stat().st_size for p in needs(job) if p not in packed)
        packed.update(needs(job))
        part.append(job)
    yield part


@dataclass(frozen=True)
class _FlowWorkers:
    """Each batch is a task run of the flow itself.

    Started from a stage's task, it would take that task's arguments along to the worker.
    """

    cluster: Cluster
    flow: Context
    count_task_run: Callable[[], None]

    def submit(self, engine: Engine, jobs: list[Job[Any]], label: str) -> list[Wait]:
        dealt = _deal(jobs, 2 * self.cluster.size)
        parts = [small for part in dealt for small in _split(engine.store, part)]
        return [
            self.flow.copy().run(self._send, engine, part, f"{label} {number} of {len(parts)}")
            for number, part in enumerate(parts, 1)
        ]

    def _send(self, engine: Engine, jobs: list[Job[Any]], name: str) -> Wait:
        """The files are part of the task, so the scheduler can resend them if a worker is lost."""
        self.count_task_run()
        future = self.cluster.client.submit(
            Task(run_packed, name="batch", task_run_name=name, **SETTINGS),
            parameters={"packed": PackedJobs(engine.store, jobs, engine.timeout)},
            resources={GPU: 1} if jobs[0].gpu else None,
            pure=False,
        )
        return functools.partial(self._collect, engine, jobs, future)

    def _collect(self, engine: Engine, jobs: list[Job[Any]], future: Any) -> None:
        while True:
            try:
                results: PackedResults = future.result(timeout=2)
                break
            except TimeoutError:
                self.cluster.require_worker(jobs[0].gpu)
            except distributed.KilledWorker:
                killed = Failure("killed", "Every worker that took this batch was lost.")
                results = PackedResults([to_record(killed) for _ in jobs], [], "")
                break
        engine.log(results.log)
        for content in results.objects:
            engine.store.put_object(content)
        for job, record in zip(jobs, results.records, strict=True):
            engine.accept(job, record)
