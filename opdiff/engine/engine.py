"""Run jobs against the store: look up, supply what they read, perform, keep and count."""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from opdiff.engine import records
from opdiff.engine.host import Host
from opdiff.errors import LostError, OpdiffError, StoreError
from opdiff.jobs.failure import TIMED_OUT, Failure
from opdiff.jobs.job import Job, LocalJob, R, to_record
from opdiff.program.model import Json
from opdiff.store import evidence
from opdiff.store.store import Area, Store

T = TypeVar("T")
Wait = Callable[[], Any]
Progress = Callable[[str, int, int], None]
Fetch = Callable[[Area, str], bool]

_ATTEMPTS = 4
# Jobs go to the threads in batches, but each worker gets several, so that all end together.
_BATCH_JOBS, _BATCHES_PER_WORKER = 8, 16
_RAISED = {"missing": LostError, "store": StoreError, "input": OpdiffError}


class Workers(Protocol):
    """Other machines, which take the portable jobs."""

    def submit(self, engine: "Engine", jobs: list[Job[Any]], label: str) -> list[Wait]:
        """Send jobs off. Each function waits for some, and hands them to ``engine.accept``."""


class _ThreadCount(threading.local):
    started = 0


class Engine:
    """Runs the jobs of one check. ``fetch`` brings a missing entry from a remote.

    With ``redo`` set, nothing is taken from the store, and what it holds is replaced.
    Its children load the ``op_libraries``: the paths of libraries of custom ops, by their hashes.
    """

    def __init__(
        self, store: Store, host: Host, progress: Progress | None = None, fetch: Fetch | None = None
    ) -> None:
        self.store, self.host, self.progress, self.fetch = store, host, progress, fetch
        self.workers: Workers | None = None
        self.timeout = 60.0
        self.redo = False
        self.op_libraries: dict[str, str] = {}
        self.log: Callable[[str], None] = lambda text: None
        self.ran: dict[str, Job[Any]] = {}
        self.cached: dict[str, Job[Any]] = {}
        self.paddle_ops_run = 0
        self._verify_entries = False
        self._thread_count = _ThreadCount()
        self._suppliers: dict[str, Callable[[], Any]] = {}
        self._present: set[str] = set()
        self._results: dict[str, Any] = {}
        self._watched: dict[str, evidence.Stamp] = {}
        self._asked: dict[str, tuple[Job[Any], str]] = {}
        self._first_timeouts: dict[str, str] = {}
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(host.workers + 1)

    @property
    def started_by_thread(self) -> int:
        """How many jobs the calling thread has asked for that the store could not answer."""
        return self._thread_count.started

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def retrying(self, work: Callable[[], T]) -> T:
        """Do work, and do it again if stored content turns out to be missing or damaged."""
        for _ in range(_ATTEMPTS):
            try:
                return work()
            except LostError:
                self.restart()
        raise StoreError(
            f"Content keeps vanishing from the store {self.store.root}. Is it being pruned, or is "
            "its disk failing? Give another folder with --store."
        )

    def restart(self) -> None:
        """After stored content was found damaged, verify everything before it is used."""
        self._verify_entries = True
        self._present.clear()
        self._results.clear()

    def supplies(self, names: Iterable[str], make: Job[Any] | Callable[[], Any]) -> None:
        """Say how values or objects can be made again, should a job need them and not find them."""
        again = functools.partial(self._redo, make) if isinstance(make, Job) else make
        self._suppliers.update(dict.fromkeys(names, again))

    def one(self, job: Job[R], label: str) -> R | Failure:
        return self.run([job], label)[0]

    def run(self, jobs: Sequence[Job[R]], label: str) -> list[R | Failure]:
        return self.start(jobs, label)()

    def start(self, jobs: Sequence[Job[R]], label: str) -> Callable[[], list[R | Failure]]:
        """Begin jobs, and return a function that waits for their results.

        A failure that is the user's or the store's is raised, not returned.
        """
        missing: dict[str, Job[R]] = {}
        for job in jobs:
            self._asked.setdefault(job.key, (job, label))
            if job.key not in self._results and not self._look_up(job):
                missing.setdefault(job.key, job)
        waits = self._dispatch(list(missing.values()), label) if missing else []
        return functools.partial(self._collect, jobs, waits)

    @property
    def records(self) -> list[str]:
        """The keys of the shared records that this engine has used or made."""
        return [k for k, job in {**self.cached, **self.ran}.items() if job.area == "records"]

    @property
    def repeatable(self) -> bool:
        """Whether another run would give the same report, as no failure was transient."""
        for k, job in self.ran.items():
            if isinstance(result := self._results.get(k), Failure):
                if records.is_transient(job, result):
                    return False
            elif k in self._first_timeouts:
                return False
        return True

    @property
    def timeouts(self) -> list[str]:
        """A line for each kind of work that timed out, also where nothing needed its result."""
        found = defaultdict[tuple[str, str], list[int]](list)
        for k, (job, label) in self._asked.items():
            if isinstance(result := self._results.get(k), Failure) and result.kind == "timeout":
                found[label, result.message] += job.ops
            elif message := self._first_timeouts.get(k):
                found[label, f"{message} A second try ended in time."] += job.ops
        lines = []
        for (label, message), ops in found.items():
            listed = ", ".join(map(str, sorted(set(ops))))
            lines.append(f"While {label}{f' (op {listed})' if ops else ''}: {message}")
        return sorted(lines)

    def result_of(self, job: Job[R]) -> R | Failure | None:
        """The result of a job that this engine has finished or found."""
        return self._results.get(job.key)

    def watch(self, files: Iterable[Path]) -> None:
        """Keep no result that may have read these files, once one of them has changed.

        Call it before they are hashed. Jobs read a user's files later, under that hash.
        """
        self._watched = evidence.stamps(files) | self._watched

    def accept(self, job: Job[Any], record: Json) -> None:
        if not job.portable and (changed := evidence.changed(self.store, self._watched)):
            raise evidence.changed_error(changed[0])
        records.save(self.store, job, record, self.redo)
        with self._lock:
            self._results[job.key] = job.read(record)
            self.ran[job.key] = job
            if TIMED_OUT in record:
                self._first_timeouts[job.key] = record[TIMED_OUT]
            self.cached.pop(job.key, None)
            self.paddle_ops_run += record.get("work", 0)
            self._present.update(record.get("objects", ()))
        self.supplies(record.get("objects", ()), job)

    def provide(self, area: Area, names: Iterable[str]) -> None:
        """Make sure that the store holds these, from the remote or by making them again."""
        for name in names:
            if name in self._present:
                continue
            self.store.touch(area, name)
            found = self.store.holds(area, name, self._verify_entries)
            if not found and not (self.fetch and self.fetch(area, name)):
                if name in self._suppliers:
                    self._suppliers[name]()
                # An export made again may come out with other bytes, and so under another name.
                if not self.store.holds(area, name):
                    raise LostError(f"{area}/{name} is missing")
            self._present.add(name)

    def _redo(self, job: Job[Any]) -> None:
        self._collect([job], self._dispatch([job], "recovering", again=True))

    def _collect(self, jobs: Sequence[Job[R]], waits: list[Wait]) -> list[R | Failure]:
        for wait in waits:
            wait()
        results = [self._results[job.key] for job in jobs]
        for result in results:
            if isinstance(result, Failure) and result.kind in _RAISED:
                raise _RAISED[result.kind](result.message)
        return results

    def _perform(self, job: Job[Any], again: bool) -> None:
        """Unless it must be done ``again``, a job that another engine has just done is taken."""
        with self.host.lock_job(job):
            if again or not self._look_up(job, fetching=False):
                record = self.host.perform(
                    job, self.store.root, self.timeout, self.log, self.op_libraries
                )
                self.accept(job, record)

    def _dispatch(self, jobs: list[Job[Any]], label: str, again: bool = False) -> list[Wait]:
        self._thread_count.started += len(jobs)
        for job in jobs:
            self.provide("objects", job.objects)
            self.provide("values", job.values)
        here, away, done = list[Job[Any]](), list[Job[Any]](), 0
        for job in jobs:
            leaves = self.workers and job.portable and (job.gpu or not job.whole)
            (away if leaves else here).append(job)

        def perform(batch: Sequence[Job[Any]]) -> None:
            nonlocal done
            for job in batch:
                if isinstance(job, LocalJob):
                    self.accept(job, to_record(job.compute(self.store)))
                else:
                    self._perform(job, again)
                done += 1
                if self.progress:
                    self.progress(label, done, len(jobs))

        if self.progress:
            self.progress(label, 0, len(jobs))
        if isinstance(jobs[0], LocalJob):
            return [functools.partial(perform, jobs)]
        size = min(_BATCH_JOBS, math.ceil(len(jobs) / self.host.workers / _BATCHES_PER_WORKER))
        batches = [here[k : k + size] for k in range(0, len(here), size)]
        waits: list[Wait] = [self._threads.submit(perform, batch).result for batch in batches]
        return waits + (self.workers.submit(self, away, label) if self.workers and away else [])

    def _look_up(self, job: Job[Any], fetching: bool = True) -> bool:
        if self.redo and job.key not in self.ran:
            return False
        record = records.find(self.store, job)
        fetch = self.fetch if fetching and job.area == "records" else None
        if record is None and fetch and fetch("records", job.key):
            record = records.find(self.store, job)
        if record is None:
            return False
        self._results[job.key] = job.read(record)
        if job.key not in self.ran:
            self.cached[job.key] = job
        self.supplies(record.get("objects", ()), job)
        return True
