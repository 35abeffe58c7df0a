"""Run jobs against the store: look up, supply what they read, perform, keep and count."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from opdiff.errors import LostError, OpdiffError, StoreError
from opdiff.program.model import Json
from opdiff.runtimes.failure import Failure
from opdiff.runtimes.host import Host
from opdiff.store.store import Area, Store
from opdiff.tasks.job import Batch, Job

Wait = Callable[[], Any]
Progress = Callable[[str, int, int], None]

_BATCH_JOBS = 8


class Engine:
    """Runs the jobs of one check on local cores, with no Prefect server."""

    def __init__(
        self,
        store: Store,
        host: Host,
        *,
        progress: Progress | None = None,
        fetch: Callable[[Area, str], bool] | None = None,
    ) -> None:
        self.store, self.host, self.progress, self.fetch = store, host, progress, fetch
        self.timeout = 60.0
        self.log: Callable[[str], None] = lambda text: None
        self.distrust = False
        self.ran: dict[str, Job] = {}
        self.cached: dict[str, Job] = {}
        self.paddle_ops_run = 0
        self._suppliers: dict[str, Callable[[], Any]] = {}
        self._present: set[str] = set()
        self._results: dict[str, Json] = {}
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(host.workers + 1)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def restart(self) -> None:
        """After stored content was found damaged, verify everything before it is used."""
        self.distrust = True
        self._present.clear()
        self._results.clear()

    def supplies(self, names: Iterable[str], make: Job | Callable[[], Any]) -> None:
        """Say how values or objects can be made again, should a job need them and not find them."""
        again = functools.partial(self.run, [make], "recovering", force=True)  # type: ignore[list-item]
        self._suppliers.update(dict.fromkeys(names, again if isinstance(make, Job) else make))

    def run(
        self, jobs: Sequence[Job], label: str, *, show: bool = False, force: bool = False
    ) -> list[Json]:
        return self.start(jobs, label, show=show, force=force)()

    def start(
        self, jobs: Sequence[Job], label: str, *, show: bool = False, force: bool = False
    ) -> Callable[[], list[Json]]:
        """Begin jobs of one stage, and return a function that waits for their results.

        ``show`` asks for a trace in Prefect even if all were cached; ``force`` ignores the cache.
        """
        missing: dict[str, Job] = {}
        for job in jobs:
            if force or (job.key not in self._results and not self._recall(job)):
                missing.setdefault(job.key, job)
        for job in missing.values():
            self.provide("objects", job.objects)
            self.provide("values", job.values)
        done = 0

        def perform(batch: Sequence[Job]) -> None:
            nonlocal done
            for job in batch:
                self.accept(job, job.perform(self.store, self.host, self.timeout, self.log))
                done += 1
                if self.progress:
                    self.progress(label, done, len(missing))

        if self.progress and missing:
            self.progress(label, 0, len(missing))
        waits = self.dispatch(list(missing.values()), label, perform) if missing else []
        if show and jobs and not missing:
            self.show_cached(Batch(jobs, lambda _: None), label)

        def wait() -> list[Json]:
            for finish in waits:
                finish()
            results = [self._results[job.key] for job in jobs]
            for result in results:
                _raise_if_not_a_result(Failure.of(result))
            return results

        return wait

    def dispatch(
        self, jobs: list[Job], label: str, perform: Callable[[Sequence[Job]], None]
    ) -> list[Wait]:
        size = min(_BATCH_JOBS, math.ceil(len(jobs) / self.host.workers))
        batches = [jobs[k : k + size] for k in range(0, len(jobs), size)]
        if not isinstance(jobs[0].call, str):
            return [functools.partial(perform, jobs)]
        return [self._threads.submit(perform, batch).result for batch in batches]

    def show_cached(self, batch: Batch, label: str) -> None:
        """Nothing watches a direct run."""

    def accept(self, job: Job, result: Json) -> None:
        job.keep(self.store, result)
        with self._lock:
            self._results[job.key] = result
            self.ran[job.key] = job
            self.cached.pop(job.key, None)
            self.paddle_ops_run += result.get("work", 0)
            self._present.update(result.get("objects", ()))
        self.supplies(result.get("objects", ()), job)

    def provide(self, area: Area, names: Iterable[str]) -> None:
        """Make sure that the store holds these, from the remote or by making them again."""
        for name in names:
            if name in self._present:
                continue
            found = self.store.holds(area, name, self.distrust)
            if not found and not (self.fetch and self.fetch(area, name)):
                if name in self._suppliers:
                    self._suppliers[name]()
                # An export made again may come out with other bytes, and so under another name.
                if not self.store.holds(area, name):
                    raise LostError(f"{area}/{name} is missing")
            self._present.add(name)

    def _recall(self, job: Job) -> bool:
        record = job.stored(self.store)
        if (
            record is None
            and job.area == "records"
            and self.fetch
            and self.fetch("records", job.key)
        ):
            record = job.stored(self.store)
        if record is None:
            return False
        self._results[job.key] = record
        if job.key not in self.ran:
            self.cached[job.key] = job
        self.supplies(record.get("objects", ()), job)
        return True


def _raise_if_not_a_result(failure: Failure | None) -> None:
    errors = {"lost": LostError, "store": StoreError, "input": OpdiffError}
    if failure and failure.kind in errors:
        raise errors[failure.kind](failure.message)
