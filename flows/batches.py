"""Spread the probes of one model over Dask workers, through prefect-dask."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from prefect import Task

from opdiff.engine.engine import Engine, Wait
from opdiff.engine.packing import PackedJobs, PackedResults, entries_read, run_packed
from opdiff.errors import OpdiffError
from opdiff.flows.cluster import Cluster, Worker, WorkerLostError
from opdiff.flows.local_cluster import GPU
from opdiff.jobs.failure import Failure
from opdiff.jobs.job import Job, to_record
from opdiff.store.store import Store
from opdiff.tasks.stages import SETTINGS

# A task run costs Prefect about ten times what a probe costs, so a task takes many.
_MIN_BATCH, _MAX_BATCH = 8, 256
_BATCH_BYTES = 2**26
_ATTEMPTS = 3


def _distribute(jobs: list[Job[Any]], workers: int) -> list[list[Job[Any]]]:
    """Put runs of neighbouring jobs, which tend to share a session, into even batches."""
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
            total += sum(
                store.path(*p).stat().st_size for p in entries_read(job) if p not in packed
            )
        packed.update(entries_read(job))
        part.append(job)
    yield part


@dataclass(frozen=True)
class Batches:
    """Each batch is a task run of the flow itself.

    Started from a stage's task, it would take that task's arguments along to the worker.
    """

    cluster: Cluster
    flow: Context
    count_task_run: Callable[[], None]

    def submit(self, engine: Engine, jobs: list[Job[Any]], label: str) -> list[Wait]:
        workers = self._workers(any(job.gpu for job in jobs))
        parts = [
            small for p in _distribute(jobs, 2 * len(workers)) for small in _split(engine.store, p)
        ]
        waits: list[Wait] = []
        for number, part in enumerate(parts, 1):
            send = functools.partial(self._send, engine, part, f"{label} {number} of {len(parts)}")
            waits.append(
                functools.partial(self._collect, engine, part, send, send(workers), workers)
            )
        return waits

    def _workers(self, gpu: bool) -> list[Worker]:
        workers = self.cluster.require_workers(gpu)
        if usable := [worker for worker in workers if worker.reaches_prefect]:
            return usable
        raise OpdiffError(
            f"The Dask worker {workers[0].address} cannot reach Prefect at {self.cluster.api}. "
            "Set PREFECT_API_URL to a server that every host reaches."
        )

    def _send(self, engine: Engine, jobs: list[Job[Any]], name: str, workers: list[Worker]) -> Any:
        """The files are part of the task, so the scheduler can resend them if a worker is lost."""
        self.flow.copy().run(self.count_task_run)
        return self.flow.copy().run(
            self.cluster.client.submit,
            Task(run_packed, name="batch", task_run_name=name, **SETTINGS),
            parameters={
                "packed": PackedJobs(engine.store, jobs, engine.timeout, engine.op_libraries)
            },
            resources={GPU: 1} if jobs[0].gpu else None,
            workers=[worker.address for worker in workers],
            pure=False,
        )

    def _collect(
        self,
        engine: Engine,
        jobs: list[Job[Any]],
        send: Callable[[list[Worker]], Any],
        future: Any,
        workers: list[Worker],
    ) -> None:
        killed = Failure("killed", "Every worker that took this batch was lost.")
        results = PackedResults([to_record(killed) for _ in jobs], [], "")
        for attempt in range(_ATTEMPTS):
            if attempt:
                future = send(workers := self._workers(jobs[0].gpu))
            with contextlib.suppress(WorkerLostError):
                results = self.cluster.wait(future, workers)
                break
        engine.log(results.log)
        for content in results.objects:
            engine.store.put_object(content)
        for job, record in zip(jobs, results.records, strict=True):
            engine.accept(job, record)
