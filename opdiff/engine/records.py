"""Keep the results of jobs in the store, and find them again."""

import time
from typing import Any

from opdiff.jobs.failure import TIMED_OUT, TRANSIENT, Failure
from opdiff.jobs.job import Job
from opdiff.program.model import Json
from opdiff.store.store import REDONE, Store

_NOT_SHARED = ("private", "work", TIMED_OUT)


def find(store: Store, job: Job[Any]) -> Json | None:
    """A job's stored record, marked as used."""
    area = job.area
    record = store.get(area, job.key) if area else None
    if record is None or area is None:
        return None
    store.touch(area, job.key)
    for name in record.get("objects", ()):
        store.touch("objects", name)
    if record.get("has_private"):
        if (private := store.get("private", job.key)) is None:
            return None
        record["private"] = private
        store.touch("private", job.key)
    return record


def is_transient(job: Job[Any], failure: Failure) -> bool:
    """Whether a failure is not stored. A time-out at a job's own ``time_limit`` is stored."""
    at_own_limit = job.time_limit and failure.kind == "timeout"
    return not job.STORES_FAILURES or (failure.kind in TRANSIENT and not at_own_limit)


def save(store: Store, job: Job[Any], record: Json, replacing: bool = False) -> None:
    """Store a record, unless it is a transient failure. Element values are stored apart.

    A record that is ``replacing`` another is dated, so that it replaces shared copies too.
    """
    if job.area is None:
        return
    if "failure" in record and is_transient(job, Failure(**record["failure"])):
        if replacing:
            store.discard(job.area, job.key)
        return
    shared = {name: value for name, value in record.items() if name not in _NOT_SHARED}
    if "private" in record:
        store.put("private", job.key, record["private"])
        shared["has_private"] = True
    store.put(job.area, job.key, shared | ({REDONE: time.time()} if replacing else {}))
    if replacing and job.area == "records":
        store.write(store.root / REDONE / job.key)
